// Cuts the loop around a tile where its selects change, so that a concatenation is a copy of each
// part, and a causal mask a copy and a fill. A narrow border is left to the two versions of a tile.
#include <algorithm>

#include "ir/arith/linear.h"
#include "ir/arith/simplify.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/loop_bound.h"
#include "lower/pass_helpers.h"
#include "lower/tails.h"

namespace tenter::lowering {
namespace {

using arith::Facts;
using ir::LoopKind;
using ir::Op;
using ir::Stmt;

// In elements. A side of a select that is no wider than this and a tile is not worth a loop.
constexpr int64_t kWidestBorder = 32;
// The same, with the widest tile that may reach past it.
constexpr int64_t kWidestEdge = kWidestBorder + 128;
// Selects on different axes multiply the pieces. This keeps the code linear in the definition.
constexpr size_t kMostCutsPerSelect = 2;

// The comparisons that a condition joins by `&&`, `||` and `!`, left to right.
Tuple comparisons_in(const Expr& condition) {
  Tuple found;
  ir::visit(Tuple{condition}, [&](const Expr& e) {
    if ((e->op == Op::Lt || e->op == Op::Le) && e->is_pure()) found.push_back(e);
    return e->op == Op::And || e->op == Op::Or || e->op == Op::Not;
  });
  return found;
}

// How far the indices can go on the side where a comparison with this slack has `value`.
int64_t room_for(bool value, const Expr& slack, const Facts& facts) {
  return facts.highest(value ? slack : -1 - slack).value_or(INT64_MAX);
}

// The Selects of a statement, parents first.
Tuple selects_in(const Stmt& body) {
  Tuple found;
  ir::visit(body, [&](const Stmt& stmt) {
    std::ranges::copy(ir::find_all(ir::expressions(stmt), Op::Select), std::back_inserter(found));
    return true;
  });
  return found;
}

// Whether both arms read memory, and not the same buffers.
bool joins_sources(const Expr& choice) {
  std::unordered_set<ir::Buffer> sources[2];
  for (const size_t arm : {0, 1}) {
    for (const Expr& load : ir::find_all({choice->args[1 + arm]}, Op::Load))
      sources[arm].insert(load->buffer());
  }
  return !sources[0].empty() && !sources[1].empty() && sources[0] != sources[1];
}

Stmt decided(const Stmt& body, const Expr& comparison, bool value) {
  const auto decide = [&](const Expr& e) {
    return e.same_as(comparison) ? ir::constant(boolean, value ? 1 : 0) : e;
  };
  return ir::rewrite(body, [&](const Stmt& stmt) { return rewrite_expressions(stmt, decide); });
}

// The unrolled and vector loops of `body`, if it has no others.
std::optional<std::vector<ir::For>> tile_loops(const Stmt& body) {
  std::vector<ir::For> loops;
  bool fits = true;
  ir::visit(body, [&](const Stmt& stmt) {
    const auto* loop = ir::as<ir::For>(stmt);
    if (loop == nullptr) return fits;
    const auto is_other_range = [&](const ir::For& seen) {
      return seen.variable.same_as(loop->variable) && !seen.extent.same_as(loop->extent);
    };
    fits = fits && loop->kind != LoopKind::Serial && loop->kind != LoopKind::Parallel &&
           std::ranges::none_of(loops, is_other_range);
    loops.push_back(*loop);
    return fits;
  });
  return fits ? std::optional(loops) : std::nullopt;
}

// Cuts `for variable { tile }`. With `lanes`, the loop is over elements, and each piece is then put
// in vectors that start where it does.
class LoopCutter {
 public:
  LoopCutter(const ir::For& loop, const std::vector<ir::For>& tile, const Resolver& resolve,
             const ir::For* lanes = nullptr)
      : loop_(loop), tile_(tile), resolve_(resolve), lanes_(lanes) {
    for (const ir::For& inner : tile) tile_variables_.insert(inner.variable);
  }

  std::optional<Stmt> cut(const Facts& facts) {
    if (!find_change(loop_.body, facts)) return {};
    for (const Expr& choice : selects_in(loop_.body))
      cuts_left_ += kMostCutsPerSelect * comparisons_in(choice->args[0]).size();
    const Expr end = arith::simplify(maximum(loop_.extent, 0), facts);
    return pieces(loop_.body, ir::constant(i64, 0), end, facts);
  }

 private:
  // A comparison, whose slack over a tile lies between `stride * variable` plus these two.
  struct Change {
    Expr comparison;
    int64_t stride;
    Expr least, most;
  };

  std::optional<Change> find_change(const Stmt& body, const Facts& facts) const {
    const Tuple choices = selects_in(body);
    if (choices.empty()) return {};
    Facts inside = facts.with_loop(loop_.variable, loop_.extent);
    for (const ir::For& inner : tile_) inside = inside.with_loop(inner.variable, inner.extent);
    for (const Expr& choice : choices) {
      for (const Expr& comparison : comparisons_in(choice->args[0])) {
        if (auto change = change_of(comparison, choice, inside)) return change;
      }
    }
    return {};
  }

  std::optional<Change> change_of(const Expr& comparison, const Expr& choice,
                                  const Facts& inside) const {
    const std::optional<Expr> slack = arith::slack(comparison);
    if (!slack) return {};
    const auto [low, high] = inside.bounds(*slack, tile_variables_);
    if (!low || !high) return {};
    const auto least = arith::affine_in(*low, loop_.variable);
    const auto most = arith::affine_in(*high, loop_.variable);
    if (!least || !most || !least->stride.as_int() || !least->stride.same_as(most->stride))
      return {};
    const Change change{comparison, *least->stride.as_int(), least->rest, most->rest};
    if (joins_sources(choice)) {
      const bool never_settles = inside.proves(*low < 0) || inside.proves(*high >= 0);
      return change.stride == 0 && never_settles ? std::nullopt : std::optional(change);
    }
    // Cut at a range check, so that not even an edge tile has to make it.
    if (change.stride != 0 && choice->args[2]->op == Op::Fail) return change;
    const std::optional<int64_t> tile_width = inside.highest(*high - *low);
    if (change.stride == 0 || !tile_width) return {};
    const int64_t room = std::min(room_for(true, *slack, inside), room_for(false, *slack, inside));
    return room - kWidestBorder > *tile_width ? std::optional(change) : std::nullopt;
  }

  Stmt pieces(const Stmt& body, const Expr& begin, const Expr& end, const Facts& facts) {
    if (facts.proves(end <= begin)) return ir::nothing();
    const std::optional<Change> change = cuts_left_ > 0 ? find_change(body, facts) : std::nullopt;
    if (!change) return resolve_(piece(body, begin, end, facts), facts);
    --cuts_left_;
    return change->stride == 0 ? branches(*change, body, begin, end, facts)
                               : ranges(*change, body, begin, end, facts);
  }

  Stmt ranges(const Change& change, const Stmt& body, const Expr& begin, const Expr& end,
              const Facts& facts) {
    const auto& [comparison, stride, least, most] = change;
    const bool holds_first = stride < 0;
    const auto turn = [&](const Expr& rest) {
      const Expr at = LoopBound{change.stride, rest}.threshold();
      return arith::simplify(minimum(maximum(at, begin), end), facts);
    };
    const Expr from = turn(holds_first ? least : most), to = turn(holds_first ? most : least);
    const Stmt first = pieces(decided(body, comparison, holds_first), begin, from, facts);
    const Stmt between = facts.proves(to <= from) ? ir::nothing() : piece(body, from, to, facts);
    const Stmt last = pieces(decided(body, comparison, !holds_first), to, end, facts);
    return ir::sequence({first, between, last});
  }

  // For a comparison that the loop does not change.
  Stmt branches(const Change& change, const Stmt& body, const Expr& begin, const Expr& end,
                const Facts& facts) {
    const auto arm = [&](bool value, const Expr& settles) {
      return pieces(decided(body, change.comparison, value), begin, end, facts.assuming(settles));
    };
    const Expr holds = change.least >= 0, fails = change.most < 0;
    const Stmt then = arm(true, holds);
    Stmt otherwise = arm(false, fails);
    if (!change.least.same_as(change.most))
      otherwise = ir::make(ir::If{fails, otherwise, piece(body, begin, end, facts)});
    return ir::make(ir::If{holds, then, otherwise});
  }

  Stmt piece(const Stmt& body, const Expr& begin, const Expr& end, const Facts& facts) const {
    const Var& variable = loop_.variable;
    const Expr count = end - begin;
    if (lanes_ == nullptr) {
      const Stmt moved = ir::substitute(body, {{variable, variable + begin}});
      return arith::simplify(ir::make(ir::For{variable, count, moved}), facts);
    }
    const Stmt element = arith::simplify(body, facts.with_range(variable, begin, count));
    const Expr offset = variable * lanes_->extent + lanes_->variable;
    ir::For vector = *lanes_;
    vector.body = ir::when(offset < count, ir::substitute(element, {{variable, begin + offset}}));
    const Expr vectors = ir::ceil_div(count, lanes_->extent);
    return arith::simplify(ir::make(ir::For{variable, vectors, ir::make(vector)}), facts);
  }

  const ir::For& loop_;
  const std::vector<ir::For>& tile_;
  const Resolver& resolve_;
  const ir::For* lanes_;
  ir::ExprSet tile_variables_;
  size_t cuts_left_ = 0;
};

// Whether several parts meet at places that only a call knows. A vector there could span any number
// of them, and would have to read them all.
bool has_symbolic_parts(const ir::For& loop) {
  const auto is_symbolic = [&](const Expr& comparison) {
    return ir::uses(comparison, loop.variable) && ir::free_variables({comparison}).size() > 2;
  };
  return std::ranges::count_if(selects_in(loop.body), [&](const Expr& choice) {
           return std::ranges::any_of(comparisons_in(choice->args[0]), is_symbolic) &&
                  joins_sources(choice);
         }) > 1;
}

// A loop over the vectors of a map as one over its elements, which any vectors may then cover.
std::optional<ir::For> by_element(const ir::For& loop, const ir::For& lanes, const Facts& facts) {
  const Var element = ir::make_variable(loop.variable.name());
  const Expr lane = element - loop.variable * lanes.extent, extent = loop.extent * lanes.extent;
  const Stmt body = arith::simplify(ir::substitute(lanes.body, {{lanes.variable, lane}}),
                                    facts.with_loop(element, extent));
  const auto is_loop = [&](const Var& variable) { return variable.same_as(loop.variable); };
  if (std::ranges::any_of(ir::free_variables(body), is_loop)) return {};

  const Stmt whole = ended_at_guard(ir::make(ir::For{element, extent, body}));
  const auto* elements = ir::as<ir::For>(whole);
  const auto* store = elements != nullptr ? ir::as<ir::Store>(elements->body) : nullptr;
  if (store == nullptr || store->writes.size() != 1) return {};
  const auto steps_by_one = [&](const Expr& index) {
    const auto affine = index->is_pure() ? arith::affine_in(index, element) : std::nullopt;
    return affine && affine->stride.as_int() == 1;
  };
  const ir::Write& write = store->writes[0];
  const bool is_map = std::ranges::any_of(write.indices, steps_by_one) &&
                      std::ranges::count(ir::accesses(whole).read, write.buffer) == 0;
  return is_map ? std::optional(*elements) : std::nullopt;
}

}  // namespace

std::optional<Stmt> cut_at_selects(const Stmt& stmt, const Facts& facts, const Resolver& resolve) {
  const auto* outermost = ir::as<ir::For>(stmt);
  if (outermost == nullptr || outermost->extent->reads_memory()) return {};
  // A tile alone stands in a loop of one iteration, which none of its selects uses.
  const ir::For loop = outermost->kind == LoopKind::Serial
                           ? *outermost
                           : ir::For{ir::make_variable("once"), ir::constant(i64, 1), stmt};
  const std::optional<std::vector<ir::For>> tile = tile_loops(loop.body);
  if (!tile) return {};

  const auto* lanes = ir::as<ir::For>(loop.body);
  if (lanes != nullptr && lanes->kind == LoopKind::Vector && has_symbolic_parts(loop)) {
    if (const std::optional<ir::For> elements = by_element(loop, *lanes, facts))
      return LoopCutter(*elements, {}, resolve, lanes).cut(facts);
  }
  return LoopCutter(loop, *tile, resolve).cut(facts);
}

bool usual_choice(const Expr& choice, const Facts& facts) {
  const bool reads_if_true = choice->args[1]->reads_memory();
  if (reads_if_true != choice->args[2]->reads_memory() || choice->args[2]->op == Op::Fail)
    return reads_if_true;
  Expr first = choice->args[0];
  while (first->op == Op::And || first->op == Op::Or) first = Expr(first->args[0]);
  const std::optional<Expr> slack = first->is_pure() ? arith::slack(first) : std::nullopt;
  if (!slack) return true;
  const int64_t room = room_for(true, *slack, facts);
  return room > kWidestEdge || room >= room_for(false, *slack, facts);
}

}  // namespace tenter::lowering
