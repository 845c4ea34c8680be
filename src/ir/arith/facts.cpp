// Facts: extending them, asking them, and following them down a statement.
#include "ir/arith/facts.h"

#include <algorithm>
#include <numeric>

#include "ir/arith/simplify.h"
#include "ir/arith/state.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"

namespace tenter::arith {
namespace {

using ir::Op;

constexpr Span kAnything{{INT64_MIN, INT64_MAX}, {INT64_MIN, INT64_MAX}};

bool uses(const std::optional<Linear>& form, const Expr& variable) {
  return form && std::any_of(form->terms.begin(), form->terms.end(),
                             [&](const Term& term) { return ir::uses(term.atom, variable); });
}

/// Drops what is known about `variable`, which an inner scope binds anew. False if nothing was.
bool forget(Knowledge& known, const Expr& variable) {
  size_t dropped =
      std::erase_if(known.loops, [&](auto& loop) { return loop->variable.same_as(variable); }) +
      std::erase_if(known.truths,
                    [&](auto& truth) { return ir::uses(truth.condition, variable); }) +
      std::erase_if(known.inequalities, [&](auto& form) { return uses(*form, variable); });
  for (auto& loop : known.loops) {
    if (!uses(loop->first, variable) && !uses(loop->last, variable)) continue;
    loop = std::make_shared<const Loop>(Loop{loop->variable, {}, {}, loop->span});
    ++dropped;
  }
  return dropped > 0;
}

std::shared_ptr<State> with_variable(const State& outer, Loop loop) {
  auto state = std::make_shared<State>(static_cast<const Knowledge&>(outer));
  forget(*state, loop.variable);
  state->loops.push_back(std::make_shared<const Loop>(std::move(loop)));
  return state;
}

/// Facts and questions are matched by their atoms, so both are tried in normal form too.
Expr normal(const Expr& e, const Facts& facts) {
  const bool has_operands = e->contains(Op::Div) || e->contains(Op::Mod) || e->contains(Op::Min) ||
                            e->contains(Op::Max) || e->reads_memory();
  return has_operands && e->depth < 64 ? simplify(e, facts) : e;
}

std::optional<int64_t> extreme(const Facts& facts, const Expr& index, int64_t sign) {
  const State& state = facts.state();
  if (index.dtype() == u64 && state.span(as_index(index)).sure.low < 0) return {};
  const Expr simple = normal(index, facts);
  Wide least = state.least(scaled(state.exact(simple), sign));
  if (!simple.same_as(index))
    least = std::max(least, state.least(scaled(state.exact(index), sign)));
  if (least <= -INT64_MAX || least >= INT64_MAX) return {};
  return static_cast<int64_t>(least) * sign;
}

/// Whether `e` may have another value once `stmt` has begun to run.
bool changes(const ir::Stmt& stmt, const Expr& e) {
  if (!e->reads_memory()) return false;
  const auto written = ir::accesses(stmt).written;
  bool found = false;
  ir::visit(Tuple{e}, [&](const Expr& node) {
    if (node->op == Op::Load || node->op == Op::MaskedLoad) {
      found |= std::find(written.begin(), written.end(), node->buffer()) != written.end();
    }
    return node->reads_memory();
  });
  return found;
}

Facts inside_branch(Facts facts, const Expr& condition, const ir::Stmt& arm) {
  for (const Expr& part : ir::conjuncts(condition)) {
    if (!changes(arm, part)) facts = facts.assuming(part);
  }
  return facts;
}

Facts inside_loop(const Facts& facts, const ir::For& loop) {
  if (!changes(loop.body, loop.extent)) return facts.with_loop(loop.variable, loop.extent);
  return facts.with_loop(loop.variable,
                         ir::constant(i64, facts.highest(loop.extent).value_or(INT64_MAX)));
}

Facts inside_launch(Facts facts, const ir::Launch& launch) {
  for (size_t i = 0; i < launch.block_index.size(); ++i) {
    facts = facts.with_loop(launch.block_index[i], launch.grid[i]);
  }
  for (size_t i = 0; i < launch.thread_index.size(); ++i) {
    facts = facts.with_loop(launch.thread_index[i], ir::constant(i64, launch.threads[i]));
  }
  return facts;
}

}  // namespace

Facts::Facts() : state_(std::make_shared<const State>(Knowledge{})) {}

Facts Facts::with_range(const Var& variable, const Expr& begin, const Expr& extent) const {
  const Linear first = state_->exact(normal(begin, *this));
  const Linear count = state_->exact(normal(extent, *this));
  const Linear last = add(add(first, count), -1);
  const Span from = state_->span(first), to = state_->span(last);
  // The last value is at least the first, so only the upper end can wrap.
  if (to.sure.high > INT64_MAX && to.usual.high > INT64_MAX / 2)
    return with_unknown(*this, variable);
  Loop loop{variable,
            first,
            last,
            {{from.sure.low, std::max(from.sure.low, to.sure.high)},
             {from.usual.low, std::max(from.usual.low, to.usual.high)}}};
  const bool uses_itself = uses(first, variable) || uses(count, variable);
  if (uses_itself) loop.first = loop.last = std::nullopt;
  const std::shared_ptr<State> state = with_variable(*state_, std::move(loop));
  if (!uses_itself) learn_inequality(*state, add(count, -1));
  return Facts(state);
}

Facts Facts::with_loop(const Var& variable, const Expr& extent) const {
  return with_range(variable, ir::constant(i64, 0), extent);
}

Facts Facts::with_domain(const std::vector<ir::Domain>& domain) const {
  Facts facts = *this;
  for (const auto& [axis, begin, extent] : domain) facts = facts.with_range(axis, begin, extent);
  return facts;
}

Facts Facts::assuming(const Expr& condition) const {
  const Expr simple = normal(condition, *this);
  const Facts written = learn(*this, ir::typed(condition), true);
  return simple.same_as(condition) ? written : learn(written, simple, true);
}

Facts with_unknown(const Facts& facts, const Var& variable) {
  return Facts(with_variable(facts.state(), {variable, {}, {}, kAnything}));
}

bool mentions(const Facts& facts, const Expr& variable) {
  Knowledge copy = facts.state();
  return forget(copy, variable);
}

bool Facts::proves(const Expr& condition) const {
  return state_->decides(condition, true) || state_->decides(normal(condition, *this), true);
}

std::optional<int64_t> Facts::lowest(const Expr& index) const { return extreme(*this, index, 1); }

std::optional<int64_t> Facts::highest(const Expr& index) const { return extreme(*this, index, -1); }

int64_t Facts::divisor(const Expr& index) const {
  if (index.dtype() == u64) return 1;
  const Linear form = state_->exact(normal(index, *this));
  return form.constant == INT64_MIN ? 1 : std::gcd(state_->stride(form), form.constant);
}

Facts facts_of(const ir::FunctionNode& function) {
  Facts facts;
  for (const ir::Requirement& requirement : function.requirements) {
    facts = facts.assuming(requirement.holds);
  }
  return facts;
}

ir::Stmt map_children(const ir::Stmt& stmt, const Facts& facts,
                      const std::function<ir::Stmt(const ir::Stmt&, const Facts&)>& change) {
  if (const auto* branch = ir::as<ir::If>(stmt)) {
    auto arm = [&](const ir::Stmt& body, bool taken) {
      if (ir::is_nothing(body)) return change(body, facts);
      const Expr& condition = branch->condition;
      return change(body, inside_branch(facts, taken ? condition : !condition, body));
    };
    const ir::Stmt then = arm(branch->then, true), otherwise = arm(branch->otherwise, false);
    return ir::make(ir::If{branch->condition, then, otherwise});
  }
  Facts inside = facts;
  if (const auto* loop = ir::as<ir::For>(stmt)) inside = inside_loop(facts, *loop);
  if (const auto* launch = ir::as<ir::Launch>(stmt)) inside = inside_launch(facts, *launch);
  if (const auto* turn = ir::as<ir::Handover>(stmt)) {
    inside = facts.with_loop(turn->slot, ir::constant(i64, turn->depth()))
                 .with_loop(turn->thread, ir::constant(i64, target::kWarpgroup));
  }
  return ir::map_children(stmt, [&](const ir::Stmt& child) { return change(child, inside); });
}

}  // namespace tenter::arith
