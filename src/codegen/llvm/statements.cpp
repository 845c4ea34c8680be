// A function of finished IR as LLVM functions.
#include <algorithm>
#include <bit>
#include <cstddef>
#include <span>
#include <utility>

#include "codegen/llvm/arithmetic.h"
#include "codegen/llvm/frames.h"
#include "codegen/llvm/matrix.h"
#include "codegen/llvm/steps.h"
#include "codegen/llvm/streaming.h"
#include "codegen/llvm/transposes.h"
#include "codegen/symbol_text.h"
#include "ir/stmt_walk.h"
#include "runtime/cpu_context.h"
#include "support/errors.h"

namespace tenter::codegen {
namespace {

using ir::Stmt;
using runtime::CpuContext;

// LLVM's time grows faster than the size of a vector or of a function, so both are limited.
constexpr int64_t kMaxLanes = 128;
constexpr size_t kStagesPerFunction = 32;
// Padding after an arena, so that a tile at the end of a buffer can load whole vectors unmasked.
constexpr int64_t kSlackBytes = 512;

std::string entry_symbol(const Function& function) {
  return "tenter." + symbol_text(function->name);
}

std::string kernel_symbol(const lowering::Graph& graph, size_t kernel) {
  return fmt::format("{}.{}.k{}", entry_symbol(graph.caller),
                     symbol_text(graph.kernels[kernel].stage), graph.kernels[kernel].digest);
}

// Numbers texts in order of first use.
struct Numbering {
  std::vector<std::string> texts;
  std::unordered_map<std::string, int64_t> numbers;

  int64_t operator()(const std::string& text) {
    const auto [entry, is_new] = numbers.try_emplace(text, texts.size());
    if (is_new) texts.push_back(text);
    return entry->second;
  }
};

bool has_atomic_store(const Stmt& root) {
  bool found = false;
  ir::visit(root, [&](const Stmt& stmt) {
    const auto* store = ir::as<ir::Store>(stmt);
    return !(found = found || (store != nullptr && store->atomic));
  });
  return found;
}

class Statements {
 public:
  Statements(Builder& builder, const target::Machine& machine, bool is_profiled)
      : b_(builder), machine_(machine), is_profiled_(is_profiled) {}

  CpuObject function(const Function& function) {
    define(entry_symbol(function), function, {});
    return {function->name,
            {{symbol_, "", has_tiles_}},
            std::move(messages_.texts),
            std::move(stages_.texts)};
  }

  CpuObject caller(const lowering::Graph& graph) {
    graph_ = &graph;
    symbol_ = entry_symbol(graph.caller);
    frames_.define_entry(symbol_, graph.caller, [&] {
      emit(graph.caller->body, {arith::facts_of(*graph.caller.operator->())});
    });
    return {graph.caller->name, {{symbol_}}, graph.messages, std::move(stages_.texts)};
  }

  ObjectFile kernels(const lowering::Graph& graph, std::span<const size_t> kernels,
                     std::span<const Function> finished) {
    for (const std::string& message : graph.messages) messages_(message);
    for (size_t at = 0; at < kernels.size(); ++at)
      define(kernel_symbol(graph, kernels[at]), finished[at],
             graph.kernels[kernels[at]].is_temporary);
    if (messages_.texts.size() != graph.messages.size())
      internal_error("a pass made a check with a new message");
    return {kernel_symbol(graph, kernels[0]), "", has_tiles_};
  }

 private:
  void define(const std::string& symbol, const Function& function,
              const std::vector<bool>& is_temporary) {
    symbol_ = entry_symbol(function);
    frames_.define_entry(symbol, function, [&] {
      for (size_t at = 0; at < function->parameters.size(); ++at) {
        const ir::Buffer& buffer = function->parameters[at].buffer;
        if (at < is_temporary.size() && is_temporary[at]) {
          Memory& memory = frames_.bindings().buffers.at(buffer);
          memory.is_argument = false;
          memory.slack_bytes = kSlackBytes;
        } else {
          decide_streaming(buffer, function->body);
        }
      }
      with_stage_slot([&] { emit(function->body, {arith::facts_of(*function.operator->())}); });
    });
  }

  void decide_streaming(const ir::Buffer& buffer, const Stmt& body) {
    if (!buffer->is_streamed) return;
    const Expr streams = is_worth_streaming(buffer, body);
    if (ir::is_false(streams)) return;
    const Site site{arith::Facts()};
    frames_.bindings().buffers.at(buffer).streams =
        resize(expressions(site).value(streams), 64, false);
  }

  void emit(const Stmt& stmt, const Site& site) {
    if (graph_ != nullptr && graph_->calls.contains(stmt.operator->())) {
      const auto& [kernel, buffers, stage] = graph_->calls.at(stmt.operator->());
      if (is_profiled_) {
        stage_ = stage;
        with_stage_slot([] {});  // asking for the slot is what `clock_stages` times
      }
      return frames_.call_entry(kernel_symbol(*graph_, kernel), buffers, graph_->caller->sizes);
    }
    std::visit([&](const auto& node) { emit(node, site); }, stmt->node);
  }

  template <class GpuOnly>
  void emit(const GpuOnly&, const Site&) {
    internal_error("the CPU back end was given a GPU statement");
  }

  void emit(const ir::AllReduce&, const Site&) {}

  void emit(const ir::MatrixOp& op, const Site& site) {
    has_tiles_ = has_tiles_ || op.unit->cpu.has_tiles();
    Expressions exprs = expressions(site);
    emit_matrix_op(op, exprs, machine_);
  }

  void emit(const ir::Store& store, const Site& site) {
    if (store.atomic) return emit_atomic(store.writes[0], site);
    Expressions exprs = expressions(site);
    if (site.lanes && emit_transpose(store, *site.lanes, exprs, machine_)) return;
    std::vector<std::pair<Access, Value>> writes;
    for (const ir::Write& write : store.writes) {
      const Value value = stored_form(exprs.value(write.value));
      writes.emplace_back(exprs.access(write.buffer, write.indices), value);
    }
    const Value mask = site.lanes ? site.lanes->mask : Value{};
    for (const auto& [access, value] : writes) emit_store(access, value, mask, machine_);
  }

  void emit_atomic(const ir::Write& write, const Site& site) {
    const Access access = expressions(site).access(write.buffer, write.indices);
    b_.repeat([&] {
      const Value seen = load(b_.int_type(write.buffer.dtype().bits()), access.pointer);
      LLVMSetOrdering(seen.ref, LLVMAtomicOrderingMonotonic);
      Expressions exprs = expressions(site);
      exprs.assume_loaded(ir::load(write.buffer, write.indices), seen);
      return ~compare_exchange(access.pointer, seen,
                               as_bits(stored_form(exprs.value(write.value))));
    });
  }

  void emit(const ir::For& loop, const Site& site) {
    if (loop.kind == ir::LoopKind::Vector && loop.extent.as_int() > 1 &&
        !has_atomic_store(loop.body)) {
      return emit_vector(loop, site);
    }

    const Value extent = expressions(site).index(loop.extent);
    // The body may overwrite what the extent was read from.
    const Site inside{loop.extent->reads_memory()
                          ? site.facts
                          : site.facts.with_loop(loop.variable, loop.extent)};
    const auto iterate = [&](Value begin, Value end) {
      ++loop_depth_;
      b_.loop(begin, end, [&](Value index) { emit_body(loop, index, inside); });
      --loop_depth_;
    };
    if (loop.kind != ir::LoopKind::Parallel) return iterate(b_.integer(0), extent);

    const Frames::Task task = outline(loop.body, iterate);
    frames_.call_service(offsetof(CpuContext, parallel_for), b_.void_type(),
                         {frames_.context(), task.function, task.closure, extent});
  }

  void emit_vector(const ir::For& loop, const Site& site) {
    const int64_t count = *loop.extent.as_int();
    if (count > kMaxLanes || !std::has_single_bit<uint64_t>(count)) {
      return emit(in_chunks(loop), site);
    }
    emit_body(loop, b_.integers(counting(count), 64),
              {site.facts.with_loop(loop.variable, loop.extent),
               Lanes{loop.variable, static_cast<unsigned>(count)}});
  }

  // A Vector loop as whole chunks and a remainder. LLVM keeps a buffer in registers only if each
  // access to it is of a power of two of lanes.
  Stmt in_chunks(const ir::For& loop) const {
    const int64_t count = *loop.extent.as_int();
    const int64_t width =
        count > kMaxLanes ? machine_.vector_bytes : std::bit_floor<uint64_t>(count);
    const auto piece = [&](const Expr& first, int64_t lanes) {
      const Stmt body = ir::substitute(loop.body, {{loop.variable, first + loop.variable}});
      return lanes == 1
                 ? ir::substitute(loop.body, {{loop.variable, first}})
                 : ir::make(ir::For{loop.variable, ir::constant(i64, lanes), body, loop.kind});
    };
    const Var chunk("chunk");
    const Stmt whole = count / width == 1
                           ? piece(ir::constant(i64, 0), width)
                           : ir::loop(chunk, count / width, piece(chunk * width, width));
    return ir::sequence({whole, piece(ir::constant(i64, count / width * width), count % width)});
  }

  void emit_body(const ir::For& loop, Value index, const Site& inside) {
    const DType dtype = loop.variable.dtype();
    frames_.bindings().variables[loop.variable] = resize(index, dtype.bits(), true);
    emit(loop.body, inside);
    frames_.bindings().variables.erase(loop.variable);
  }

  void emit(const ir::If& branch, const Site& site) {
    const Value holds = expressions(site).value(branch.condition);
    if (holds.lanes() != 0) {
      if (!ir::is_nothing(branch.then)) emit_masked(branch.then, holds, site);
      if (!ir::is_nothing(branch.otherwise)) emit_masked(branch.otherwise, ~holds, site);
      return;
    }
    const auto arm = [&](const Stmt& body, const Expr& known) {
      if (ir::is_nothing(body)) return;
      Site inside = site;
      if (!branch.condition->reads_memory()) inside.facts = site.facts.assuming(known);
      emit(body, inside);
    };
    b_.if_else(
        holds, [&] { arm(branch.then, branch.condition); },
        [&] { arm(branch.otherwise, !branch.condition); });
  }

  // Masked-off lanes compute too, so the condition adds no fact. Values that are the same in every
  // lane are computed with no mask, so the body is skipped unless some lane is on.
  void emit_masked(const Stmt& body, Value taken, Site site) {
    Value& mask = site.lanes->mask;
    mask = mask ? mask & taken : taken;
    b_.when(any_lane(mask), [&] { emit(body, site); });
  }

  // A block of very many stages is outlined into functions of kStagesPerFunction each.
  void emit(const ir::Block& block, const Site& site, bool reuses_memory = false) {
    const std::span<const Stmt> all = block.statements;
    const auto in_order = [&](std::span<const Stmt> statements) {
      for (const Stmt& stmt : statements) {
        emit(stmt, site);
        // Alias tags say that two buffers never overlap, but the next may take over this one's.
        if (reuses_memory) LLVMBuildFence(b_.raw(), LLVMAtomicOrderingAcquireRelease, true, "");
      }
    };
    const size_t stages = std::ranges::count_if(
        all, [&](const Stmt& stmt) { return loop_depth_ == 0 || ir::as<ir::Produce>(stmt); });
    if (site.lanes || stages <= 2 * kStagesPerFunction) return in_order(all);

    for (size_t first = 0; first < all.size(); first += kStagesPerFunction) {
      const auto group = all.subspan(first, std::min(kStagesPerFunction, all.size() - first));
      const Frames::Task part = outline(ir::make(ir::Block{{group.begin(), group.end()}}),
                                        [&](Value, Value) { in_order(group); });
      b_.call(b_.void_type(), part.function.ref,
              {frames_.context(), part.closure, b_.integer(0), b_.integer(0)});
    }
  }

  void emit(const ir::Allocate& allocate, const Site& site) {
    if (allocate.arena) return emit_arena(allocate, site);
    for (const ir::Buffer& buffer : allocate.buffers) {
      const std::optional<int64_t> count = ir::product(buffer.shape()).as_int();
      if (!count) internal_error("a buffer on the stack has no constant size");
      const Value memory = b_.stack(memory_type(b_, buffer.dtype()), std::max<int64_t>(*count, 1));
      frames_.bind(buffer, memory, b_.integer(0)).is_in_frame = true;
    }
    emit(allocate.body, site);
    for (const ir::Buffer& buffer : allocate.buffers) frames_.bindings().buffers.erase(buffer);
  }

  void emit_arena(const ir::Allocate& allocate, const Site& site) {
    Expressions exprs = expressions(site);
    const Value bytes = exprs.index(allocate.arena->bytes) + kSlackBytes;
    const Value memory =
        frames_.call_service(offsetof(CpuContext, acquire), b_.pointer_type(), {bytes});
    const Value is_missing{&b_, LLVMBuildIsNull(b_.raw(), memory.ref, "")};
    frames_.fail_if(is_missing, runtime::kOutOfMemory);
    b_.when(~is_missing, [&] {
      for (size_t i = 0; i < allocate.buffers.size(); ++i) {
        const Value offset = exprs.index(allocate.arena->offsets[i]);
        frames_.bind(allocate.buffers[i], memory, offset).slack_bytes = kSlackBytes;
      }
      const auto* block = ir::as<ir::Block>(allocate.body);
      block ? emit(*block, site, true) : emit(allocate.body, site);
      frames_.call_service(offsetof(CpuContext, release), b_.void_type(), {memory});
    });
    for (const ir::Buffer& buffer : allocate.buffers) frames_.bindings().buffers.erase(buffer);
  }

  void emit(const ir::Produce& produce, const Site& site) {
    const auto outer = std::exchange(stage_, produce.stage);
    mark_stage();
    emit(produce.body, site);
    stage_ = outer;
    mark_stage();
  }

  void emit(const ir::Check& check, const Site& site) {
    Value fails = ~expressions(site).value(check.holds);
    if (site.lanes && site.lanes->mask) fails = fails & site.lanes->mask;
    frames_.fail_if(any_lane(fails), 1 + messages_(check.message), [&] {
      // One lane is worked out again on its own, so that no vector has to stay live for this.
      Bindings bindings = frames_.bindings();
      if (site.lanes) {
        Value& lane = bindings.variables.at(site.lanes->variable);
        lane = resize(first_lane(fails), lane.bits(), false);
      }
      const Site one_lane{site.facts};
      Expressions failing(b_, machine_, bindings, one_lane);
      std::vector<Value> values;
      for (const Expr& e : check.values) values.push_back(failing.value(e));
      return values;
    });
  }

  void emit(const ir::Prefetch& prefetch, const Site& site) {
    const Access access = expressions(site).access(prefetch.buffer, prefetch.indices);
    // For a read, of data, into every level of cache.
    b_.call(b_.void_type(), b_.declare("llvm.prefetch", {b_.pointer_type()}),
            {address_of_lane(access, 0), b_.integer(0, 32), b_.integer(3, 32), b_.integer(1, 32)});
  }

  Frames::Task outline(const Stmt& uses, const std::function<void(Value, Value)>& body) {
    // A graph's kernels take every size, so a part of the caller needs them all.
    const std::vector<Var> sizes = graph_ != nullptr ? graph_->caller->sizes : std::vector<Var>();
    return frames_.outline(
        symbol_ + '.' + symbol_text(stage_.value_or("part")), uses, sizes,
        [&](Value begin, Value end) { with_stage_slot([&] { body(begin, end); }); });
  }

  // In a profiling build, each LLVM function first asks for the slot of the thread that runs it.
  void with_stage_slot(const std::function<void()>& body) {
    if (!is_profiled_) return body();
    const Value outer = std::exchange(
        stage_slot_, frames_.call_service(offsetof(CpuContext, stage_slot), b_.pointer_type(), {}));
    mark_stage();
    body();
    stage_slot_ = outer;
  }

  void mark_stage() {
    if (!is_profiled_) return;
    const Value number = b_.integer(stage_ ? stages_(*stage_) : runtime::kNoStage, 32);
    LLVMSetVolatile(store(number, stage_slot_).ref, true);
  }

  static Value stored_form(Value value) {
    return value.bits() == 1 ? resize(value, 8, false) : value;
  }
  Expressions expressions(const Site& site) { return {b_, machine_, frames_.bindings(), site}; }

  Builder& b_;
  const target::Machine& machine_;
  bool is_profiled_;
  bool has_tiles_ = false;
  const lowering::Graph* graph_ = nullptr;  // whose caller is being emitted
  std::string symbol_;
  Frames frames_{b_};
  std::optional<std::string> stage_;
  Value stage_slot_;
  size_t loop_depth_ = 0;
  Numbering messages_, stages_;
};

}  // namespace

CpuObject emit_function(Builder& builder, const Function& finished, const target::Machine& machine,
                        Profiling profiling) {
  return Statements(builder, machine, profiling == Profiling::On).function(finished);
}

CpuObject emit_caller(Builder& builder, const lowering::Graph& graph, const Machine& machine,
                      Profiling profiling) {
  return Statements(builder, machine, profiling == Profiling::On).caller(graph);
}

ObjectFile emit_kernels(Builder& builder, const lowering::Graph& graph,
                        std::span<const size_t> kernels, std::span<const Function> finished,
                        const Machine& machine) {
  return Statements(builder, machine, false).kernels(graph, kernels, finished);
}

}  // namespace tenter::codegen
