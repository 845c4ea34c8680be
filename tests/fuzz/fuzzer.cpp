// Holds compiled schedules against both oracles, and shrinks the cases that disagree.
#include "fuzz/fuzzer.h"

#include <algorithm>
#include <chrono>

#include "driver/compile.h"
#include "driver/kernel_node.h"
#include "fuzz/moves.h"
#include "fuzz/narrow.h"
#include "fuzz/products.h"
#include "fuzz/stand_ins.h"
#include "interpret/interpreter.h"
#include "interpret/scalar.h"
#include "ir/constants.h"
#include "ir/rounding.h"
#include "ir/stmt.h"
#include "ir/walk.h"
#include "lower/passes.h"
#include "runtime/array_node.h"
#include "schedule/state.h"
#include "support/deep_stack.h"
#include "target/machine.h"
#include "tenter/auto_schedule.h"
#include "tenter/evaluate.h"
#include "testing/cuda.h"
#include "testing/strided.h"

namespace tenter::fuzz {
namespace {

using Arrays = std::vector<Array>;

/// Throws at the first element that differs. Any NaN equals any other. The order of a sum can
/// change the sign of a zero, so that counts only in a program that `rounds`, which has no sums.
void require_equal(const Tensor& tensor, const Array& got, const Array& want, bool rounds) {
  const DType dtype = tensor.dtype();
  const auto element = [&](const Array& array, int64_t at) {
    const auto* first = static_cast<const std::byte*>(array.data());
    return read_element(interpret::type_of(dtype), first + at * dtype.bytes());
  };
  for (int64_t at = 0; at < want.size(); ++at) {
    const interpret::Scalar a = element(got, at), b = element(want, at);
    if (a.bits == b.bits) continue;
    if (dtype.is_float() && testing::is_close(a.real, b.real, 0) && !(rounds && b.real == 0))
      continue;
    throw Error(fmt::format("element {} of {} is {}", at, tensor.name(),
                            dtype.is_float() ? fmt::format("{}, not {}", a.real, b.real)
                                             : fmt::format("{}, not {}", a.bits, b.bits)));
  }
}

/// What a program should give, and the ways to see whether something gives it.
class Judge {
 public:
  explicit Judge(const Program& program) : program_(program) {
    try {
      wanted_ = evaluate(program.outputs, program.inputs);
    } catch (const ArgumentError&) {
      if (!program.has_stray_index) throw;
    }
  }

  /// Whether an index is out of range.
  bool expects_a_failure() const { return wanted_.empty(); }

  /// What is wrong with the results of `call`, or nothing.
  std::string flaw_of(const std::function<void(const Arrays&)>& call) const {
    const Arrays arrays = fresh_arrays();
    try {
      call(arrays);
      const Arrays got = outputs_among(arrays);
      for (size_t at = 0; at < wanted_.size(); ++at)
        require_equal(program_.outputs[at], got[at], wanted_[at], program_.rounds);
    } catch (const ArgumentError& error) {
      // A schedule need not compute the element that has the stray index, but it must stay safe.
      if (!wanted_.empty()) return error.what();
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }

  /// The same for loop IR on the interpreter, which is `lowered` after any passes.
  std::string flaw_of(const Function& function, const Function& lowered) const {
    return flaw_of([&](const Arrays& arrays) {
      std::vector<void*> data;
      std::vector<driver::Argument> arguments;
      for (const Array& array : arrays) {
        data.push_back(array->lowest());
        arguments.emplace_back(&array);
      }
      std::vector<int64_t> sizes(function->sizes.size());
      driver::Signature(lowered, Device::Cpu).check(arguments, sizes);
      interpret::run(function, data, sizes);
    });
  }

  /// From now on, wants what `call` gives.
  void follow(const std::function<void(const Arrays&)>& call) {
    if (wanted_.empty()) return;
    const Arrays arrays = fresh_arrays();
    call(arrays);
    wanted_ = outputs_among(arrays);
  }

 private:
  Arrays fresh_arrays() const {
    const auto fence = static_cast<testing::Fence>(program_.inputs.size() % 2);
    Arrays arrays;
    for (const auto& [input, array] : program_.inputs) {
      arrays.push_back(input->is_strided ? testing::with_strides(array, arrays.size())
                                         : testing::fenced(array, fence));
    }
    for (const Tensor& output : program_.outputs) {
      if (output->overwrites) continue;
      arrays.push_back(testing::fenced(testing::junk(shape_of(output), output.dtype()), fence));
    }
    return arrays;
  }

  Arrays outputs_among(const Arrays& arrays) const {
    const std::vector<Tensor> arguments = program_.arguments();
    Arrays outputs;
    for (auto next = arrays.begin() + std::ssize(program_.inputs);
         const Tensor& output : program_.outputs) {
      outputs.push_back(output->overwrites
                            ? arrays.begin()[std::ranges::find(arguments, *output->overwrites) -
                                             arguments.begin()]
                            : *next++);
    }
    return outputs;
  }

  int64_t value_of(const Expr& extent) const {
    std::vector<Range> given;
    for (const auto& [size, value] : program_.sizes) given.push_back({size, value, value + 1});
    return simplify(extent, given).as_int().value();
  }

  std::vector<int64_t> shape_of(const Tensor& tensor) const {
    std::vector<int64_t> shape;
    for (const Expr& extent : tensor.shape()) shape.push_back(value_of(extent));
    return shape;
  }

  const Program& program_;
  Arrays wanted_;  ///< empty if an index is out of range
};

Verdict wrong(std::string_view where, std::string_view flaw) {
  return {Verdict::Kind::Wrong, fmt::format("{}: {}", where, flaw)};
}

bool has_node(const Program& program, const std::function<bool(const Expr&)>& is_wanted) {
  const Schedule plain(program.outputs);
  return std::ranges::any_of(plain->stages, [&](const scheduling::StageState& stage) {
    return std::ranges::any_of(ir::post_order(stage.definition.expressions()), is_wanted);
  });
}

// Whether the passes leave apart what `evaluate` fuses.
bool misses_fma(const Program& program, const Target& target) {
  return program.rounds && !target->is_gpu() && !target->has_fma &&
         has_node(program, ir::is_optional_fma);
}

// Whether a kernel's bits are its target's own. A real GPU also has its own choice of zeros.
bool is_approximate(const Program& program, const Target& target) {
  if (!program.rounds) return false;
  const auto is_function = [](const Expr& e) {
    return e->op >= ir::Op::Exp && e->op <= ir::Op::Cos;
  };
  return has_node(program, is_function) || misses_fma(program, target) ||
         (target->is_gpu() && testing::on_gpu());
}

Verdict check_kernel(const Program& program, const Kernel& kernel, const Target& target,
                     Judge& judge) {
  const auto caller = [&](const Kernel& callee) {
    return [&target, callee](const Arrays& arrays) {
      target->is_gpu() ? testing::run_cuda(callee, arrays) : callee.call(arrays);
    };
  };
  if (is_approximate(program, target)) {
    Schedule plain(program.outputs);
    if (target->is_gpu()) schedule_for_gpu(plain, {}, {});
    try {
      judge.follow(caller(build(plain, program.arguments(), target)));
    } catch (const ScheduleError&) {  // the simplest moves bind no stage that a scalar reads
      const Schedule automatic = auto_schedule(program.outputs, target);
      judge.follow(caller(build(automatic, program.arguments(), target)));
    }
  }
  const std::string flaw = judge.flaw_of(caller(kernel));
  return flaw.empty() ? Verdict{} : wrong("the kernel", flaw);
}

// An index from constants that is out of range is found as the kernel is compiled.
bool fails_in_setup(const Program& program, const std::exception& error) {
  return program.has_stray_index && !program.constants.empty() &&
         dynamic_cast<const ArgumentError*>(&error) != nullptr &&
         Judge(program).expects_a_failure();
}

Verdict check_kernel_alone(const Program& program, const Schedule& schedule, const Target& target) {
  try {
    const Kernel kernel = compile_to_run_here(lower(schedule, program.arguments()), target);
    Judge judge(program);
    return check_kernel(program, kernel, target, judge);
  } catch (const ScheduleError& error) {
    return {Verdict::Kind::Refused, error.what()};
  } catch (const ArgumentError& error) {
    return fails_in_setup(program, error) ? Verdict{} : wrong("compile", error.what());
  }
}

// As a model is compiled, although it is small.
Kernel compiled_kernel_by_kernel(const Function& lowered, const target::Machine& machine) {
  return support::on_deep_stack([&] {
    return driver::make_kernel(lowered, [&] {
      return codegen::load_for_cpu(driver::compile_to_object(ir::call_of(lowered), machine, 0),
                                   machine, nullptr);
    });
  });
}

// The interpreter goes first, since it reports what would crash a kernel.
Verdict check_stages(const Program& program, const Schedule& schedule, const Target& target,
                     bool with_kernel, std::string& doing) {
  doing = "lower";
  const Function lowered = lower(schedule, program.arguments());
  ir::verify(lowered);
  std::vector<std::pair<std::string, Function>> passes;
  const Function finished = support::on_deep_stack([&] {
    return lowering::finish(lowered, target::machine_of(target),
                            [&](std::string_view pass, const Function& result) {
                              doing = fmt::format("after {}", pass);
                              ir::verify(result);
                              // Their results run right only after form_launches.
                              if (pass != "tensorize" && pass != "hand_over")
                                passes.emplace_back(pass, result);
                            });
  });

  doing = "evaluate";
  Judge judge(program);
  if (const std::string flaw = judge.flaw_of(lowered, lowered); !flaw.empty())
    return wrong("lower", flaw);
  if (const std::string flaw = judge.flaw_of(finished, lowered);
      !flaw.empty() && !misses_fma(program, target)) {
    while (passes.size() > 1 && !judge.flaw_of(passes.end()[-2].second, lowered).empty())
      passes.pop_back();
    return wrong("from " + passes.back().first + " on", flaw);
  }

  if (!with_kernel) return {};
  doing = "compile";
  const bool is_split = target->is_host && schedule->trace.size() % 3 == 0;
  const Kernel kernel = is_split ? compiled_kernel_by_kernel(lowered, target::machine_of(target))
                                 : compile_to_run_here(lowered, target);
  if (target->is_gpu() && cuda::has_nvrtc()) cuda::resources(kernel);
  return check_kernel(program, kernel, target, judge);
}

// A read under an axis that is empty at the program's sizes may be out of range at all others.
bool is_never_in_range(const Program& program) {
  if (std::ranges::none_of(program.sizes, [](const auto& size) { return size.second <= 1; }))
    return false;
  try {
    const Schedule plain(program.outputs);
    return false;
  } catch (const DefinitionError& error) {
    return std::string_view(error.what()).find("is out of range") != std::string_view::npos;
  }
}

bool has_step_for_hopper(const Schedule& schedule) {
  return std::ranges::any_of(schedule->stages, [](const scheduling::StageState& stage) {
    return stage.on_warpgroup || stage.is_bulk || stage.persistence;
  });
}

Target target_for([[maybe_unused]] uint64_t seed, Mode mode) {
  if (mode.gpu) return testing::cuda_target();
  if (mode.narrow) return narrow_target(seed);
#ifdef __x86_64__
  if (seed % 8 == 7) return Target::cpu("x86-64-v2");  // no masks, FMA or f16 instructions
  if (seed % 4 == 1 && __builtin_cpu_supports("avx512f")) return Target::cpu("x86-64-v3");
#endif
  return Target::host();
}

/// Tries one smaller form after another of a list of genes, keeping each that `is_wrong`.
void shrink(std::vector<Genes>& lists, size_t width, const std::function<bool()>& is_wrong) {
  const auto attempt = [&](const auto& change) {
    const std::vector<Genes> before = lists;
    change();
    if (lists != before && !is_wrong()) lists = before;
  };
  for (size_t at = lists.size(); at-- > 0;) {
    if (width == 0) {
      attempt([&] { lists.erase(lists.begin() + static_cast<ptrdiff_t>(at)); });
      continue;
    }
    for (size_t end = lists[at].size(); end >= width; end -= width) {
      attempt([&] { std::fill_n(&lists[at][end - width], width, 0); });
    }
  }
}

}  // namespace

Verdict check(const Program& program, const Schedule& schedule, const Target& target,
              bool with_kernel) {
  std::string doing;
  try {
    return check_stages(program, schedule, target, with_kernel, doing);
  } catch (const ScheduleError& error) {
    return {Verdict::Kind::Refused, error.what()};
  } catch (const std::exception& error) {
    return fails_in_setup(program, error) ? Verdict{} : wrong(doing, error.what());
  }
}

Case::Case(uint64_t seed, Mode given)
    : mode(given),
      target(target_for(seed, given)),
      is_product(mode.gpu && !mode.automatic && !mode.rounds && !mode.scans && !mode.state &&
                 (mode.hopper ? seed % 4 != 3 : seed % 16 == 15)) {
  std::mt19937_64 engine(seed);
  stages = program_genes(engine, {.scans = mode.scans, .state = mode.state});
  if (mode.narrow) {
    stages = random_genes(engine, 1, 32);
    if (!mode.automatic) launches = random_genes(engine, 1, 48);
    return;
  }
  if (!mode.automatic) moves = move_genes(engine);
  if (!mode.automatic && mode.gpu)
    launches = random_genes(engine, mode.scans ? 24 : 12, mode.hopper ? 48 : 32);
  if (!mode.automatic && mode.scans) cuts = random_genes(engine, 4, 64);
  if (!mode.automatic && mode.prefixes) {
    moves.insert(moves.begin() + (engine() % 2 == 0 ? 0 : 2), carry_genes(engine));
    moves.insert(moves.begin() + 3, carry_genes(engine));
  }
}

Program Case::program() const {
  if (mode.narrow)
    return make_narrow_product(stages.empty() ? Genes() : stages[0], target, mode.automatic);
  if (is_product) return make_product(stages.empty() ? Genes() : stages.back(), mode.hopper);
  return make_program(
      stages,
      {.rounds = mode.rounds, .scans = mode.scans, .prefixes = mode.prefixes, .state = mode.state});
}

Schedule Case::schedule(const Program& program) const {
  if (mode.automatic) return auto_schedule(program.outputs, target);
  Schedule schedule(program.outputs);
  if (mode.narrow) {
    schedule_narrow_product(schedule, launches.empty() ? Genes() : launches[0], target);
    return schedule;
  }
  if (is_product) {
    (mode.hopper ? schedule_for_hopper : schedule_product)(
        schedule, launches.empty() ? Genes() : launches[0]);
    return schedule;
  }
  arrange_scans(schedule, cuts, mode.gpu);
  mode.gpu ? schedule_for_gpu(schedule, moves, launches, mode.hopper)
           : schedule_for_cpu(schedule, moves);
  return schedule;
}

Verdict Case::run() const {
  try {
    const Program program = this->program();
    if (is_never_in_range(program)) return {Verdict::Kind::Refused, "a read is never in range"};
    const Schedule steps = schedule(program);
    if (mode.hopper && !has_step_for_hopper(steps))
      return {Verdict::Kind::Refused, "it has no step for Hopper"};
    const Verdict verdict = mode.quick ? check_kernel_alone(program, steps, target)
                                       : check(program, steps, target, mode.with_kernel);
    const bool may_refuse = !mode.automatic || verdict.kind != Verdict::Kind::Refused;
    return may_refuse ? verdict : wrong("refused", verdict.reason);
  } catch (const std::exception& error) {
    return wrong("before lowering", error.what());
  }
}

Case Case::shrunk(double seconds) const {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  Case smaller = *this;
  const std::string reason = run().reason, where = reason.substr(0, reason.find(':'));
  const auto is_wrong = [&] {
    if (Clock::now() > deadline) return false;
    const Verdict verdict = smaller.run();
    return verdict.kind == Verdict::Kind::Wrong && verdict.reason.starts_with(where);
  };
  for (const size_t width : {0, 0, 32, 4, 0, 1, 0}) {
    for (auto* lists : {&smaller.moves, &smaller.stages, &smaller.launches, &smaller.cuts}) {
      shrink(*lists, width, is_wrong);
    }
  }
  return smaller;
}

std::string Case::to_cpp() const {
  std::string text = fmt::format("// for {}\n", target.name());
  try {
    const Program program = this->program();
    text += fuzz::to_cpp(program);
    text += schedule(program).to_cpp();
  } catch (const Error& error) {
    text += fmt::format("// the next step throws: {}\n", error.what());
  }
  return text;
}

std::vector<Case> cases_of(uint64_t seed, Mode mode) {
  std::vector<Case> cases = {Case(seed, mode)};
  mode.rounds = true;
  if (seed % 3 == 0 && !mode.hopper && !mode.narrow) cases.emplace_back(seed, mode);
  return cases;
}

void Tally::add(const Verdict& verdict) {
  ++(verdict.kind == Verdict::Kind::Right     ? right
     : verdict.kind == Verdict::Kind::Refused ? refused
                                              : wrong);
}

std::string Tally::summary() const {
  const int64_t all = right + refused + wrong;
  return fmt::format("{} schedules: {} right, {} refused, {} wrong; {}% accepted", all, right,
                     refused, wrong, 100 * (all - refused) / std::max<int64_t>(all, 1));
}

}  // namespace tenter::fuzz
