// Starts a loop's body with a prefetch of each cache line that a later iteration touches.
#include <algorithm>

#include "ir/arith/simplify.h"
#include "ir/scan.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/nest_builder.h"
#include "schedule/scans.h"
#include "support/errors.h"
#include "target/machine.h"

namespace tenter::lowering {
namespace {

using ir::Stmt;

constexpr int64_t kMostUnrolledPrefetches = 16;

// The box of a statement's accesses to one buffer.
struct Footprint {
  ir::Buffer buffer;
  Tuple low = {}, high = {};
  bool is_touched = false, is_computed_inside = false, is_known = true;

  void add(const Tuple& indices, const arith::Facts& facts, const ir::ExprSet& inner) {
    for (size_t d = 0; d < indices.size() && is_known; ++d) {
      const auto [from, to] = facts.bounds(indices[d], inner);
      is_known = !indices[d]->reads_memory() && from && to && !(*from)->reads_memory() &&
                 !(*to)->reads_memory();
      if (!is_known) break;
      if (low.size() == d) {
        low.push_back(*from);
        high.push_back(*to);
      }
      low[d] = minimum(low[d], *from);
      high[d] = maximum(high[d], *to);
    }
    is_touched = true;
  }

  void add(const Stmt& stmt, arith::Facts facts, ir::ExprSet inner) {
    for (const Expr& load : ir::find_all(ir::expressions(stmt), ir::Op::Load)) {
      if (load->buffer() == buffer) add(load->args, facts, inner);
    }
    if (const auto* store = ir::as<ir::Store>(stmt)) {
      for (const ir::Write& write : store->writes) {
        if (write.buffer == buffer) add(write.indices, facts, inner);
      }
    } else if (const auto* loop = ir::as<ir::For>(stmt)) {
      facts = facts.with_loop(loop->variable, loop->extent);
      inner.insert(loop->variable);
    } else if (const auto* allocate = ir::as<ir::Allocate>(stmt)) {
      is_computed_inside = is_computed_inside || std::ranges::count(allocate->buffers, buffer) > 0;
    }
    for (const Stmt& child : ir::children(stmt)) add(child, facts, inner);
  }
};

std::optional<ir::Buffer> buffer_of(const Tensor& tensor, const Plan& plan) {
  if (plan.arguments.contains(tensor)) return plan.arguments.at(tensor);
  const Nest* producer = plan.producer_of(tensor);
  return producer != nullptr ? std::optional(producer->buffer_of(tensor)) : std::nullopt;
}

// Whether a stage names `tensor` in its definition, itself or through inlined stages. A scan's
// lead names all that its step does.
bool is_named_by(const Tensor& tensor, const scheduling::StageState& stage,
                 const scheduling::State& schedule) {
  std::vector<const scheduling::StageState*> pending{&stage};
  const auto* scan = scheduling::scan_led_by(schedule, schedule.stage_index.at(stage.results[0]));
  for (size_t s = 0; scan != nullptr && s < schedule.stages.size(); ++s) {
    if (scheduling::scan_of(schedule, s) == scan ||
        ir::is_in_step(schedule.stages[s].results[0], scan->step))
      pending.push_back(&schedule.stages[s]);
  }
  std::unordered_set<Tensor> seen;
  for (size_t next = 0; next < pending.size(); ++next) {
    if (std::ranges::count(pending[next]->results, tensor) > 0 && !pending[next]->is_inlined)
      return true;
    for (const Tensor& input : pending[next]->definition.inputs()) {
      const scheduling::StageState* producer = schedule.stage_of(input);
      if (seen.insert(input).second && producer && producer->is_inlined)
        pending.push_back(producer);
    }
  }
  return seen.contains(tensor);
}

// Whether `tensor` is an argument whose elements match the nest's, one for one.
bool lies_alongside(const Tensor& tensor, const Nest& nest, const Plan& plan) {
  return plan.arguments.contains(tensor) &&
         std::ranges::equal(tensor.shape(), nest.stage->definition.shape, ir::ByIdentity());
}

Stmt prefetch_box(const Footprint& box, const ir::ExprMap<Expr>& ahead, const arith::Facts& facts) {
  std::vector<ir::For> loops;
  Tuple indices;
  for (size_t d = 0; d < box.low.size(); ++d) {
    // Several short rows may share a line.
    const Shape& shape = box.buffer.shape();
    const Shape row(shape.begin() + static_cast<ptrdiff_t>(d) + 1, shape.end());
    const int64_t length = std::max<int64_t>(ir::product(row).as_int().value_or(INT32_MAX), 1);
    const int64_t step =
        std::max<int64_t>(target::kLineBytes / box.buffer.dtype().bytes() / length, 1);
    // A loop whose extent comes from data is bounded only by that data's type.
    const Expr span = minimum(box.high[d] - box.low[d], shape[d]);
    const Expr lines = arith::simplify(span / step + 1, facts);
    const int64_t most = facts.highest(lines).value_or(INT64_MAX);
    const bool is_short = most <= kMostUnrolledPrefetches;
    const Var line = ir::make_variable("line");
    loops.push_back({line, is_short ? ir::constant(i64, most) : lines, ir::nothing(),
                     is_short ? ir::LoopKind::Unrolled : ir::LoopKind::Serial});
    indices.push_back(ir::substitute(box.low[d], ahead) + line * step);
  }
  Stmt stmt = ir::make(ir::Prefetch{box.buffer, indices});
  for (; !loops.empty(); loops.pop_back()) {
    loops.back().body = stmt;
    stmt = ir::make(loops.back());
  }
  return stmt;
}

}  // namespace

Stmt with_prefetches(const Plan& plan, const Nest& nest, size_t level, const Stmt& body) {
  const Loop& loop = nest.loops[level];
  arith::Facts facts = nest.outside;
  for (size_t l = 0; l <= level; ++l)
    facts = facts.with_loop(nest.loops[l].variable, nest.loops[l].extent);
  const ir::ExprSet inner = nest.variables_from(level + 1);

  std::vector<Stmt> statements;
  for (const auto& [tensor, distance, origin] : loop.axis->prefetches) {
    std::optional<Footprint> box;
    if (const auto buffer = buffer_of(tensor, plan))
      box.emplace(Footprint{*buffer}).add(body, facts, {});
    if (!box || !box->is_touched) {
      // Reads that were simplified away leave nothing to fetch.
      if (is_named_by(tensor, *nest.stage, *plan.schedule)) continue;
      if (lies_alongside(tensor, nest, plan)) box->add(nest.element, nest.at_init, inner);
    }
    if (!box || !box->is_touched || box->is_computed_inside) {
      refuse<ScheduleError>(
          "{}: {} is not touched inside that loop, or is only computed there. "
          "Prefetch a tensor that is stored outside the loop and used in it.",
          origin, tensor.name());
    }
    if (!box->is_known) {
      refuse<ScheduleError>(
          "{}: the elements of {} that it touches depend on data. Leave the prefetch out.", origin,
          tensor.name());
    }
    statements.push_back(prefetch_box(*box, {{loop.variable, loop.variable + distance}}, facts));
  }
  statements.push_back(body);
  return ir::sequence(statements);
}

}  // namespace tenter::lowering
