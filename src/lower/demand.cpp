// Takes the comparisons in a reader as candidates, and keeps those that hold at every read.
#include "lower/demand.h"

#include <algorithm>

#include "analysis/reads.h"
#include "ir/arith/linear.h"
#include "ir/arith/simplify.h"
#include "ir/walk.h"

namespace tenter::lowering {
namespace {

using ir::Op;

// Proofs take time, and a real mask has two or three.
constexpr size_t kMostCandidates = 12;

std::vector<Var> axes_in(const Expr& e) {
  std::vector<Var> axes = ir::free_variables({e});
  std::erase_if(axes, [](const Var& variable) { return variable->variable().is_size; });
  return axes;
}

// Keeps a limit that ties two axes together. One on a single axis is a matter for the box.
void add_candidate(const Expr& slack, const arith::Facts& facts, Tuple& candidates) {
  if (!slack->is_pure() || candidates.size() >= kMostCandidates || axes_in(slack).size() < 2)
    return;
  const Expr limit = arith::simplify(slack, facts);
  if (std::ranges::none_of(candidates, [&](const Expr& other) { return other.same_as(limit); }))
    candidates.push_back(limit);
}

// Adds both sides of each comparison of indices in `exprs`.
void add_comparisons(const Tuple& exprs, const arith::Facts& facts, Tuple& candidates) {
  for (const Op op : {Op::Lt, Op::Le}) {
    for (const Expr& test : ir::find_all(exprs, op)) {
      if (!test->is_pure() || axes_in(test).size() < 2) continue;
      for (const Expr& side : {test, !test}) {
        if (const auto slack = arith::slack(side)) add_candidate(*slack, facts, candidates);
      }
    }
  }
}

// Whether reading an unwritten element spoils only its own element: it decides no address or loop.
bool tolerates_unwritten(const ir::Definition& definition) {
  if (definition.is<ir::Scatter>() || definition.carry()) return false;
  Tuple deciders;
  if (const ir::Reduction* reduction = definition.reduction()) {
    deciders.push_back(reduction->where);
    for (const ir::Domain& side : reduction->domain)
      deciders.insert(deciders.end(), {side.begin, side.extent});
  }
  const Tuple exprs = definition.expressions();
  for (const Expr& read : ir::find_all(exprs, Op::Read))
    deciders.insert(deciders.end(), read->args.begin(), read->args.end());
  const auto may_fail = [](const Expr& e) {
    return e->contains(Op::Fail) || e->contains(Op::Reduce);
  };
  return std::ranges::all_of(deciders, [](const Expr& e) { return e->is_pure(); }) &&
         std::ranges::none_of(exprs, may_fail);
}

// Whether each axis in `limit` is one of the indices of `read`.
bool is_about(const Expr& limit, const Expr& read) {
  return std::ranges::all_of(axes_in(limit), [&](const Var& axis) {
    return ir::is_axis(axis) &&
           std::ranges::any_of(read->args, [&](const Expr& at) { return at.same_as(axis); });
  });
}

Tuple proved(Tuple limits, const arith::Facts& facts) {
  std::erase_if(limits, [&](const Expr& limit) { return !facts.proves(limit >= 0); });
  return limits;
}

arith::Facts within(arith::Facts facts, const Tuple& limits) {
  for (const Expr& limit : limits) facts = facts.assuming(limit >= 0);
  return facts;
}

}  // namespace

Tuple Demand::limits_of(size_t stage) const {
  const auto found = limits_.find(stage);
  if (found == limits_.end()) return {};
  // One that another implies would only make the loops' bounds longer to write.
  Tuple limits = found->second;
  for (size_t at = limits.size(); limits.size() > 1 && at-- > 0;) {
    Tuple others = limits;
    others.erase(others.begin() + static_cast<ptrdiff_t>(at));
    const arith::Facts facts = analysis::facts_of_elements(schedule_.stages[stage].definition);
    if (within(facts, others).proves(limits[at] >= 0)) limits = std::move(others);
  }
  return limits;
}

void Demand::add_reader(const ir::Definition& reader, const Tuple& limits) {
  const Tuple exprs = reader.expressions(), reads = ir::find_all(exprs, Op::Read);
  const Tuple own = !limits.empty() && tolerates_unwritten(reader) ? limits : Tuple();
  const arith::Facts elements = analysis::facts_of_elements(reader);
  const ir::Reduction* reduction = reader.reduction();
  const arith::Facts points = reduction ? elements.with_domain(reduction->domain) : elements;
  Tuple candidates = own;
  if (reduction != nullptr) {
    for (const auto& [axis, begin, extent] : reduction->domain) {
      add_candidate(axis - begin, elements, candidates);
      add_candidate(begin + extent - 1 - axis, elements, candidates);
    }
  }
  add_comparisons(exprs, elements, candidates);

  const auto candidates_for = [&](const Expr& read) {
    Tuple kept = schedule_.stage_index.contains(read->tensor()) ? candidates : Tuple();
    std::erase_if(kept, [&](const Expr& limit) { return !is_about(limit, read); });
    return kept;
  };
  if (std::ranges::all_of(reads, [&](const Expr& e) { return candidates_for(e).empty(); })) {
    for (const Expr& read : reads) add_read(read, {});
    return;
  }
  const auto add_reads = [&](const Tuple& roots, const arith::Facts& facts) {
    arith::rewrite_guarded(roots, facts, [&](const Expr& e, const arith::Facts& here) {
      if (e->op == Op::Read) add_read(e, proved(candidates_for(e), here));
      return e;
    });
  };
  const arith::Facts outside = within(elements, own);
  if (!reader.is<ir::Reduce>()) return add_reads(exprs, reduction ? arith::Facts() : outside);
  ir::Definition frame = reader;
  frame.reduction()->sources.clear();
  add_reads(frame.expressions(), outside);
  add_reads(reduction->sources, within(points, own).assuming(reduction->where));
}

void Demand::add_read(const Expr& read, const Tuple& limits) {
  const auto producer = schedule_.stage_index.find(read->tensor());
  if (producer == schedule_.stage_index.end()) return;
  const ir::Definition& definition = schedule_.stages[producer->second].definition;
  ir::ExprMap<Expr> renamed;
  for (size_t d = 0; d < read->args.size(); ++d) {
    if (ir::is_axis(read->args[d])) renamed.emplace(read->args[d], definition.axes[d]);
  }
  const Tuple here = ir::substitute(limits, renamed);
  const auto [entry, is_first] = limits_.try_emplace(producer->second, here);
  Tuple& known = entry->second;
  if (is_first || known.empty()) return;
  // Of two triangles, the larger is kept.
  const arith::Facts facts = analysis::facts_of_elements(definition);
  Tuple both = proved(known, within(facts, here));
  for (const Expr& limit : proved(here, within(facts, known))) add_candidate(limit, facts, both);
  known = std::move(both);
}

Tuple limits_of_totals(const ir::Definition& definition) {
  const ir::Epilogue& epilogue = *definition.epilogue();
  const ir::ExprSet totals(epilogue.totals.begin(), epilogue.totals.end());
  const arith::Facts facts = analysis::facts_of_elements(definition);
  Tuple limits;
  add_comparisons(epilogue.values, facts, limits);
  if (limits.empty()) return {};
  // A total stands as a read, since only reads are met under each of their guards.
  const Expr marker = placeholder({}, boolean, "total")();
  ir::ExprMap<Expr> marked;
  for (const Var& total : epilogue.totals) marked.emplace(total, cast(total.dtype(), marker));
  arith::rewrite_guarded(ir::substitute(epilogue.values, marked), facts,
                         [&](const Expr& e, const arith::Facts& here) {
                           if (e.same_as(marker)) limits = proved(limits, here);
                           return e;
                         });
  std::erase_if(limits, [&](const Expr& limit) { return ir::uses_any(limit, totals); });
  return limits;
}

}  // namespace tenter::lowering
