// Writes the sum of a tensor's contributions as definitions that a scheduler can make fast.
#include <algorithm>

#include "autodiff/contribution.h"
#include "ir/arith/simplify.h"
#include "ir/bounds_check.h"
#include "ir/walk.h"

namespace tenter::autodiff {
namespace {

using arith::Facts;
using ir::Op;

constexpr double kMostPadding = 2;  // elements of a padded copy over those of the tensor

/// The reads of which `value` is a multiple.
Tuple factor_reads(const Expr& value) {
  Tuple reads;
  ir::visit({value}, [&](const Expr& e) {
    if (e->op == Op::Read) reads.push_back(e);
    const bool scales = e->op == Op::Mul || e->op == Op::Neg || e->op == Op::Cast ||
                        (e->op == Op::Div && e->args[1]->op == Op::Constant);
    return scales && e.dtype().is_float();
  });
  return reads;
}

/// Whether `value` stays finite when reads give 0 instead, and none of its indices is data.
bool tolerates_zeros(const Expr& value) {
  bool tolerates = !value->contains(Op::Reduce);
  ir::visit({value}, [&](const Expr& e) {
    const bool divides = (e->op == Op::Div || e->op == Op::Mod) && e->args[1]->op != Op::Constant;
    const bool grows = std::ranges::count(kUnbounded, e->op) != 0;
    if (e.dtype().is_float() && (divides || grows)) tolerates = false;
    if (e->op == Op::Read &&
        std::ranges::any_of(e->args, [](auto& i) { return i->reads_memory(); })) {
      tolerates = false;
    }
    return tolerates;
  });
  return tolerates;
}

/// `read` where it is in range, else 0: from a padded copy if that is small, else by a select.
Expr zero_padded(const Expr& read, const Facts& facts) {
  const Tensor& tensor = read->tensor();
  const Expr inside = ir::in_range(read->args, tensor.shape(), facts);
  if (ir::is_true(inside)) return read;
  ir::ExprSet axes;
  for (const Var& variable : ir::free_variables({read})) {
    if (!variable->variable().is_size) axes.insert(variable);
  }
  Shape shape = tensor.shape();
  Tuple offsets(shape.size(), 0), indices = read->args;
  double growth = 1;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (facts.proves(0 <= indices[d] && indices[d] < shape[d])) continue;
    const auto [low, high] = facts.bounds(indices[d], axes);
    if (!low || !high) return select(inside, read, 0);
    shape[d] = arith::simplify(maximum(*high - *low + 1, 0), Facts());
    growth *= estimate_extent(shape[d], tensor.shape()) /
              estimate_extent(tensor.shape()[d], tensor.shape());
    offsets[d] = *low;
    indices[d] = arith::simplify(indices[d] - *low, facts);
  }
  if (growth > kMostPadding) return select(inside, read, 0);
  auto element = [&](std::vector<Expr> at) {
    Facts ranges;
    for (size_t d = 0; d < at.size(); ++d) {
      ranges = ranges.with_loop(Var(at[d]), shape[d]);
      at[d] = arith::simplify(at[d] + offsets[d], Facts());
    }
    return select(ir::in_range(at, tensor.shape(), ranges), tensor(at), 0);
  };
  return compute(shape, element, tensor.name() + ".padded")(indices);
}

/// Drops the guards that fail only where a factor is read out of range, and pads the reads with
/// zeros instead. For finite data the sum is the same, and it is over a whole box.
Gather without_range_guards(const Gather& gather, const Facts& facts) {
  const Guards& guards = gather.points.guards;
  if (guards.empty() || !tolerates_zeros(gather.value)) return gather;
  if (!ir::proves_reads(guards, facts)) return gather;
  Facts nonzero = facts;
  for (const Expr& read : factor_reads(gather.value)) {
    nonzero = nonzero.assuming(ir::in_range(read->args, read->tensor().shape(), facts));
  }
  Gather open = gather;
  if (std::erase_if(open.points.guards, [&](auto& g) { return nonzero.proves(g); }) == 0)
    return gather;
  open.value = ir::rewrite(
      gather.value, [&](const Expr& e) { return e->op == Op::Read ? zero_padded(e, facts) : e; });
  return open;
}

/// `value` in the type in which it is summed. Rounding it to 16 bits first would gain nothing.
Expr summand(const Expr& value, DType dtype) {
  const bool was_wide = value->op == Op::Cast && value->args[0].dtype() == dtype;
  return was_wide ? value->args[0] : cast(dtype, value);
}

/// Builds one gradient: the gathers in one map or reduction, then each scatter on top of that.
class Total {
 public:
  Total(const Tensor& like, DType dtype, const std::string& name)
      : layout_{ir::Operation::Kind::Compute, name, like.shape(), {dtype}},
        wide_(dtype.bits() < 32 ? f32 : dtype) {
    // A map lends the default names to a tensor that has no axes.
    const Tensor named = like->axes.size() == like.shape().size()
                             ? like
                             : compute(like.shape(), [](const Tuple&) { return 0; });
    for (const auto& [axis, begin, extent] : points_of(*named.operator->()).domain) {
      layout_.axes.push_back(ir::make_axis(axis.name(), begin, extent));
    }
    facts_ = Facts().with_domain(points_of(layout_).domain);
  }

  Tensor of(const std::vector<Contribution>& contributions) {
    std::optional<Expr> total;
    std::vector<const Contribution*> scattered;
    for (const Contribution& contribution : contributions) {
      if (const std::optional<Gather> gather = as_gather(contribution, layout_.axes)) {
        const Expr term = sum_of(*gather, contributions.size() == 1);
        total = total ? *total + term : term;
      } else {
        scattered.push_back(&contribution);
      }
    }
    for (const Contribution* contribution : scattered) {
      const bool is_last = contribution == scattered.back() && wide_ == layout_.dtypes[0];
      const Tensor result = scatter_of(*contribution, total, is_last ? layout_.name : next_name());
      if (is_last) return result;
      total = at_axes(result, layout_);
    }
    return define_like(layout_, layout_.name, {cast(layout_.dtypes[0], total.value_or(0))})[0];
  }

 private:
  std::string next_name() { return layout_.name + ".part" + std::to_string(parts_++); }

  Expr sum_of(const Gather& solved, bool is_alone) {
    const std::vector<ir::Domain>& domain = solved.points.domain;
    if (domain.empty()) {
      return select(conjunction(solved.points.guards), summand(solved.value, wide_), 0);
    }
    const auto [points, value] = without_range_guards(solved, facts_.with_domain(domain));
    const Expr sum = ir::make_reduce({ir::builtin_combiner(Op::Add, wide_),
                                      domain,
                                      {summand(value, wide_)},
                                      conjunction(points.guards)})[0];
    if (is_alone && wide_ == layout_.dtypes[0]) return sum;
    return at_axes(define_like(layout_, next_name(), {sum})[0], layout_);
  }

  Tensor scatter_of(const Contribution& contribution, const std::optional<Expr>& init,
                    const std::string& name) const {
    // The indices travel as more sources, so that they get the new axes too.
    ir::Reduction points{ir::builtin_combiner(Op::Add, wide_), contribution.points.domain,
                         contribution.indices, conjunction(contribution.points.guards)};
    points.sources.push_back(summand(contribution.value, wide_));
    points = with_new_axes(points);
    const Tensor start = define_like(layout_, name, {init.value_or(cast(wide_, 0))})[0];
    ir::Operation operation{
        ir::Operation::Kind::Scatter, name, layout_.shape, {wide_}, {}, start->axes};
    operation.destination.assign(points.sources.begin(), points.sources.end() - 1);
    points.sources = {points.sources.back()};
    if (init) points.init = start->values;
    operation.scatter = std::move(points);
    return ir::make_tensors(std::move(operation))[0];
  }

  ir::Operation layout_;  // the name, shape, type and axes of the result
  DType wide_;
  Facts facts_;
  int parts_ = 0;
};

}  // namespace

Tensor add_up(const Tensor& like, DType dtype, const std::string& name,
              const std::vector<Contribution>& contributions) {
  return Total(like, dtype, name).of(transpose_resampling(contributions, name));
}

}  // namespace tenter::autodiff
