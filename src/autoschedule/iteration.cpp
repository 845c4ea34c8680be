#include "autoschedule/iteration.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "analysis/contraction.h"
#include "analysis/estimate.h"
#include "analysis/reads.h"
#include "autoschedule/constants.h"
#include "autoschedule/numbers.h"
#include "ir/arith/linear.h"
#include "ir/arith/simplify.h"
#include "ir/dtypes.h"
#include "ir/operation.h"
#include "ir/walk.h"
#include "schedule/inline_stages.h"
#include "schedule/relations.h"

namespace tenter::autoschedule {
namespace {

using analysis::AccessFinder;
using ir::Definition;
using ir::Op;

// Half-precision arithmetic is done in f32.
double bytes_in_register(DType dtype) { return std::max(dtype.bytes(), dtype.is_float() ? 4 : 1); }

// Tests and clamps of indices vanish from interior tiles, and their sums fold into addresses.
bool is_free(const Expr& e) {
  if (e->op == Op::Select) return e->args[0]->is_pure();
  const bool is_on_indices = e->is_pure() && !e->args.empty() && !e->args[0].dtype().is_float();
  return is_on_indices && e->op != Op::Div && e->op != Op::Mod && !e.dtype().is_float();
}

// Counts operations by the axes that they use.
class WorkCounter {
 public:
  WorkCounter(AccessFinder& finder, double lane_bytes) : finder_(finder), lane_bytes_(lane_bytes) {}

  // The reads in `apart`, with their indices, are not counted.
  Code count(const Tuple& exprs, const Tuple& apart = {}) {
    std::map<std::pair<AxisSet, bool>, double> operations;
    ir::ExprMap<double> chains;
    ir::ExprSet counted;
    const ir::ExprSet skipped(apart.begin(), apart.end());
    ir::visit(exprs,
              [&](const Expr& e) { return !skipped.contains(e) && counted.insert(e).second; });
    Code code;
    for (const Expr& e : ir::post_order(exprs)) {
      if (!counted.contains(e)) continue;
      const bool is_index = e.dtype() == i64 && e->is_pure();
      const double cost = is_free(e) ? 0 : analysis::operations_of(e);
      double chain = 0;
      for (const Expr& arg : e->args) chain = std::max(chain, chains[arg]);
      code.chain = std::max(code.chain, chains[e] = chain + (is_index ? 0 : cost));
      if (cost == 0) continue;
      const double width = e.dtype() == i64 ? 1 : bytes_in_register(e.dtype()) / lane_bytes_;
      operations[{finder_.uses(e), is_index}] += cost * std::max(width, 1.0);
    }
    for (const auto& [kind, count] : operations)
      code.work.push_back({kind.first, kind.second, count});
    if (apart.empty()) code.reads = finder_.accesses(exprs);
    return code;
  }

 private:
  AccessFinder& finder_;
  double lane_bytes_;
};

AxisSet axes_computed_with(const Tuple& exprs, AccessFinder& finder) {
  AxisSet used = 0;
  ir::visit(exprs, [&](const Expr& e) {
    if (e->op == Op::Variable) used |= finder.uses(e);
    return e->op != Op::Read;
  });
  return used;
}

// The axes of each test or clamp of indices.
std::vector<AxisSet> index_tests(const Tuple& exprs, AccessFinder& finder) {
  std::vector<AxisSet> tests;
  for (const Expr& e : ir::post_order(exprs)) {
    const bool is_test = e->op == Op::Lt || e->op == Op::Le || e->op == Op::Min || e->op == Op::Max;
    if (is_test && e->is_pure()) tests.push_back(finder.uses(e));
  }
  return tests;
}

// A test of indices makes edge tiles along the longest of its spatial axes. The others, such as the
// phases of a stride, only shift those edges.
AxisSet longest_spatial(AxisSet among, const std::vector<Extent>& axes) {
  AxisSet longest = 0;
  double most = 0;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (!has(among, axis) || axes[axis].is_reduce || axes[axis].count <= most) continue;
    longest = only(axis);
    most = axes[axis].count;
  }
  return longest;
}

bool may_be_held(const Operand& operand) {
  return ir::depends_on_constants_alone(operand.access.tensor) &&
         operand.growth() <= kMostGrowthOfAHeldCopy;
}

std::optional<DType> widening_of(const Expr& read, const Tuple& term) {
  for (const Expr& e : ir::find_all(term, Op::Cast)) {
    if (e->args[0].same_as(read) && ir::holds_every(e.dtype(), read.dtype())) return e.dtype();
  }
  return std::nullopt;
}

Tuple joined(std::initializer_list<Tuple> lists) {
  Tuple all;
  for (const Tuple& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

}  // namespace

bool unpacks_bytes(const Expr& value) {
  return std::ranges::any_of(ir::find_all({value}, Op::Read), [&](const Expr& read) {
    return read.dtype().bits() == 8 && read.dtype() != boolean &&
           (value.dtype().bits() > 8 || read->contains(Op::Div) || read->contains(Op::Mod));
  });
}

Iteration::Iteration(const scheduling::State& schedule, size_t stage, const Region& region,
                     const Layouts* layouts)
    : definition_(&schedule.stages[stage].definition), layouts_(layouts) {
  const scheduling::StageState& state = schedule.stages[stage];
  const Definition expanded = scheduling::with_inlined(schedule, *definition_);
  has_inner_reduction_ = analysis::has_inner_reduction(expanded);
  const size_t spatial = expanded.is<ir::Scatter>() ? 0 : expanded.axes.size();
  for (size_t d = 0; d < spatial; ++d) {
    add_axis(expanded.axes[d], expanded.shape[d], false);
    if (!region || (*region)[d] >= axes_[d].count) continue;
    const auto tile = static_cast<int64_t>((*region)[d]);
    axes_[d] = {minimum(expanded.shape[d], tile), (*region)[d], true, false, false};
  }
  const auto* scatter = std::get_if<ir::Scatter>(&expanded.kind);
  const Tuple element = scatter != nullptr ? scatter->destination : variables_;
  for (const Tensor& result : state.results)
    results_.push_back(ir::make(Op::Read, result.dtype(), element, result));
  element_ = expanded.values();
  if (!expanded.reduction()) {
    substitute({});
    return;
  }

  const ir::Reduction& reduction = *expanded.reduction();
  const Tuple extents = scheduling::boxed_extents(expanded);
  ir::ExprMap<Expr> from_zero;
  for (size_t r = 0; r < extents.size(); ++r) {
    const ir::Domain& domain = reduction.domain[r];
    add_axis(domain.axis, extents[r], state.axes[state.roots[spatial + r]].is_reduce());
    // An extent that uses an earlier axis also uses what that one starts from.
    const Expr extent = ir::substitute(extents[r], from_zero);
    for (size_t earlier = 0; earlier + 1 < axes_.size(); ++earlier)
      axes_.back().after |= ir::uses(extent, variables_[earlier]) ? only(earlier) : 0;
    from_zero.emplace(domain.axis, ir::substitute(domain.begin, from_zero) + domain.axis);
  }
  if (expanded.is<ir::Scatter>()) {
    element_ = joined({reduction.combiner(results_, reduction.sources), {reduction.where}});
  } else {
    term_ = joined({definition_->reduction()->sources, {definition_->reduction()->where}});
    factors_ = operands_ = ir::find_all(term_, Op::Read);
    expansions_ = scheduling::with_inlined(schedule, operands_);
    element_ =
        joined({reduction.init, expanded.epilogue() ? expanded.epilogue()->values : Tuple()});
    for (const ir::Domain& domain : reduction.domain) element_.push_back(domain.extent);
  }
  substitute(from_zero);
}

std::optional<Iteration> Iteration::over_sources() const {
  Iteration other = *this;
  other.operands_ = other.expansions_ = other.factors_ = {};
  ir::ExprMap<Expr> formulas;
  std::unordered_set<Tensor> sources;
  for (size_t o = 0; o < operands_.size(); ++o) {
    const Tuple reads = ir::find_all({expansions_[o]}, Op::Read);
    const bool unpacks = unpacks_bytes(expansions_[o]);
    if (unpacks) formulas.emplace(operands_[o], expansions_[o]);
    // A copy takes the place of every read of its tensor.
    for (const Expr& read : reads) {
      if (!sources.insert(read->tensor()).second) return std::nullopt;
    }
    for (const Expr& operand : unpacks ? reads : Tuple{operands_[o]}) {
      other.operands_.push_back(operand);
      other.expansions_.push_back(unpacks ? operand : expansions_[o]);
      other.factors_.push_back(unpacks ? expansions_[o] : operand);
    }
  }
  if (std::ranges::equal(other.operands_, operands_, ir::ByIdentity())) return std::nullopt;
  other.term_ =
      ir::rewrite(term_, [&](const Expr& e) { return formulas.contains(e) ? formulas.at(e) : e; });
  return other;
}

void Iteration::add_axis(const Axis& variable, const Expr& extent, bool is_reduce) {
  Extent axis{extent, estimated_count(extent), extent.as_int().has_value(), is_reduce};
  const bool keeps_order = is_reduce && !definition_->laws().is_trusted;
  for (size_t earlier = 0; earlier < axes_.size(); ++earlier) {
    if (ir::uses(extent, variables_[earlier]) || (keeps_order && axes_[earlier].is_reduce))
      axis.after |= only(earlier);
  }
  // A bound from data is often as long as the dimension that its axis runs along.
  axis.is_from_data = extent->reads_memory();
  if (axis.is_from_data) {
    for (const Expr& read : analysis::reads_in(*definition_)) {
      for (size_t d = 0; d < read->args.size(); ++d) {
        if (read->args[d].same_as(variable) && variable->variable().range[0].as_int())
          axis.count = estimated_count(read->tensor().shape()[d]);
      }
    }
  }
  axes_.push_back(axis);
  variables_.push_back(variable);
}

void Iteration::substitute(const ir::ExprMap<Expr>& values) {
  const auto is_unchanged = [](const auto& entry) { return entry.first.same_as(entry.second); };
  const auto divides = [](const Expr& e) { return e->contains(Op::Div) || e->contains(Op::Mod); };
  const Tuple reads = ir::find_all(joined({expansions_, element_}), Op::Read);
  if (std::ranges::all_of(values, is_unchanged) && std::ranges::none_of(reads, divides)) return;
  arith::Facts facts;
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    if (!axes_[axis].is_constant) continue;
    facts = facts.with_loop(Var(variables_[axis]), static_cast<int64_t>(axes_[axis].count));
  }
  // The indices of a read are simplified, but never the read itself.
  for (Tuple* exprs : {&term_, &operands_, &factors_, &expansions_, &element_, &results_})
    *exprs = arith::simplify(ir::substitute(*exprs, values), facts);
}

void Iteration::reshape(const Reshape& step) {
  reshapes_.push_back(step);
  const Expr old = variables_[step.axis];
  const Var outer("outer"), inner("inner");
  variables_[step.axis] = outer;
  Extent& axis = axes_[step.axis];
  if (step.kind == Reshape::Kind::Skew) {
    axis.count += axes_[step.other].count - 1;
    axis.length += axes_[step.other].length - 1;
    return substitute({{old, outer - variables_[step.other]}});
  }
  Extent part = axis;
  part.count = static_cast<double>(step.factor);
  part.length = ir::constant(i64, step.factor);
  part.is_constant = part.is_phase = true;
  axis.length = ir::ceil_div(axis.length, part.length);
  axis.count = std::ceil(axis.count / part.count);
  const auto place = static_cast<ptrdiff_t>(step.axis) + 1;
  axes_.insert(axes_.begin() + place, part);
  variables_.insert(variables_.begin() + place, inner);
  substitute({{old, outer * step.factor + inner}});
}

int64_t Iteration::period(size_t axis) const {
  const Tuple all = joined({term_, expansions_, element_, results_});
  int64_t least = 0;
  for (const Expr& e : joined({ir::find_all(all, Op::Div), ir::find_all(all, Op::Mod)})) {
    const int64_t divisor = e->args[1].as_int().value_or(0);
    if (e.dtype() != i64 || divisor < 2) continue;
    const int64_t step = arith::coefficient_of(arith::linear(e->args[0]), variables_[axis]);
    const int64_t steps = divisor / std::gcd(step % divisor, divisor);
    if (steps > 1 && (least == 0 || steps < least)) least = steps;
  }
  return least;
}

Space Iteration::space() const {
  Space space{reshapes_, axes_};
  for (size_t axis = 0; axis < axes_.size(); ++axis) space.axes[axis].period = period(axis);
  space.is_scatter = definition_->is<ir::Scatter>();
  space.may_reorder = definition_->laws().is_trusted;
  space.has_epilogue = definition_->epilogue() != nullptr;
  const Tuple all = joined({term_, expansions_, element_});
  space.may_vectorize = !has_inner_reduction_;

  const ir::Reduction* reduction = definition_->reduction();
  const Tuple& computed = reduction ? reduction->sources : definition_->values();
  space.lane_bytes = bytes_in_register(i64);
  for (const Expr& value : computed)
    space.lane_bytes = std::min(space.lane_bytes, bytes_in_register(value.dtype()));

  AccessFinder finder(variables_, space.counts(), layouts_);
  space.element = WorkCounter(finder, space.lane_bytes).count(element_);
  for (const Expr& result : results_) space.results.push_back(finder.access(result));
  space.computed_with = axes_computed_with(all, finder);
  for (const AxisSet test : index_tests(all, finder)) space.computed_with |= test;
  for (const AxisSet test :
       index_tests(term_.empty() ? element_ : joined({term_, expansions_}), finder))
    space.tested |= longest_spatial(test, axes_);
  if (!reduction) {
    Shape lengths;
    for (const Extent& axis : axes_) lengths.push_back(axis.length);
    for (const Expr& axis : analysis::case_axes(element_, variables_, lengths))
      space.cases |= finder.uses(axis);
  }
  if (!reduction || space.is_scatter) return space;

  add_operands(space, finder);
  add_terms(space, finder);
  return space;
}

void Iteration::add_operands(Space& space, AccessFinder& finder) const {
  WorkCounter counter(finder, space.lane_bytes);
  const Tuple reads = ir::find_all(definition_->expressions(), Op::Read);
  const Tuple once = ir::find_all(element_, Op::Read);
  for (size_t o = 0; o < operands_.size(); ++o) {
    const auto is_alike = [&](const Expr& read) {
      return read->tensor() == operands_[o]->tensor();
    };
    space.operands.push_back(
        {finder.access(operands_[o]), counter.count({expansions_[o]}),
         std::ranges::count_if(reads, is_alike) > 1 || std::ranges::any_of(once, is_alike)});
    space.operands.back().is_constant =
        HeldCopies::are_free() && may_be_held(space.operands.back());
    space.operands.back().cast_to = widening_of(operands_[o], term_);
  }
  const auto product = analysis::find_contraction(*definition_);
  if (product && operands_.size() == 2 && !factors_[0].same_as(factors_[1]) &&
      space.may_vectorize && ir::holds_every(product->accumulator, product->operands[0].dtype()) &&
      analysis::has_terms_by_blocks(*definition_, target::kMatrixTile)) {
    space.product = {product->accumulator, product->is_rectangular};
    for (const size_t o : {0, 1}) {
      space.product->types[o] = factors_[o].dtype();
      for (const Work& work : counter.count({factors_[o]}).work)
        space.product->unpacking[o] += work.is_index ? 0 : work.operations;
    }
  }
}

void Iteration::add_terms(Space& space, AccessFinder& finder) const {
  const ir::Reduction* reduction = definition_->reduction();
  const Tuple& computed = reduction->sources;
  WorkCounter counter(finder, space.lane_bytes);
  space.unpacks = std::ranges::any_of(joined({factors_, expansions_}), unpacks_bytes);
  space.term = counter.count(term_, operands_).work;
  const Code combiner = counter.count(reduction->combiner.result, operands_);
  const AxisSet every_axis = ~AxisSet{0};
  for (const Work& work : combiner.work) space.term.push_back({every_axis, false, work.operations});
  space.combiner_chain = combiner.chain;
  for (size_t c = 0; c < computed.size(); ++c) {
    // An argmax keeps its positions in 32 bits.
    const double bytes = computed[c]->is_pure() ? 4 : bytes_in_register(computed[c].dtype());
    space.accumulator_size += std::max(bytes / space.lane_bytes, 1.0);
    // A product that is added becomes one FMA, so its multiplication is taken off again.
    const Expr& source = term_[c]->op == Op::Select ? term_[c]->args[1] : term_[c];
    if (source->op == Op::Mul && source.dtype().is_float() &&
        reduction->combiner.result[c]->op == Op::Add) {
      space.term.push_back({finder.uses(source), false, -std::max(bytes / space.lane_bytes, 1.0)});
    }
  }
}

}  // namespace tenter::autoschedule
