// Finds each index's slope along each axis, and from those an access's strides and footprint.
#include "analysis/access.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <ranges>

#include "analysis/estimate.h"
#include "ir/walk.h"

namespace tenter::analysis {
namespace {

using ir::Op;

// A quotient by a power of two up to this repeats within every vector, so its steps are constants.
constexpr double kLongestPattern = 16;

Index scaled(Index index, double factor) {
  for (double& slope : index.slopes) slope *= factor;
  index.low = index.high = index.low * factor;
  return index;
}

Index added(Index a, const Index& b) {
  for (size_t axis = 0; axis < a.slopes.size(); ++axis) a.slopes[axis] += b.slopes[axis];
  a.low = a.high = a.low + b.low;
  a.uses |= b.uses;
  a.uneven |= b.uneven;
  a.gathered |= b.gathered;
  a.unbounded |= b.unbounded;
  a.is_from_data = a.is_from_data || b.is_from_data;
  return a;
}

// The same slopes, taken in steps that have no pattern.
Index irregular(Index index) {
  index.uneven = index.gathered = index.unbounded = index.uses;
  return index;
}

Index divided(Index index, double divisor, Op op) {
  const bool has_pattern =
      divisor <= kLongestPattern && std::has_single_bit(static_cast<uint64_t>(divisor));
  for (size_t axis = 0; axis < index.slopes.size(); ++axis) {
    if (std::fmod(index.slopes[axis], divisor) == 0) {
      if (op == Op::Mod) index.slopes[axis] = 0;
      continue;
    }
    index.uneven |= only(axis);
    if (!has_pattern) index.gathered |= only(axis);
    if (op == Op::Mod) index.unbounded |= only(axis);
  }
  return op == Op::Div ? scaled(index, 1 / divisor) : index;
}

bool moves_alike(const Index& a, const Index& b) {
  return a.slopes == b.slopes && a.uses == b.uses && a.uneven == b.uneven;
}

}  // namespace

double Index::span(std::span<const double> extents) const {
  double values = high - low + 1;
  for (size_t axis = 0; axis < slopes.size(); ++axis)
    values += std::abs(slopes[axis]) * (extents[axis] - 1);
  return values;
}

void Access::measure() {
  element_bytes = tensor.dtype().bytes();
  strides.assign(strides.size(), 0);
  spreads.clear();
  uses = uneven = gathered = 0;
  double pitch = 1;
  // A guarded read, such as of one part of a concatenation, is made along only a part of its axis.
  std::vector<double> most(strides.size(), INFINITY);
  for (const size_t d : order | std::views::reverse) {
    const Index& index = indices[d];
    const auto extent = static_cast<double>(estimate(tensor.shape()[d]));
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      strides[axis] += pitch * index.slopes[axis];
      if (index.slopes[axis] == 1 && !has(index.unbounded | index.uneven, axis))
        most[axis] = extent;
    }
    if (index.high > index.low) spreads.push_back({pitch, {}, index.high - index.low + 1});
    uses |= index.uses;
    uneven |= index.uneven;
    gathered |= index.gathered;
    pitch *= extent;
  }
  tensor_bytes = pitch * element_bytes;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] != 0) spreads.push_back({std::abs(strides[axis]), axis, most[axis]});
  }
  std::ranges::sort(spreads, {}, [](const Spread& s) { return std::pair(s.stride, s.axis); });
}

Footprint Access::footprint(std::span<const double> extents) const {
  // Spreads that overlap make one longer row of `unit`s; a gap starts a new level of rows.
  Footprint covered;
  double unit = 1, length = 1;
  const auto close_level = [&] {
    if (covered.run_bytes == 0) {
      covered.run_bytes = length * element_bytes;
    } else {
      covered.runs *= length;
    }
  };
  for (const Spread& spread : spreads) {
    const double values = spread.axis ? std::min(extents[*spread.axis], spread.most) : spread.most;
    if (values <= 1) continue;
    if (spread.stride <= unit * length) {
      length += spread.stride / unit * (values - 1);
      continue;
    }
    close_level();
    if (covered.pitch_bytes == 0) covered.pitch_bytes = spread.stride * element_bytes;
    unit = spread.stride;
    length = values;
  }
  close_level();
  covered.run_bytes = std::min(covered.run_bytes, std::max(tensor_bytes, element_bytes));
  covered.runs = std::clamp(tensor_bytes / covered.run_bytes, 1.0, covered.runs);
  return covered;
}

AccessFinder::AccessFinder(Tuple axes, std::vector<double> extents, const Layouts* layouts)
    : axes_(std::move(axes)), extents_(std::move(extents)), layouts_(layouts) {
  for (size_t axis = 0; axis < axes_.size(); ++axis) uses_.emplace(axes_[axis], only(axis));
}

AxisSet AccessFinder::uses(const Expr& e) {
  if (const auto known = uses_.find(e); known != uses_.end()) return known->second;
  AxisSet used = 0;
  for (const Expr& arg : e->args) used |= uses(arg);
  return uses_[e] = used;
}

Index AccessFinder::index(const Expr& e) {
  if (const auto known = indices_.find(e); known != indices_.end()) return known->second;
  Index result{std::vector<double>(axes_.size())};
  if (e->op == Op::Constant) {
    const ir::Constant& number = e->constant();
    result.low = e.dtype().is_float() ? number.real : static_cast<double>(number.bits);
    result.high = result.low = std::isfinite(result.low) ? result.low : 0;
  } else if (e->op == Op::Variable && uses(e) != 0) {
    result.uses = uses(e);
    result.slopes[std::countr_zero(result.uses)] = 1;
  } else if (e->op == Op::Variable) {
    result.low = result.high = static_cast<double>(estimate(e));
  } else {
    result = index_of_operation(e);
  }
  return indices_[e] = result;
}

Index AccessFinder::index_of_operation(const Expr& e) {
  const auto arg = [&](size_t place) { return index(e->args[place]); };
  const auto is_fixed = [&](size_t place) { return uses(e->args[place]) == 0; };
  switch (e->op) {
    case Op::Add: return added(arg(0), arg(1));
    case Op::Sub: return added(arg(0), scaled(arg(1), -1));
    case Op::Neg: return scaled(arg(0), -1);
    case Op::Mul:
      if (is_fixed(0) && !e->args[0]->reads_memory()) return scaled(arg(1), arg(0).low);
      if (is_fixed(1) && !e->args[1]->reads_memory()) return scaled(arg(0), arg(1).low);
      break;
    case Op::Div:
    case Op::Mod:
      if (!is_fixed(1) || arg(1).low < 1) break;
      if (e.dtype().is_float()) return scaled(arg(0), 1 / arg(1).low);
      return e->args[1].as_int() ? divided(arg(0), arg(1).low, e->op)
                                 : irregular(divided(arg(0), arg(1).low, e->op));
    case Op::Min:
    case Op::Max:  // a clamp, which only the edges feel
      if (is_fixed(0) || is_fixed(1)) return arg(is_fixed(1) ? 0 : 1);
      return irregular(arg(0));
    case Op::Cast: return e->args[0].dtype().is_float() ? irregular(arg(0)) : arg(0);
    case Op::Floor:
    case Op::Ceil:
    case Op::Round:
    case Op::Abs: return irregular(arg(0));
    default: break;
  }
  return irregular({.slopes = std::vector<double>(axes_.size()),
                    .uses = uses(e),
                    .is_from_data = e->reads_memory()});
}

Access AccessFinder::access(const Expr& read) {
  Access result{read->tensor(),
                {},
                std::vector<size_t>(read->args.size()),
                1,
                std::vector<double>(axes_.size())};
  std::iota(result.order.begin(), result.order.end(), 0);
  if (layouts_ != nullptr && layouts_->contains(result.tensor))
    result.order = layouts_->at(result.tensor);
  for (size_t d = 0; d < read->args.size(); ++d) {
    Index& at = result.indices.emplace_back(index(read->args[d]));
    // Where nothing is known of its steps, take it to cross its dimension evenly.
    const auto extent = static_cast<double>(estimate(read->tensor().shape()[d]));
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      if (has(at.gathered, axis) && at.slopes[axis] == 0) at.slopes[axis] = extent / extents_[axis];
    }
  }
  result.measure();
  return result;
}

std::vector<Access> AccessFinder::accesses(const Tuple& exprs) {
  std::vector<Access> found;
  std::unordered_map<Tensor, std::vector<size_t>> of_tensor;
  for (const Expr& read : ir::find_all(exprs, Op::Read)) {
    Access next = access(read);
    std::vector<size_t>& others = of_tensor[next.tensor];
    const auto alike = std::ranges::find_if(others, [&](size_t other) {
      return std::ranges::equal(found[other].indices, next.indices, moves_alike);
    });
    if (alike == others.end()) {
      others.push_back(found.size());
      found.push_back(std::move(next));
      continue;
    }
    Access& stencil = found[*alike];
    ++stencil.count;
    for (size_t d = 0; d < next.indices.size(); ++d) {
      stencil.indices[d].low = std::min(stencil.indices[d].low, next.indices[d].low);
      stencil.indices[d].high = std::max(stencil.indices[d].high, next.indices[d].high);
    }
  }
  for (Access& each : found) each.measure();
  return found;
}

}  // namespace tenter::analysis
