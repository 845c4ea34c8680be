// Leaves every buffer with a place: in an arena, or, if it is small, on the stack or in registers.
// The buffers of an arena share memory if no top-level statement of its body needs both alive.
#include <algorithm>
#include <map>
#include <utility>

#include "ir/arith/facts.h"
#include "ir/limits.h"
#include "ir/stmt_walk.h"
#include "lower/pass_helpers.h"
#include "lower/passes.h"
#include "target/gpu.h"

namespace tenter::lowering {
namespace {

using ir::Buffer;
using ir::Stmt;

// More than any machine has. Sizes stop growing here, so they never wrap and the allocation fails.
constexpr int64_t kTooManyBytes = ir::kMaxElements * 2;

Expr bytes_of(const Buffer& buffer, const arith::Facts& facts) {
  Expr bytes = ir::constant(i64, buffer.dtype().bytes());
  int64_t bound = buffer.dtype().bytes();
  for (Expr extent : buffer.shape()) {
    extent = cast(i64, extent);
    if (facts.lowest(extent).value_or(-1) < 0) extent = maximum(extent, 0);
    const int64_t highest = std::max<int64_t>(facts.highest(extent).value_or(INT64_MAX), 1);
    if (highest > kTooManyBytes / bound) {
      extent = minimum(extent, kTooManyBytes / maximum(bytes, 1));
    }
    bound = highest > kTooManyBytes / bound ? kTooManyBytes : bound * highest;
    bytes = bytes * extent;
  }
  return bytes;
}

// Pieces of an arena. Each is as large as the largest buffer that it ever holds.
class Slots {
 public:
  size_t take(const Expr& bytes) {
    // The best fit, or else the largest, which then grows.
    auto best = free_.lower_bound(rank(bytes));
    if (best == free_.end() && !free_.empty()) --best;
    if (best == free_.end()) {
      sizes_.push_back(bytes);
      return sizes_.size() - 1;
    }
    const size_t slot = free_.extract(best).mapped();
    if (held_[slot].insert(bytes).second && !sizes_[slot].same_as(bytes)) {
      sizes_[slot] = maximum(sizes_[slot], bytes);
    }
    return slot;
  }

  void give_back(size_t slot) { free_.emplace(rank(sizes_[slot]), slot); }

  // Constant sizes come first, so that their offsets are constants too.
  ir::Arena lay_out(const std::vector<size_t>& slot_of_buffer) const {
    Expr end = ir::constant(i64, 0);
    Tuple starts(sizes_.size(), end);
    for (const bool is_constant : {true, false}) {
      size_t added = 0;
      for (size_t slot = 0; slot < sizes_.size(); ++slot) {
        if (sizes_[slot].as_int().has_value() != is_constant) continue;
        starts[slot] = end;
        end = end + sizes_[slot];
        if (++added % 1024 == 0) end = minimum(end, kTooManyBytes);  // so that it cannot wrap
      }
    }
    ir::Arena arena{end, {}};
    for (size_t slot : slot_of_buffer) arena.offsets.push_back(starts[slot]);
    return arena;
  }

 private:
  // Constants by value, and then symbolic sizes, of which equal ones rank together.
  int64_t rank(const Expr& bytes) {
    if (const auto constant = bytes.as_int()) return *constant;
    return ranks_.try_emplace(bytes, 2 * kTooManyBytes + std::ssize(ranks_)).first->second;
  }

  Tuple sizes_;
  std::map<size_t, ir::ExprSet> held_;
  std::multimap<int64_t, size_t> free_;
  ir::ExprMap<int64_t> ranks_;
};

// The first and last top-level statement of `body` that touches each buffer.
std::vector<std::pair<size_t, size_t>> lifetimes(const std::vector<Buffer>& buffers,
                                                 const Stmt& body) {
  std::unordered_map<Buffer, std::pair<size_t, size_t>> uses;
  const auto* block = ir::as<ir::Block>(body);
  for (size_t at = 0; block != nullptr && buffers.size() > 1 && at < block->statements.size();
       ++at) {
    const ir::Accesses touched = ir::accesses(block->statements[at]);
    for (const auto* list : {&touched.read, &touched.written}) {
      for (const Buffer& buffer : *list) uses.try_emplace(buffer, at, at).first->second.second = at;
    }
  }
  std::vector<std::pair<size_t, size_t>> result;
  for (const Buffer& buffer : buffers) result.push_back(uses[buffer]);
  return result;
}

ir::Arena plan_arena(const std::vector<Buffer>& buffers, const Stmt& body,
                     const arith::Facts& facts, int64_t alignment) {
  struct Event {
    size_t at;
    bool is_end;
    size_t buffer;
    auto operator<=>(const Event&) const = default;
  };
  std::vector<Event> events;
  for (size_t buffer = 0; const auto& [first, last] : lifetimes(buffers, body)) {
    events.insert(events.end(), {{first, false, buffer}, {last, true, buffer}});
    ++buffer;
  }
  std::ranges::sort(events);

  Slots slots;
  std::vector<size_t> slot_of(buffers.size());
  for (const Event& event : events) {
    if (event.is_end) {
      slots.give_back(slot_of[event.buffer]);
    } else {
      const Expr bytes = bytes_of(buffers[event.buffer], facts);
      slot_of[event.buffer] = slots.take((bytes + (alignment - 1)) / alignment * alignment);
    }
  }
  return slots.lay_out(slot_of);
}

class StoragePlanner {
 public:
  StoragePlanner(const Machine& machine, arith::Facts facts)
      : is_gpu_(machine.is_gpu()), facts_(std::move(facts)) {}

  Stmt plan(const Stmt& stmt, bool in_launch, bool in_loop) {
    in_launch = in_launch || ir::as<ir::Launch>(stmt) != nullptr;
    const auto* loop = ir::as<ir::For>(stmt);
    in_loop = in_loop || loop != nullptr;
    if (loop != nullptr && loop->kind == ir::LoopKind::Parallel) return plan_task(*loop);
    const Stmt planned =
        ir::map_children(stmt, [&](const Stmt& child) { return plan(child, in_launch, in_loop); });
    const auto* allocate = ir::as<ir::Allocate>(planned);
    if (allocate == nullptr || allocate->arena) return planned;

    std::vector<Buffer> small, global;
    for (const Buffer& buffer : allocate->buffers) {
      const bool is_small =
          is_gpu_ ? in_launch && buffer->scope == Scope::Local : fits_on_stack(buffer, in_loop);
      (is_small ? small : global).push_back(buffer);
    }
    Stmt body = allocate->body;
    if (!global.empty()) {
      const int64_t cache_line = is_gpu_ ? target::kGpuLineBytes : target::kLineBytes;
      body = ir::make(ir::Allocate{global, body, plan_arena(global, body, facts_, cache_line)});
    }
    return small.empty() ? body : ir::make(ir::Allocate{small, body});
  }

 private:
  // A share of the stack: buffers up to `largest` bytes each, until `left` runs out.
  struct Budget {
    int64_t largest, left;
    int64_t for_tasks = 0;  // what the body of any one parallel loop may use besides
  };

  // The body of a parallel loop has a frame of its own, and only one such is on a stack at a time.
  Stmt plan_task(ir::For loop) {
    StoragePlanner task = *this;
    task.tiles_.left += std::exchange(task.tiles_.for_tasks, 0);
    task.others_.left += std::exchange(task.others_.for_tasks, 0);
    loop.body = task.plan(loop.body, false, true);
    const auto reserve = [](Budget& own, int64_t left) {
      own.for_tasks += std::max<int64_t>(own.left - left, 0);
      own.left = std::min(own.left, left);
    };
    reserve(tiles_, task.tiles_.left);
    reserve(others_, task.others_.left);
    return ir::make(loop);
  }

  // What may be a tile of registers has a budget of its own, which larger buffers cannot use up.
  bool fits_on_stack(const Buffer& buffer, bool in_loop) {
    if (!std::ranges::all_of(buffer.shape(), [](const Expr& e) { return e.as_int() >= 0; })) {
      return false;
    }
    const int64_t bytes = *bytes_of(buffer, facts_).as_int();
    const bool may_be_tile = in_loop || buffer->scope == Scope::Local;
    Budget& budget = may_be_tile && bytes <= tiles_.largest ? tiles_ : others_;
    if (bytes > std::min(budget.largest, budget.left)) return false;
    budget.left -= bytes < 32 ? bytes : (bytes + 63) / 64 * 64;  // as the back end aligns it
    return true;
  }

  bool is_gpu_;
  arith::Facts facts_;
  Budget tiles_{2 << 10, 96 << 10}, others_{16 << 10, 32 << 10};
};

}  // namespace

ir::Stmt in_arena(ir::Allocate allocate, const Function& function) {
  allocate.arena =
      plan_arena(allocate.buffers, allocate.body, facts_of(function), target::kLineBytes);
  return ir::make(std::move(allocate));
}

Function plan_storage(const Function& function, const Machine& machine) {
  StoragePlanner planner(machine, facts_of(function));
  return ir::with_body(function, planner.plan(function->body, false, false));
}

}  // namespace tenter::lowering
