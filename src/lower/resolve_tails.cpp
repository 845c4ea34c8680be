// Leaves each tile of unrolled and vector loops in two versions: one for where every guard, pad and
// clamp in it is known to pass, which has none of them, and the original for the edges.
// On a CPU, loops are first cut where their selects change: see tails.h.
#include <algorithm>

#include "ir/arith/linear.h"
#include "ir/arith/simplify.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/loop_bound.h"
#include "lower/pass_helpers.h"
#include "lower/passes.h"
#include "lower/tails.h"

namespace tenter::lowering {
namespace {

using arith::Facts;
using ir::LoopKind;
using ir::Op;
using ir::Stmt;

// Whether every iteration of a serial loop writes the same elements.
bool accumulates(const ir::For& loop) {
  bool same = loop.kind == LoopKind::Serial;
  ir::visit(loop.body, [&](const Stmt& stmt) {
    if (const auto* store = ir::as<ir::Store>(stmt)) {
      for (const Expr& index : store->writes[0].indices)
        same = same && !ir::uses(index, loop.variable);
    }
    return same;
  });
  return same;
}

bool is_tile(const Stmt& root) {
  bool fits = true, has_width = false;
  ir::visit(root, [&](const Stmt& stmt) {
    if (const auto* loop = ir::as<ir::For>(stmt)) {
      const bool is_wide = loop->kind != LoopKind::Serial && loop->kind != LoopKind::Parallel;
      has_width = has_width || is_wide;
      fits = fits && (is_wide || accumulates(*loop));
    }
    // Threads may take different versions, so a tile has nothing that they must do together.
    return fits = fits && !ir::as<ir::Barrier>(stmt) && !ir::as<ir::AllReduce>(stmt) &&
                  !ir::as<ir::WarpOp>(stmt) && !ir::as<ir::Handover>(stmt);
  });
  return fits && has_width;
}

// Rewrites a tile as if each of its conditions went the usual way, and collects what that needs.
class FullTile {
 public:
  Stmt strip(const Stmt& stmt, Facts facts, ir::ExprSet tile) {
    const auto* loop = ir::as<ir::For>(stmt);
    Stmt result = stmt;
    if (const auto* branch = ir::as<ir::If>(stmt)) {
      result = ir::make(
          ir::If{decide(branch->condition, true, facts, tile), branch->then, branch->otherwise});
      if (ir::as<ir::If>(result) == nullptr) return strip(result, facts, tile);
    } else if (loop == nullptr) {
      result = rewrite_expressions(stmt, [&](const Expr& e) { return strip(e, facts, tile); });
    } else {
      facts = facts.with_loop(loop->variable, loop->extent);
      tile.insert(loop->variable);
    }
    return ir::map_children(result, [&](const Stmt& child) { return strip(child, facts, tile); });
  }

  Tuple needs;            // conditions on variables outside the tile
  ir::ExprSet variables;  // that its conditions on indices use

 private:
  Expr strip(const Expr& e, const Facts& facts, const ir::ExprSet& tile) {
    if (e->op == Op::Select) {
      return select(decide(e->args[0], usual_choice(e, facts), facts, tile), e->args[1],
                    e->args[2]);
    }
    if ((e->op != Op::Min && e->op != Op::Max) || e.dtype() != i64 || e->reads_memory()) return e;
    const auto moves = [](const Expr& side) {
      return std::ranges::any_of(ir::free_variables({side}),
                                 [](const Var& v) { return !v->variable().is_size; });
    };
    if (moves(e->args[0]) == moves(e->args[1])) return e;
    const size_t index = moves(e->args[0]) ? 0 : 1;
    const Expr &value = e->args[index], &limit = e->args[1 - index];
    // A clamp is cheap, so it is no reason to test a serial loop an iteration at a time.
    const ir::ExprSet tested = variables;
    if (!assume(e->op == Op::Min ? value <= limit : value >= limit, facts, tile)) return e;
    variables = tested;
    return value;
  }

  // `condition`, with each part that can be assumed to be `usual` replaced by that.
  Expr decide(const Expr& condition, bool usual, const Facts& facts, const ir::ExprSet& tile) {
    if (condition->op == (usual ? Op::And : Op::Or)) {
      const Expr left = decide(condition->args[0], usual, facts, tile);
      return ir::with_args(condition, {left, decide(condition->args[1], usual, facts, tile)});
    }
    return assume(usual ? condition : !condition, facts, tile)
               ? ir::constant(boolean, usual ? 1 : 0)
               : condition;
  }

  bool assume(const Expr& condition, const Facts& facts, const ir::ExprSet& tile) {
    const auto slack = condition->is_pure() ? arith::slack(condition) : std::nullopt;
    const auto least = slack ? facts.bounds(*slack, tile).low : std::nullopt;
    if (!least || (*least)->reads_memory()) return false;
    for (const Var& variable : ir::free_variables({condition})) variables.insert(variable);
    if (facts.proves(*least < 0)) return false;
    needs.push_back(*least >= 0);
    return true;
  }
};

bool only_prefetches(const Stmt& stmt) {
  const bool is_frame = ir::as<ir::Block>(stmt) || ir::as<ir::For>(stmt);
  return ir::as<ir::Prefetch>(stmt) ||
         (is_frame && std::ranges::all_of(ir::children(stmt), only_prefetches));
}

// `for v { if v is in the middle, a, else b }` as up to three loops, which takes the test out of
// the long one. An edge of one iteration then has constant masks and indices.
Stmt partitioned(const Stmt& stmt, const Facts& facts) {
  const auto* loop = ir::as<ir::For>(stmt);
  if (loop == nullptr || loop->kind != LoopKind::Serial) return stmt;
  // Prefetches come first in a body, and go into each part.
  std::vector<Stmt> hints = ir::statements_of(loop->body);
  const Stmt last = hints.back();
  hints.pop_back();
  const Stmt prefetches = ir::sequence(hints);
  const auto* branch = only_prefetches(prefetches) ? ir::as<ir::If>(last) : nullptr;
  if (branch == nullptr || ir::is_nothing(branch->otherwise) || loop->extent->reads_memory() ||
      branch->condition->reads_memory() || !is_tile(branch->otherwise)) {
    return stmt;
  }
  Expr begin = ir::constant(i64, 0), end = loop->extent;
  Tuple invariant;
  for (const Expr& condition : ir::conjuncts(branch->condition)) {
    if (!ir::uses(condition, loop->variable)) {
      invariant.push_back(condition);
      continue;
    }
    const auto bound = loop_bound(arith::slack(condition), loop->variable);
    if (!bound) return stmt;
    bound->narrow(begin, end);
  }
  begin = arith::simplify(minimum(begin, maximum(loop->extent, 0)), facts);
  end = arith::simplify(maximum(end, begin), facts);
  const auto part = [&](const Expr& from, const Expr& to, const Stmt& body) {
    return ir::loop(loop->variable, to - from,
                    ir::substitute(ir::sequence({prefetches, body}),
                                   {{loop->variable, loop->variable + from}}));
  };
  const Stmt& edge = branch->otherwise;
  // The last part's own extent does not show that the sizes of a fused loop are positive.
  const Stmt tail = ir::when(loop->extent >= 1, part(end, loop->extent, edge));
  const Stmt parts = ir::sequence({part(0, begin, edge), part(begin, end, branch->then), tail});
  return ir::make(ir::If{ir::all_of(invariant), parts, part(0, loop->extent, edge)});
}

struct TailContext {
  bool is_gpu;
  std::vector<ir::Buffer> computed;  // the buffers that the function writes
};

Stmt resolved(const Stmt& stmt, const Facts& facts, const TailContext& context);

Stmt versioned(const Stmt& stmt, const Facts& facts, const TailContext& context) {
  const auto* loop = ir::as<ir::For>(stmt);
  // CUDA code has two versions of each vector loop as it is.
  if (context.is_gpu && loop != nullptr && loop->kind == LoopKind::Vector) return stmt;
  if (loop != nullptr && is_tile(stmt)) {
    FullTile tile;
    const Stmt full = tile.strip(stmt, facts, {});
    // A serial loop that is only partly full is better tested an iteration at a time.
    bool tests_serial_loop = false;
    for (const auto* outer = loop; outer != nullptr && outer->kind == LoopKind::Serial;
         outer = ir::as<ir::For>(outer->body)) {
      tests_serial_loop = tests_serial_loop || tile.variables.contains(outer->variable);
    }
    if (!tests_serial_loop && tile.needs.empty()) return stmt;
    if (!tests_serial_loop)
      return ir::make(ir::If{arith::simplify(ir::all_of(tile.needs), facts), full, stmt});
  }
  const auto inside = [&](const Stmt& child, const Facts& f) {
    return resolved(child, f, context);
  };
  return partitioned(arith::map_children(stmt, facts, inside), facts);
}

Stmt resolved(const Stmt& stmt, const Facts& facts, const TailContext& context) {
  if (context.is_gpu) return versioned(stmt, facts, context);
  const auto again = [&](const Stmt& named, const Facts& f) { return resolved(named, f, context); };
  if (const auto result = with_named_bounds(stmt, facts, context.computed, again)) return *result;
  const auto uncut = [&](const Stmt& piece, const Facts& f) {
    return versioned(piece, f, context);
  };
  if (const auto pieces = cut_at_selects(stmt, facts, uncut)) return *pieces;
  return uncut(stmt, facts);
}

}  // namespace

Function resolve_tails(const Function& function, const Machine& machine) {
  std::vector<ir::Buffer> computed = ir::accesses(function->body).written;
  for (const auto& [buffer, is_output] : function->parameters) {
    if (is_output) computed.push_back(buffer);  // perhaps by an earlier kernel of its graph
  }
  const TailContext context{machine.is_gpu(), computed};
  return ir::with_body(function, resolved(function->body, facts_of(function), context));
}

}  // namespace tenter::lowering
