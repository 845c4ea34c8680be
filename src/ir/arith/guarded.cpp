// A rewrite that knows the guards around each node.
#include "ir/arith/simplify.h"
#include "ir/arith/state.h"

namespace tenter::arith {
namespace {

using ir::Op;
using Rule = std::function<Expr(const Expr&, const Facts&)>;

constexpr size_t kMaxVersions = 6;  // of a shared node, under different guards

/// What holds at a node, and what holds there whichever way it was reached.
struct Context {
  Facts facts, unguarded;
};

class GuardedRewriter {
 public:
  explicit GuardedRewriter(const Rule& rule) : rule_(rule) {}

  Tuple rewrite(Tuple exprs, const Context& context) {
    for (Expr& e : exprs) e = rewrite(e, context);
    return exprs;
  }

 private:
  using Versions = std::vector<std::pair<Facts, Expr>>;

  static const Expr* find(const Versions& versions, const Facts& facts) {
    for (const auto& [under, result] : versions) {
      if (under.same_as(facts)) return &result;
    }
    return nullptr;
  }

  Expr rewrite(const Expr& e, const Context& context) {
    if (e->args.empty()) return rule_(e, context.facts);
    Versions& versions = done_[e];
    if (const Expr* result = find(versions, context.facts)) return *result;
    if (versions.size() >= kMaxVersions && !context.facts.same_as(context.unguarded)) {
      return rewrite(e, {context.unguarded, context.unguarded});
    }
    Expr result = rule_(rebuild(e, context), context.facts);
    versions.emplace_back(context.facts, result);
    return result;
  }

  Expr rebuild(const Expr& e, const Context& context) {
    if (e->op == Op::Reduce) return rebuild_reduction(e, context);
    Tuple args = e->args;
    if (e->op == Op::Select) {
      args[0] = rewrite(args[0], context);
      for (const bool taken : {true, false}) {
        Expr& arm = args[taken ? 1 : 2];
        if (taken ? ir::is_false(args[0]) : ir::is_true(args[0])) continue;
        const bool needs_guard = arm->op != Op::Constant;
        arm = rewrite(arm, needs_guard ? under(context, args[0], taken) : context);
      }
    } else {
      args = rewrite(std::move(args), context);
    }
    return ir::with_args(e, std::move(args));
  }

  static Context under(const Context& context, const Expr& condition, bool value) {
    return {learn(context.facts, condition, value), context.unguarded};
  }

  /// Rebuilds every component at once, so that they stay one reduction.
  Expr rebuild_reduction(const Expr& e, const Context& context) {
    if (const Expr* result = find(reductions_[e], context.facts)) return *result;
    ir::Reduction reduction = ir::reduction_of(e);
    const Tuple before = ir::make_reduce(reduction);
    Context inside = context;
    for (auto& [axis, begin, extent] : reduction.domain) {
      begin = rewrite(begin, inside);
      extent = rewrite(extent, inside);
      inside.facts = inside.facts.with_range(axis, begin, extent);
      if (mentions(inside.unguarded, axis)) inside.unguarded = blank_;
    }
    reduction.where = rewrite(reduction.where, inside);
    reduction.sources = rewrite(reduction.sources, under(inside, reduction.where, true));
    reduction.init = rewrite(reduction.init, context);
    if (!ir::builtin_op(reduction.combiner)) rebuild_combiner(reduction.combiner, context.facts);
    const Tuple after = ir::make_reduce(reduction);
    for (size_t i = 0; i < before.size(); ++i) {
      reductions_[before[i]].emplace_back(context.facts, after[i]);
    }
    return after[ir::component_of(e)];
  }

  void rebuild_combiner(ir::Combiner& combiner, Facts facts) const {
    for (const Var& parameter : combiner.left) facts = with_unknown(facts, parameter);
    for (const Var& parameter : combiner.right) facts = with_unknown(facts, parameter);
    combiner.result = rewrite_guarded(combiner.result, facts, rule_);
    combiner.identity = rewrite_guarded(combiner.identity, facts, rule_);
  }

  const Rule& rule_;
  const Facts blank_;
  ir::ExprMap<Versions> done_, reductions_;
};

}  // namespace

Tuple rewrite_guarded(const Tuple& roots, const Facts& facts, const Rule& rule) {
  return GuardedRewriter(rule).rewrite(roots, {facts, facts});
}

}  // namespace tenter::arith
