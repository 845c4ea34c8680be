// An access that cannot be proved in range is evaluated at the corners of its loops. A corner that
// is out of range for certain is an error, and one that depends on sizes gives a requirement.
// Whatever is still unproved after that gets a check at run time.
#include "ir/bounds_check.h"

#include <algorithm>
#include <ranges>

#include "ir/arith/linear.h"
#include "ir/arith/simplify.h"
#include "ir/bad_index.h"
#include "ir/print.h"
#include "ir/scan.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "support/errors.h"

namespace tenter::ir {
namespace {

using arith::Facts;

// The loops and conditions around an expression. Unlike Facts, it drops none of them.
struct Path {
  std::vector<Domain> loops;
  std::vector<Expr> conditions;

  Path under(const Expr& condition) const {
    Path inner = *this;
    inner.conditions.push_back(condition);
    return inner;
  }
  Path over(const std::vector<Domain>& more) const {
    Path inner = *this;
    inner.loops.insert(inner.loops.end(), more.begin(), more.end());
    return inner;
  }
};

// A candidate counterexample: an index at one point of a path's loops, and the condition under
// which that point is reached. Neither uses a loop variable.
struct Witness {
  Expr reached, index;
};

// Where the index is lowest or highest, or where every loop is at its first or last iteration.
enum class Corner : uint8_t { Lowest, Highest, First, Last };

// With `at_edge`, it aims for the first index outside [0, extent) instead of the corner.
Witness witness_at(Corner corner, const Expr& index, const Path& path, const Expr& extent,
                   bool at_edge) {
  Tuple parts{all_of(path.conditions), index};
  for (const Domain& loop : path.loops | std::views::reverse) {
    const auto affine = arith::affine_in(parts[1], loop.axis);
    const int64_t stride = affine ? affine->stride.as_int().value_or(1) : 1;
    const bool last = corner == Corner::Last || (corner == Corner::Highest && stride >= 0) ||
                      (corner == Corner::Lowest && stride < 0);
    Expr value = last ? loop.begin + loop.extent - 1 : loop.begin;
    if (at_edge && affine && affine->stride.as_int() == 1) {
      // This finds an overrun even where a guard cuts the corner off.
      value = (corner == Corner::Lowest ? Expr(-1) : extent) - affine->rest;
      parts[0] = parts[0] && loop.begin <= value && value < loop.begin + loop.extent;
    }
    parts[0] = parts[0] && loop.extent >= 1;
    parts = substitute(parts, {{loop.axis, value}});
  }
  parts = arith::simplify(parts, Facts());
  return {parts[0], parts[1]};
}

// That each loop whose extent depends on sizes alone has an iteration.
Facts where_loops_run(const Path& path) {
  Facts facts;
  ExprSet outer;
  for (const Domain& loop : path.loops) {
    if (!uses_any(loop.extent, outer)) facts = facts.assuming(loop.extent >= 1);
    outer.insert(loop.axis);
  }
  return facts;
}

class BoundsChecker {
 public:
  BoundsChecker(std::string subject, std::vector<Requirement>& requirements)
      : subject_(std::move(subject)), requirements_(requirements) {}

  // `exprs` with each access safe.
  Tuple guard(const Tuple& exprs, const Path& path, const Facts& facts) {
    unproved_.clear();
    arith::rewrite_guarded(exprs, facts, [&](const Expr& e, const Facts& here) {
      if (is_access(e) && !is_true(in_range(e->args, accessed_shape(e), here))) unproved_.insert(e);
      return e;
    });
    if (unproved_.empty()) return exprs;

    seen_.clear();
    required_.clear();
    for (const Expr& e : exprs) search(e, path);
    return arith::rewrite_guarded(exprs, facts, [&](const Expr& e, const Facts& here) {
      if (!is_access(e)) return e;
      Facts known = here;
      for (const Expr& holds : required_) known = known.assuming(arith::simplify(holds, here));
      const Expr safe = in_range(e->args, accessed_shape(e), known);
      return is_true(safe) ? e : select(safe, e, failure_of(e, known));
    });
  }

  // Whether the element that `access` names may be written. Where not, it fails the call.
  Expr may_write(const Expr& access, std::vector<Expr>& indices, const Path& path,
                 const Facts& facts) {
    const Expr guarded = guard({access}, path, facts)[0];
    if (guarded->op != Op::Select) {
      indices = guarded->args;
      return constant(boolean, 1);
    }
    indices = guarded->args[1]->args;
    const Expr& failure = guarded->args[2];
    return select(guarded->args[0], true, fail(boolean, failure->message(), failure->args));
  }

 private:
  Expr failure_of(const Expr& access, const Facts& facts) const {
    std::vector<size_t> suspects;
    for (size_t d = 0; d < access->args.size(); ++d) {
      const Expr safe = in_range({access->args[d]}, {accessed_shape(access)[d]}, facts);
      if (!is_true(safe)) suspects.push_back(d);
    }
    const Message message = bad_index_message(subject_, access, suspects);
    return fail(access.dtype(), message.format, message.values);
  }

  // Follows one path to each unproved access, and tries its corners.
  void search(const Expr& e, const Path& path) {
    if (!e->reads_memory() || !seen_.insert(e).second) return;
    if (e->op == Op::Select) {
      search(e->args[0], path);
      search(e->args[1], path.under(e->args[0]));
      search(e->args[2], path.under(!e->args[0]));
    } else if (e->op == Op::Reduce) {
      const Reduction reduction = reduction_of(e);
      const Path inside = path.over(reduction.domain);
      for (const Expr& init : reduction.init) search(init, path);
      search(reduction.where, inside);
      for (const Expr& source : reduction.sources) search(source, inside.under(reduction.where));
    } else {
      for (const Expr& arg : e->args) search(arg, path);
      if (unproved_.contains(e)) {
        for (size_t d = 0; d < e->args.size(); ++d) try_corners(e, d, path);
      }
    }
  }

  // An index that is out of range at a point that is really reached is wrong for those sizes.
  void try_corners(const Expr& access, size_t dimension, const Path& path) {
    const Expr& extent = accessed_shape(access)[dimension];
    for (const bool at_edge : {false, true}) {
      for (const Corner corner : {Corner::Lowest, Corner::Highest, Corner::First, Corner::Last}) {
        const auto [reached, index] =
            witness_at(corner, access->args[dimension], path, extent, at_edge);
        if (is_false(reached) || !reached->is_pure()) continue;
        const bool is_known = index->is_pure();
        if (is_known && !at_edge) require(access, dimension, !reached || index >= 0);
        if (!at_edge) require(access, dimension, !reached || (is_known ? index : 0) < extent);
        // An edge is out of range by construction: it counts only if it is always reached.
        if (!is_known || (at_edge && !is_true(reached))) continue;
        const Facts there = Facts().assuming(reached);
        if (!there.proves(index < 0) && !there.proves(index >= extent)) continue;
        // A point that is reached only at some sizes is left to the check at the call.
        if (where_loops_run(path).proves(reached)) {
          refuse<DefinitionError>(
              "{}: {} is out of range: index {} reaches {}, but {} allows 0..{}. Change the "
              "index or the shape, or guard the access with select.",
              subject_, access, dimension, index, accessed_name(access), extent);
        }
      }
    }
  }

  void require(const Expr& access, size_t dimension, const Expr& condition) {
    const Expr holds = arith::simplify(condition, Facts());
    const auto is_same = [&](const Expr& other) { return other.same_as(holds); };
    if (is_true(holds) || std::ranges::any_of(required_, is_same)) return;
    required_.push_back(holds);
    requirements_.push_back(
        {holds, fmt::format("{}: index {} of {} passes the range of {}, 0..{}", subject_, dimension,
                            access, accessed_name(access), accessed_shape(access)[dimension])});
  }

  std::string subject_;
  std::vector<Requirement>& requirements_;
  ExprSet unproved_, seen_;
  std::vector<Expr> required_;
};

Stmt check_statement(const Stmt& stmt, const Path& path, const Facts& facts,
                     BoundsChecker& checker) {
  size_t child = 0;
  const Stmt inner = arith::map_children(stmt, facts, [&](const Stmt& body, const Facts& known) {
    Path below = path;
    if (const auto* loop = as<For>(stmt)) {
      below = path.over({{Axis(loop->variable), constant(i64, 0), loop->extent}});
    } else if (const auto* branch = as<If>(stmt)) {
      below = path.under(child++ == 0 ? branch->condition : !branch->condition);
    }
    return check_statement(body, below, known, checker);
  });
  const auto* store = as<Store>(stmt);
  if (store == nullptr) {
    return map_expressions(inner, [&](const Tuple& e) { return checker.guard(e, path, facts); });
  }
  Store safe = *store;
  std::vector<Expr> allowed;
  for (Write& write : safe.writes) {
    const Expr element = load(write.buffer, write.indices);
    allowed.push_back(checker.may_write(element, write.indices, path, facts));
    write.value = checker.guard({write.value}, path, facts)[0];
  }
  return when(all_of(allowed), make(safe));
}

}  // namespace

Expr in_range(const std::vector<Expr>& indices, const Shape& shape, const Facts& facts) {
  std::vector<Expr> open;
  for (size_t d = 0; d < indices.size(); ++d) {
    for (const Expr& side : {indices[d] >= 0, indices[d] < shape[d]}) {
      if (!facts.proves(side)) open.push_back(side);
    }
  }
  return all_of(open);
}

bool proves_reads(const Tuple& exprs, const Facts& facts) {
  bool proved = true;
  arith::rewrite_guarded(exprs, facts, [&](const Expr& e, const Facts& here) {
    if (proved && is_access(e)) proved = is_true(in_range(e->args, accessed_shape(e), here));
    return e;
  });
  return proved;
}

Operation check_bounds(const Operation& operation, std::vector<Requirement>& requirements) {
  const Path in_step = Path().over(step_domains(operation));
  const Facts of_step = Facts().with_domain(in_step.loops);
  const Path path = in_step.over(element_domains(operation));
  const Facts facts = Facts().with_domain(path.loops);
  BoundsChecker checker("tensor " + operation.name, requirements);
  Operation safe = operation;
  safe.values = checker.guard(operation.values, path, facts);
  if (!operation.scatter) return safe;

  Reduction updates = *operation.scatter;
  const Tuple init = checker.guard(std::exchange(updates.init, {}), path, facts);
  updates = reduction_of(checker.guard(make_reduce(updates), in_step, of_step)[0]);
  updates.init = init;
  const Tensor result = placeholder(operation.shape, operation.dtypes[0], operation.name);
  const Expr allowed =
      checker.may_write(result(operation.destination), safe.destination,
                        in_step.over(updates.domain).under(updates.where),
                        of_step.with_domain(updates.domain).assuming(updates.where));
  if (!is_true(allowed)) updates.where = select(updates.where, allowed, false);
  safe.scatter = updates;
  return safe;
}

Function check_bounds(const Function& function) {
  FunctionNode safe = *function.operator->();
  BoundsChecker checker("function " + safe.name, safe.requirements);
  safe.body = check_statement(safe.body, {}, arith::facts_of(safe), checker);
  return make_function(std::move(safe));
}

}  // namespace tenter::ir
