// Runs loop IR in order, one statement at a time. The threads of a block take turns: each runs a
// whole statement that has no barrier inside, and together they step through those that have one.
#include "interpret/interpreter.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "interpret/collectives.h"
#include "ir/constants.h"
#include "support/deep_stack.h"

namespace tenter::interpret {
namespace {

/// A compiled statement.
struct Step {
  std::function<void()> run;
  bool is_collective = false;  ///< it holds a Barrier or an AllReduce, so all threads run it as one
};

/// The state of one Allocate.
struct Allocation {
  std::vector<View*> views;
  Term* arena_bytes = nullptr;
  std::vector<Term*> offsets = {};
  std::vector<Memory> memories = {};  ///< one for an arena, else one for each buffer
  uint64_t block = 0;                 ///< the block that last entered it
};

/// One write of a Store.
struct Assignment {
  View* view;
  std::vector<Term*> indices;
  Term* value;
  int64_t position = 0;
  Value result = {};
};

class Interpreter : Collectives {
 public:
  Interpreter(const LateWrites* known, LateWrites* found) : Collectives(known, found) {}

  /// Returns the message of the first failed check.
  std::optional<std::string> run(const ir::FunctionNode& function, std::span<void* const> data,
                                 std::span<const int64_t> sizes) {
    for (size_t at = 0; at < function.sizes.size(); ++at) {
      set(compile(function.sizes[at]), {{sizes[at]}});
    }
    for (const auto& [holds, message] : function.requirements) {
      if (get(compile(holds)).scalar.bits == 0) return message;
    }
    const Step body = step(function.body);
    parameters_.resize(function.parameters.size());
    for (size_t at = 0; at < parameters_.size(); ++at) {
      // An output of a stage starts unwritten. Loop IR written by hand may update one in place.
      const auto& [buffer, is_output] = function.parameters[at];
      attach(view_of(buffer), parameters_[at], data[at], is_output,
             buffer->is_in_place || !produced_.contains(buffer));
    }
    body.run();
    return failure;
  }

  /// Puts back what the outputs held before the run.
  void restore_outputs() {
    for (const Memory& memory : parameters_) std::ranges::copy(memory.owned, memory.data);
  }

 private:
  Step step(const ir::Stmt& stmt) {
    return std::visit([&](const auto& node) { return step(node); }, stmt->node);
  }

  Step step(const ir::Store& node) {
    std::vector<Assignment> writes;
    for (const auto& [buffer, indices, value] : node.writes) {
      writes.push_back({&view_of(buffer), compile(indices), compile(value)});
    }
    return {[this, writes, atomic = node.atomic]() mutable {
      if (atomic) {
        atomic_target = writes[0].view;
        memory_changed();
      }
      for (Assignment& write : writes) {
        uint32_t poison = 0;
        write.position = position(*write.view, write.indices, poison);
        if (poison != 0) require_sound(poison, "the index of a store");
        write.result = get(write.value);
      }
      for (const Assignment& write : writes) store(*write.view, write.position, write.result);
      atomic_target = nullptr;
      memory_changed();
    }};
  }

  Step step(const ir::For& node) {
    Step body = step(node.body);
    const bool collective = body.is_collective;
    const bool forks = node.kind == ir::LoopKind::Parallel || node.kind == ir::LoopKind::Vector;
    return {[=, this, body = std::move(body), variable = compile(node.variable),
             extent = compile(node.extent)] {
              const int64_t count = decide(extent, collective, "a loop's extent");
              const Value outer = variable->value;
              if (forks) clock.forks.push_back({clock.tick(), 0});
              for (int64_t at = 0; at < count; ++at) {
                if (forks) begin_iteration();
                set(variable, {{at}});
                body.run();
              }
              if (forks) clock.forks.pop_back();
              set(variable, outer);
            },
            collective};
  }

  Step step(const ir::If& node) {
    Step then = step(node.then), otherwise = step(node.otherwise);
    const bool collective = then.is_collective || otherwise.is_collective;
    return {[=, this, condition = compile(node.condition),
             then = as_collective(std::move(then), collective),
             otherwise = as_collective(std::move(otherwise), collective)] {
              (decide(condition, collective, "a branch") != 0 ? then : otherwise).run();
            },
            collective};
  }

  Step step(const ir::Block& node) {
    std::vector<Step> steps;
    for (const ir::Stmt& stmt : node.statements) steps.push_back(step(stmt));
    const bool collective = std::ranges::any_of(steps, &Step::is_collective);
    for (Step& each : steps) each = as_collective(std::move(each), collective);
    return {[steps = std::move(steps)] {
              for (const Step& each : steps) each.run();
            },
            collective};
  }

  Step step(const ir::Allocate& node) {
    Allocation& allocation = allocations_.emplace_back();
    for (const ir::Buffer& buffer : node.buffers) allocation.views.push_back(&view_of(buffer));
    if (node.arena) {
      allocation.arena_bytes = compile(node.arena->bytes);
      allocation.offsets = compile(node.arena->offsets);
    }
    allocation.memories.resize(node.arena ? 1 : node.buffers.size());
    Step body = step(node.body);
    const bool collective = body.is_collective;
    return {[=, this, &allocation, body = std::move(body)] {
              allocate(allocation, collective ? block.threads : 1);
              body.run();
              for (View* view : allocation.views) view->memory = nullptr;
            },
            collective};
  }

  Step step(const ir::Produce& node) {
    produced_.insert(node.results.begin(), node.results.end());
    Step body = step(node.body);
    const bool collective = body.is_collective;
    return {[this, &node, body = std::move(body)] {
              const std::string* outer = std::exchange(stage, &node.stage);
              body.run();
              stage = outer;
            },
            collective};
  }

  Step step(const ir::Check& node) {
    return {[this, &node, holds = compile(node.holds), values = compile(node.values)] {
      if (decide(holds, false, "a check") == 0) fail(filled_in(node.message, values), 0);
    }};
  }

  Step step(const ir::Prefetch&) {
    return {[] {}};
  }

  Step step(const ir::Barrier&) {
    if (!in_launch_) return {[] {}};
    return {[this] { clock.last_barrier = clock.tick(); }, true};
  }

  Step step(const ir::AllReduce& node) {
    if (!in_launch_) return {[] {}};
    return {[this, &node, merger = compile(node.combiner)] { all_reduce(node, merger); }, true};
  }

  Step step(const ir::WarpOp& node) {
    return {[this, &node, operands = compile(node.operands)] {
              if (node.columns != 0) return warpgroup_op(node, operands);
              warp_op(node, operands);
            },
            true};
  }

  Step step(const ir::MatrixOp& node) {
    const auto compiled = [&](const std::vector<ir::MatrixOp::Operand>& operands) {
      std::vector<MatrixOperand> all;
      for (const auto& [first, pitch] : operands) all.push_back({compile(first), compile(pitch)});
      return all;
    };
    return {[this, &node, results = compiled(node.results), left = compiled(node.left),
             right = compiled(node.right)] { matrix_op(node, results, left, right); }};
  }

  Step step(const ir::InFlight& node) { return step(node.body); }
  Step step(const ir::BoxCopy& node) { return step(node.body); }

  Step step(const ir::Handover& node) {
    return {[this, &node, slot = compile(node.slot), thread = compile(node.thread),
             fill = step(node.fill), use = as_collective(step(node.use), true)] {
              set(slot, {{block.turns[node.barriers]++ % node.depth()}});
              clock.now.thread = Stamp::kLoader;
              clock.forks.push_back({clock.tick(), 0});
              for (int64_t loader = 0; loader < target::kWarpgroup; ++loader) {
                begin_iteration();
                set(thread, {{loader}});
                fill.run();
              }
              clock.forks.pop_back();
              use.run();
            },
            true};
  }

  Step step(const ir::Launch& node) {
    in_launch_ = true;
    Step body = as_collective(step(node.body), true);
    in_launch_ = false;
    return {[this, &node, body = std::move(body)] { launch(node, body); }};
  }

  /// A collective parent runs once for the block, so its other children must loop over the threads.
  Step as_collective(Step inner, bool collective) {
    if (!collective || inner.is_collective) return inner;
    return {[this, inner = std::move(inner)] { for_each_thread(inner.run); }, true};
  }

  void begin_iteration() {
    clock.forks.back().current = clock.tick();
    memory_changed();  // so that each iteration's loads are seen
  }

  /// A value that steers control. Around a barrier, every thread must find the same one.
  int64_t decide(Term* term, bool collective, const char* use) {
    if (!collective) {
      const Value value = get(term);
      if (value.poison != 0) require_sound(value.poison, use);
      return value.scalar.bits;
    }
    int64_t agreed = 0;
    for_each_thread([&] {
      const int64_t own = std::max<int64_t>(decide(term, false, use), 0);
      if (clock.now.thread != 0 && own != agreed) {
        fault(fmt::format("a divergent barrier: {} around it, {}, differs between threads", use,
                          to_string(term->source)));
      }
      agreed = own;
    });
    return agreed;
  }

  void allocate(Allocation& allocation, int64_t threads) {
    // A block has one copy of a Shared buffer, whose history outlasts each pass through its scope.
    const bool is_new_block = std::exchange(allocation.block, block.began) != block.began;
    const auto give_memory = [&](Memory& memory, const View& view, int64_t bytes) {
      const bool is_shared = block.began != 0 && view.buffer->scope == Scope::Shared;
      if (!is_shared || is_new_block) renew(memory, bytes, is_shared ? 1 : threads);
    };
    const bool has_arena = allocation.arena_bytes != nullptr;
    const int64_t arena_bytes = has_arena ? get(allocation.arena_bytes).scalar.bits : 0;
    int64_t smallest = 8;
    for (size_t at = 0; at < allocation.views.size(); ++at) {
      View& view = *allocation.views[at];
      const int64_t bytes = measure(view);
      view.memory = &allocation.memories[has_arena ? 0 : at];
      view.offset = has_arena ? get(allocation.offsets[at]).scalar.bits : 0;
      smallest = std::min(smallest, view.element_bytes);
      view.memory->cell_bytes = has_arena ? smallest : view.element_bytes;
      if (!has_arena) {
        give_memory(*view.memory, view, bytes);
      } else if (bytes > 0 && (view.offset < 0 || view.offset % view.element_bytes != 0 ||
                               view.offset + bytes > arena_bytes)) {
        fault(fmt::format("the {} bytes of {} at offset {} do not fit an arena of {}", bytes,
                          view.buffer->name, view.offset, arena_bytes));
      }
    }
    if (has_arena && !allocation.views.empty()) {
      give_memory(allocation.memories[0], *allocation.views[0], std::max<int64_t>(arena_bytes, 0));
    }
    memory_changed();
  }

  void launch(const ir::Launch& node, const Step& body) {
    const std::string* outer = std::exchange(stage, &node.name);
    const std::vector<Term*> block_index = compile(node.block_index);
    const std::vector<Value> grid = get(compile(node.grid));
    int64_t blocks = 1;
    for (const Value& extent : grid) blocks *= std::max<int64_t>(extent.scalar.bits, 0);
    block = {compile(node.thread_index), node.threads,
             node.threads[0] * node.threads[1] * node.threads[2]};
    clock.forks.push_back({clock.tick(), 0});
    // With a band of 1, the points are in their plain order.
    const auto [band, resident] = node.persistence.value_or(ir::Persistence{1, blocks});
    const Var number("point");
    const std::vector<Term*> point = compile(ir::point_in_bands(number, node.grid, band));
    for (int64_t first = 0; first < std::min(blocks, resident); ++first) {
      begin_iteration();
      block.began = clock.last_barrier = clock.now.time;
      block.turns.clear();
      for (int64_t at = first; at < blocks; at += resident) {
        set(compile(number), {{at}});
        for (size_t d = 0; d < block_index.size(); ++d) set(block_index[d], get(point[d]));
        body.run();
      }
    }
    clock.forks.pop_back();
    clock.last_barrier = 0;
    block = {};
    become_thread(0);
    stage = outer;
  }

  std::vector<Memory> parameters_;
  std::deque<Allocation> allocations_;
  std::unordered_set<ir::Buffer> produced_;
  bool in_launch_ = false;  ///< while compiling
};

}  // namespace

void run(const Function& function, std::span<void* const> data, std::span<const int64_t> sizes) {
  if (!function->constants.empty()) {
    std::vector<void*> all(data.begin(), data.end());
    for (const ir::Constants::Given& given : function->constants.given)
      all.push_back(given.elements.value().data());
    return run(ir::setup_and_call_of(function), all, sizes);
  }
  support::run_on_deep_stack([&] {
    LateWrites late;
    Interpreter first(nullptr, &late);
    std::optional<std::string> failure = first.run(*function.operator->(), data, sizes);
    // Some read raced with a later write. Run again with it poisoned, to see if that matters.
    if (!late.empty()) {
      first.restore_outputs();
      failure = Interpreter(&late, nullptr).run(*function.operator->(), data, sizes);
    }
    if (failure) throw ArgumentError(*failure);
  });
}

}  // namespace tenter::interpret
