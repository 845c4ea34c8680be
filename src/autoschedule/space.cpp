// Normalising: the splits, fuses and skews that show a stage's reuse, each as a space to be priced.
#include "autoschedule/space.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "analysis/reads.h"
#include "autoschedule/iteration.h"
#include "ir/limits.h"

namespace tenter::autoschedule {
namespace {

using Kind = Reshape::Kind;

// A period up to this long, such as a stride's, is worth a split wherever a tile starts.
constexpr int64_t kMostPhases = 4;
// A reshape adds two axes at most, and a space must stay within an AxisSet.
constexpr size_t kMostAxesToReshape = analysis::kMostAxes / 4;

// `set`, as it reads once `axis` has left the list of axes.
AxisSet without(AxisSet set, size_t axis) {
  const AxisSet below = only(axis) - 1;
  return (set & below) | (set >> 1 & ~below);
}

// Splits each axis by its period, so that its residues are the same throughout a tile.
std::optional<Iteration> split_by_periods(Iteration iteration) {
  const size_t before = iteration.axes().size();
  for (size_t axis = before; axis-- > 0;) {
    const int64_t period = iteration.period(axis);
    const Extent& extent = iteration.axes()[axis];
    if (period != 0 && static_cast<double>(period) < extent.count &&
        (extent.is_whole || period <= kMostPhases ||
         std::fmod(extent.count, static_cast<double>(period)) == 0)) {
      iteration.reshape({Kind::Split, axis, 0, period});
    }
  }
  if (iteration.axes().size() == before) return std::nullopt;
  return iteration;
}

// Whether every access uses both axes or neither, and if `runs_on`, takes as long a step along
// `outer` as along the whole of `inner`.
bool may_fuse(const Space& space, size_t outer, size_t inner, bool runs_on) {
  const Extent &a = space.axes[outer], &b = space.axes[inner];
  const AxisSet both = only(outer) | only(inner);
  bool may = a.is_reduce == b.is_reduce && a.count > 1 && b.count > 1 && b.is_whole &&
             !a.is_ragged && !b.is_ragged && !a.is_from_data && !b.is_from_data &&
             (space.computed_with & both) == 0;
  space.for_each_access([&](const Access& access) {
    may = may && has(access.uses, outer) == has(access.uses, inner) && (access.uneven & both) == 0;
  });
  // An operand that is inlined lies nowhere, so its own strides do not count.
  const auto check = [&](const Access& access) {
    may = may && access.strides[outer] == access.strides[inner] * b.count;
  };
  if (!runs_on) return may;
  // A tile's last rows may be missing, and the test for that would divide in every lane.
  may = may && a.is_whole;
  // So would a padded tile, whose last lanes carry from a phase into the axis that it came from.
  may = may && (!a.is_phase || space.operands.empty());
  space.for_each_read(check);
  std::ranges::for_each(space.results, check);
  return may;
}

// The fused axis takes the inner one's strides, as if the two were contiguous.
void fuse(Space& space, size_t outer, size_t inner) {
  space.reshapes.push_back({Kind::Fuse, inner, outer});
  space.axes[inner].length *= space.axes[outer].length;
  space.axes[inner].count *= space.axes[outer].count;
  space.axes[inner].is_constant = space.axes[inner].is_constant && space.axes[outer].is_constant;
  space.axes[inner].is_whole = space.axes[outer].is_whole;
  const auto place = static_cast<ptrdiff_t>(outer);
  space.axes.erase(space.axes.begin() + place);
  const auto merge = [&](AxisSet& set) {
    set = without(has(set, outer) ? set | only(inner) : set, outer);
  };
  space.for_each_access([&](Access& access) {
    for (analysis::Index& index : access.indices) {
      index.slopes.erase(index.slopes.begin() + place);
      for (AxisSet* set : {&index.uses, &index.uneven, &index.gathered, &index.unbounded})
        merge(*set);
      // The digits of a loop over a fused axis make no box.
      index.unbounded |= index.uses & without(only(inner), outer);
    }
    access.strides.pop_back();
    access.measure();
  });
  for (Work& work : space.term) merge(work.uses);
  for (Work& work : space.element.work) merge(work.uses);
  for (Operand& operand : space.operands) {
    for (Work& work : operand.code.work) merge(work.uses);
  }
  merge(space.computed_with);
  merge(space.tested);
  merge(space.cases);
}

std::optional<Space> with_contiguous_axes_fused(Space space) {
  const size_t before = space.axes.size();
  for (size_t inner = before; inner-- > 0;) {
    for (size_t outer = 0; outer < space.axes.size(); ++outer) {
      if (outer == inner || !may_fuse(space, outer, inner, true)) continue;
      fuse(space, outer, inner);
      inner = space.axes.size();
      break;
    }
  }
  if (space.axes.size() == before) return std::nullopt;
  return space;
}

// Rows of a tile may cross from one row of an image to the next, so that narrow images fill them.
void add_ragged_spaces(const Space& plain, std::vector<Space>& spaces) {
  constexpr double kNarrow = 32;
  for (size_t inner = 1; inner < plain.axes.size() && !plain.operands.empty(); ++inner) {
    const Extent& extent = plain.axes[inner];
    if (extent.is_reduce || extent.count > kNarrow || !may_fuse(plain, inner - 1, inner, false) ||
        may_fuse(plain, inner - 1, inner, true)) {
      continue;
    }
    Space& space = spaces.emplace_back(plain);
    fuse(space, inner - 1, inner);
    space.axes[inner - 1].is_ragged = true;
  }
}

// Where one operand slides over another, a later position with a smaller shift meets the same
// element. Skewing the shift by a few positions makes a tile of them an outer product.
void add_skewed_spaces(const Iteration& iteration, const Space& space, std::vector<Space>& spaces) {
  if (space.operands.size() != 2) return;
  for (const size_t which : {0, 1}) {
    const Access &moving = space.operands[which].access, &fixed = space.operands[1 - which].access;
    for (size_t d = 0; d + 1 < moving.indices.size(); ++d) {
      std::optional<size_t> shift, position;
      const analysis::Index& index = moving.indices[d];
      for (size_t axis = 0; axis < space.axes.size(); ++axis) {
        if (index.slopes[axis] > 0 && !space.axes[axis].is_reduce && space.axes[axis].count > 1)
          (has(fixed.uses, axis) ? position : shift) = axis;
      }
      if (!shift || !position || index.uneven != 0) continue;
      const double phases = index.slopes[*shift] / index.slopes[*position];
      if (phases != std::floor(phases) || phases > kMostPhases) continue;
      for (const int64_t rows : {2, 3, 4}) {
        Iteration skewed = iteration;
        skewed.reshape({Kind::Split, *position, 0, static_cast<int64_t>(phases)});
        skewed.reshape({Kind::Split, *position, 0, rows});
        skewed.reshape({Kind::Skew, *shift + (*shift > *position ? 2 : 0), *position + 1});
        spaces.push_back(skewed.space());
      }
      return;
    }
  }
}

template <class MaybeConstSpace, class Each>
void visit_accesses(MaybeConstSpace& space, const Each& each) {
  for (auto& operand : space.operands) {
    each(operand.access);
    std::ranges::for_each(operand.code.reads, each);
  }
  std::ranges::for_each(space.element.reads, each);
  std::ranges::for_each(space.results, each);
}

bool may_reshape(const Space& space) {
  return space.axes.size() <= kMostAxesToReshape && !space.is_scatter && space.may_vectorize &&
         space.may_reorder &&
         std::ranges::all_of(space.axes, [](const Extent& axis) { return axis.after == 0; });
}

}  // namespace

bool Space::has_reshape(Kind kind) const {
  return std::ranges::count(reshapes, kind, &Reshape::kind) > 0;
}

std::vector<double> Space::counts() const {
  std::vector<double> all;
  for (const Extent& axis : axes) all.push_back(axis.count);
  return all;
}

std::vector<size_t> Space::term_axes() const {
  std::vector<size_t> found;
  for (size_t axis = 0; axis < axes.size() && !is_scatter; ++axis) {
    if (axes[axis].is_reduce) found.push_back(axis);
  }
  return found;
}

void Space::for_each_access(const std::function<void(Access&)>& each) {
  visit_accesses(*this, each);
}

void Space::for_each_access(const std::function<void(const Access&)>& each) const {
  visit_accesses(*this, each);
}

Space plain_space(const scheduling::State& schedule, size_t stage, const Region& region,
                  const Layouts& layouts) {
  return Iteration(schedule, stage, region, &layouts).space();
}

std::vector<Space> normalised_spaces(const scheduling::State& schedule, size_t stage,
                                     const Region& region, const Layouts& layouts) {
  const Iteration plain(schedule, stage, region, &layouts);
  std::vector<Space> spaces;
  const auto add = [&](const Iteration& iteration, const Space& space) {
    const std::optional<Space> fused = with_contiguous_axes_fused(space);
    if (fused) spaces.push_back(*fused);
    // A symbolic size may turn out to be 1, which wastes lanes unless it is fused.
    const auto is_symbolic = [](const Extent& axis) { return !axis.is_constant; };
    if (fused && std::ranges::count_if(fused->axes, is_symbolic) <
                     std::ranges::count_if(space.axes, is_symbolic)) {
      return;
    }
    spaces.push_back(space);
    add_ragged_spaces(space, spaces);
    add_skewed_spaces(iteration, space, spaces);
  };
  const Space space = plain.space();
  if (!may_reshape(space)) return {space};
  add(plain, space);
  if (const auto split = split_by_periods(plain)) add(*split, split->space());
  // Quantised weights may have two periods: that of their bytes, and that of their scales.
  if (const std::optional<Iteration> sources = plain.over_sources()) {
    const Iteration once = split_by_periods(*sources).value_or(*sources);
    add(once, once.space());
    if (const auto twice = split_by_periods(once)) add(*twice, twice->space());
  }
  return spaces;
}

std::optional<Space> with_partial_results(const scheduling::State& schedule, size_t stage,
                                          double pieces, const Layouts& layouts) {
  Iteration iteration(schedule, stage, {}, &layouts);
  const std::vector<Extent> axes = iteration.axes();
  // The outermost reduce axis of those that give the most pieces.
  const auto pieces_of = [&](const Extent& e) {
    return e.is_reduce ? std::min(e.count, pieces) : 0;
  };
  const auto axis =
      static_cast<size_t>(std::ranges::max_element(axes, {}, pieces_of) - axes.begin());
  const ir::Definition& definition = schedule.stages[stage].definition;
  if (axes.empty() || pieces_of(axes[axis]) <= 1 || !may_reshape(iteration.space()) ||
      !analysis::has_plain_bounds(definition) || definition.axes.size() == ir::kMaxRank) {
    return std::nullopt;
  }
  const auto length = static_cast<int64_t>(std::ceil(axes[axis].count / pieces));
  // Whole vectors, in case this axis takes the lanes.
  const auto whole = std::bit_floor(static_cast<uint64_t>(length));
  iteration.reshape({Kind::Split, axis, 0, static_cast<int64_t>(whole)});
  Space space = iteration.space();
  space.reshapes.push_back({Kind::Partial, axis});
  space.axes[axis].is_reduce = false;
  space.element = {};
  space.has_epilogue = false;
  for (Access& result : space.results) {
    result.strides[axis] = result.tensor_bytes / result.element_bytes;
    result.spreads.push_back({result.strides[axis], axis});
    result.uses |= only(axis);
    result.tensor_bytes *= space.axes[axis].count;
  }
  return space;
}

std::shared_ptr<Space> part_of(const Space& space, std::vector<double> counts,
                               const std::vector<double>& whole) {
  std::vector<bool> is_whole;
  for (size_t axis = 0; axis < counts.size(); ++axis)
    is_whole.push_back(counts[axis] == whole[axis]);
  for (const auto& [kind, axis, other, factor] : space.reshapes) {
    if (kind == Kind::Split) {
      const double inner = std::min(static_cast<double>(factor), counts[axis]);
      // Tiles that start anywhere within a long period would divide in every lane.
      const double outer = std::max(static_cast<double>(factor), counts[axis]);
      if (!is_whole[axis] && factor > kMostPhases && std::fmod(outer, inner) != 0) return nullptr;
      counts[axis] = std::ceil(counts[axis] / inner);
      counts.insert(counts.begin() + static_cast<ptrdiff_t>(axis) + 1, inner);
      is_whole.insert(is_whole.begin() + static_cast<ptrdiff_t>(axis) + 1,
                      inner == static_cast<double>(factor));
    } else if (kind == Kind::Skew) {
      counts[axis] += counts[other] - 1;
    } else if (kind == Kind::Fuse) {
      if (!is_whole[axis] && counts[other] > 1) return nullptr;
      counts[axis] *= counts[other];
      is_whole[axis] = is_whole[axis] && is_whole[other];
      counts.erase(counts.begin() + static_cast<ptrdiff_t>(other));
      is_whole.erase(is_whole.begin() + static_cast<ptrdiff_t>(other));
    }
  }
  auto part = std::make_shared<Space>(space);
  for (size_t axis = 0; axis < counts.size(); ++axis) part->axes[axis].count = counts[axis];
  return part;
}

Reshaped reshape(Schedule& schedule, const Tensor& tensor, std::vector<Axis> axes,
                 const std::vector<Reshape>& steps) {
  Tensor current = tensor;
  for (const auto& [kind, axis, other, factor] : steps) {
    Stage stage = schedule[current];
    if (kind == Kind::Split) {
      const auto [outer, inner] = stage.split(axes[axis], factor);
      axes[axis] = outer;
      axes.insert(axes.begin() + static_cast<ptrdiff_t>(axis) + 1, inner);
    } else if (kind == Kind::Skew) {
      axes[axis] = stage.skew(axes[axis], axes[other]);
    } else if (kind == Kind::Partial) {
      // The new stage keeps the axes themselves.
      current = schedule.rfactor(current, axes[axis], 0);
    } else {
      std::vector<Axis> order = axes;
      std::erase_if(order, [&](const Axis& a) { return a.same_as(axes[other]); });
      const auto is_inner = [&](const Axis& a) { return a.same_as(axes[axis]); };
      order.insert(std::ranges::find_if(order, is_inner), axes[other]);
      if (other + 1 != axis) stage.reorder(order);
      axes[axis] = stage.fuse({axes[other], axes[axis]});
      axes.erase(axes.begin() + static_cast<ptrdiff_t>(other));
    }
  }
  return {current, axes};
}

}  // namespace tenter::autoschedule
