// The shape of a nest, and of its copies.
#include "autoschedule/gpu/nest.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "autoschedule/numbers.h"
#include "autoschedule/sort_by.h"

namespace tenter::autoschedule::gpu {
namespace {

// The last dimension longer than 1 that moves along `axis`, or with none given, along any.
std::optional<size_t> dimension_along(const Access& access, const Copy& copy,
                                      std::optional<size_t> axis) {
  for (size_t d = copy.box.size(); d-- > 0;) {
    if (copy.box[d] > 1 && (!axis || access.indices[d].slopes[*axis] != 0)) return d;
  }
  return {};
}

// Rows that hold vectors are whole numbers of them. Where a warp goes across the rows, an odd
// number sends each row to other banks.
int64_t padding_of(const Copy& copy, const Nest& nest, bool has_lanes, int64_t widest) {
  const bool is_turned = copy.stored_along != copy.fetched_along;
  const int64_t row = copy.box[copy.stored_along];
  const bool has_vectors = (has_lanes && nest.lanes() > 1) || (!is_turned && row % widest == 0);
  const int64_t unit = has_vectors ? widest : copy.lanes;
  const int64_t units = ceil_div(row, unit);
  return (is_turned || !has_lanes ? units | 1 : units) * unit - row;
}

}  // namespace

double Copy::elements() const { return product_of(box); }

std::vector<size_t> Nest::axes(bool is_reduce) const {
  std::vector<size_t> found;
  for (size_t axis = 0; axis < cuts.size(); ++axis) {
    if (space->axes[axis].is_reduce == is_reduce && axis != lane_axis) found.push_back(axis);
  }
  if (lane_axis && has_terms_on_x() == is_reduce) found.push_back(*lane_axis);
  return found;
}

double Nest::count(size_t axis) const {
  return axis == piece_axis ? static_cast<double>(piece) : space->axes[axis].count;
}

double Nest::trips(size_t axis) const {
  return std::ceil(count(axis) / static_cast<double>(cuts[axis].size()));
}

double Nest::tiles() const {
  double all = 1;
  for (size_t axis = 0; axis < cuts.size(); ++axis)
    all *= space->axes[axis].is_reduce || has(serial, axis) ? 1 : trips(axis);
  return all;
}

int64_t Nest::threads(bool is_reduce) const {
  int64_t all = is_reduce ? 1 : spread;
  for (size_t axis = 0; axis < cuts.size(); ++axis)
    all *= space->axes[axis].is_reduce == is_reduce ? cuts[axis].warps * cuts[axis].threads : 1;
  return all;
}

int64_t Nest::results() const {
  int64_t all = 1;
  for (size_t axis = 0; axis < cuts.size(); ++axis)
    all *= space->axes[axis].is_reduce ? 1 : cuts[axis].own();
  return all;
}

std::optional<size_t> Nest::fetch_axis() const {
  const std::vector<size_t> terms = axes(true);
  if (terms.empty()) return {};
  return std::ranges::max(terms, {}, [&](size_t axis) { return trips(axis); });
}

double Nest::copied_bytes() const {
  double bytes = 0;
  for (const Copy& copy : copies) {
    const auto row = static_cast<double>(copy.box[copy.stored_along]);
    bytes += copy.elements() / row * (row + static_cast<double>(copy.padding)) *
             space->operands[copy.operand].access.element_bytes;
  }
  return bytes;
}

Space with_operands(Space space) {
  if (!space.is_map()) return space;
  Code element = std::exchange(space.element, {});
  for (const Access& read : element.reads) space.operands.push_back({read, {{read}, {}}, false});
  space.term = std::move(element.work);
  return space;
}

double memory_bytes(const std::vector<const Space*>& spaces, const Setting& setting) {
  std::unordered_map<Tensor, double> known;
  double bytes = 0;
  for (const Space* space : spaces) {
    const std::vector<double> counts = space->counts();
    const auto add = [&](const Access& access) {
      if (std::ranges::count(setting.in_block, access.tensor) > 0) return;
      double& before = known[access.tensor];
      const double more = std::max(access.footprint(counts).bytes() - before, 0.0);
      before += more;
      bytes += more;
    };
    space->for_each_read(add);
    std::ranges::for_each(space->results, add);
  }
  return bytes;
}

std::optional<size_t> nearest_axis(const Access& access, const Space& space) {
  for (const Access::Spread& spread : access.spreads) {
    if (spread.axis && space.axes[*spread.axis].count > 1) return spread.axis;
  }
  return {};
}

bool is_aligned(const Access& access, const Space& space, size_t axis, int64_t lanes) {
  if (access.strides[axis] != 1 || has(access.uneven, axis)) return false;
  const auto is_multiple = [&](double n) { return std::fmod(n, static_cast<double>(lanes)) == 0; };
  const analysis::Index& last = access.indices.back();
  const auto keeps_alignment = [&](const Access::Spread& spread) {
    // A stencil's offsets along the row must be few enough to be whole vectors apart.
    if (!spread.axis) {
      return is_multiple(spread.stride) ||
             (spread.stride == 1 && is_multiple(spread.most - 1) &&
              (access.count - 1) * static_cast<double>(lanes) < spread.most);
    }
    // Uneven steps are whole rows, unless they are along one.
    const bool is_by_rows = has(access.uneven, *spread.axis) && !has(last.uses, *spread.axis);
    return spread.axis == axis || space.axes[*spread.axis].length.as_int() == 1 ||
           is_multiple(is_by_rows ? space.axes[axis].count : spread.stride);
  };
  return is_multiple(last.low) && std::ranges::all_of(access.spreads, keeps_alignment);
}

AxisSet free_axes(const Space& space) {
  AxisSet axes = 0, needed = 0;
  for (const Extent& axis : space.axes) needed |= axis.after;
  const bool has_fixed_order = std::ranges::any_of(
      space.axes, [](const Extent& axis) { return axis.after != 0 || axis.is_from_data; });
  for (size_t a = 0; a < space.axes.size() && space.may_vectorize; ++a) {
    const bool may_move = space.may_reorder && (!has_fixed_order || a + 1 == space.axes.size());
    if (!has(needed, a) && (!space.axes[a].is_reduce || may_move)) axes |= only(a);
  }
  return axes;
}

std::vector<std::optional<size_t>> lane_axes(const Space& space) {
  std::vector<const Access*> accesses;
  for (const Operand& operand : space.operands) {
    for (const Access& read : operand.code.reads) accesses.push_back(&read);
  }
  sort_by(accesses, [](const Access* access) { return -access->tensor_bytes; });
  constexpr size_t kMostLaneAxes = 3;
  constexpr double kSmallShare = 1.0 / 16;
  const double largest = accesses.empty() ? 0 : accesses[0]->tensor_bytes;
  std::erase_if(accesses, [&](const Access* a) { return a->tensor_bytes < kSmallShare * largest; });
  accesses.insert(accesses.begin(), space.results.data());
  const AxisSet free = free_axes(space);
  std::vector<std::optional<size_t>> axes;
  for (const Access* access : accesses) {
    const std::optional<size_t> axis = nearest_axis(*access, space);
    if (axis && (!space.axes[*axis].is_reduce || has(free, *axis)) &&
        std::ranges::count(axes, axis) == 0 && axes.size() < kMostLaneAxes)
      axes.push_back(axis);
  }
  if (axes.empty()) axes.emplace_back();
  return axes;
}

int64_t widest_lanes(const Space& space, std::optional<size_t> axis) {
  if (!axis || !has(free_axes(space), *axis) || space.axes[*axis].is_from_data) return 1;
  int64_t lanes = 1;
  space.for_each_access([&](const Access& access) {
    if (access.strides[*axis] == 1 && access.tensor.dtype() != boolean)
      lanes = std::max(lanes, target::vector_lanes(access.tensor.dtype()));
  });
  return std::min(
      lanes, next_power_of_two(static_cast<int64_t>(std::ceil(space.axes[*axis].count + 1))) / 2);
}

void share_terms(Nest& nest, int64_t threads) {
  const AxisSet free = free_axes(*nest.space);
  const std::vector<size_t> axes = nest.axes(true);
  for (const size_t axis : axes | std::views::reverse) {
    if (!has(free, axis)) continue;
    nest.cuts[axis].threads =
        std::min(threads, next_power_of_two(static_cast<int64_t>(nest.trips(axis))));
    threads /= nest.cuts[axis].threads;
  }
}

Copy plan_copy(const Nest& nest, size_t operand) {
  const auto& [access, code, is_read_elsewhere, is_constant, cast_to] =
      nest.space->operands[operand];
  std::vector<double> extents;
  for (const Cut& cut : nest.cuts)
    extents.push_back(static_cast<double>(nest.is_staged ? cut.size() : cut.own()));
  Copy copy{operand};
  for (size_t d = 0; d < access.indices.size(); ++d) {
    const auto whole = static_cast<double>(access.tensor.shape()[d].as_int().value_or(INT32_MAX));
    const double span = std::min(std::ceil(access.indices[d].span(extents)), whole);
    copy.box.push_back(std::max(static_cast<int64_t>(span), int64_t{1}));
  }

  // An operand that is inlined may turn what it reads.
  const Access& source = code.reads.empty()
                             ? access
                             : *std::ranges::max_element(code.reads, {}, &Access::tensor_bytes);
  const std::optional<size_t> nearest = nearest_axis(source, *nest.space);
  const std::optional<size_t> along = dimension_along(access, copy, nearest);
  copy.fetched_along = along.value_or(dimension_along(access, copy, {}).value_or(0));
  const auto across = nest.lane_axis && nest.is_staged
                          ? dimension_along(access, copy, nest.lane_axis)
                          : std::nullopt;
  copy.stored_along = across.value_or(copy.fetched_along);

  const int64_t widest = target::vector_lanes(access.tensor.dtype());
  if (nearest && along == copy.stored_along) copy.lanes = std::gcd(copy.box[*along], widest);
  while (copy.lanes > 1 && !is_aligned(source, *nest.space, *nearest, copy.lanes)) copy.lanes /= 2;
  if (nest.is_staged && copy.box.size() > 1)
    copy.padding = padding_of(copy, nest, across.has_value(), widest);
  return copy;
}

}  // namespace tenter::autoschedule::gpu
