#include "autoschedule/cpu/candidate.h"

#include <algorithm>

#include "autoschedule/numbers.h"

namespace tenter::autoschedule::cpu {

int64_t Tile::size(size_t axis) const {
  if (axis == lane_axis) return lanes * vectors;
  const auto found = std::ranges::find(unrolled, axis, &Unrolled::axis);
  return found != unrolled.end() ? found->steps : 1;
}

const Packing* Candidate::packing_of(size_t operand) const {
  const auto found = std::ranges::find(packings, operand, &Packing::operand);
  return found != packings.end() ? &*found : nullptr;
}

size_t Candidate::spatial_depth() const {
  size_t depth = loops.size();
  while (depth > 0 && space->axes[loops[depth - 1].axis].is_reduce) --depth;
  return depth;
}

size_t Candidate::first_reduce() const {
  size_t depth = 0;
  while (depth < loops.size() && !space->axes[loops[depth].axis].is_reduce) ++depth;
  return depth;
}

double Candidate::trips(size_t begin, size_t end) const {
  double count = 1;
  for (size_t l = begin; l < end; ++l) count *= loops[l].trips;
  return count;
}

std::vector<double> Candidate::covered(size_t depth) const {
  std::vector<double> extents(space->axes.size());
  for (size_t axis = 0; axis < extents.size(); ++axis)
    extents[axis] = static_cast<double>(tile.size(axis));
  for (size_t l = depth; l < loops.size(); ++l) extents[loops[l].axis] *= loops[l].trips;
  for (size_t axis = 0; axis < extents.size(); ++axis)
    extents[axis] = std::min(extents[axis], space->axes[axis].count);
  return extents;
}

Pressure& Pressure::operator+=(const Pressure& other) {
  arithmetic += other.arithmetic;
  loads += other.loads;
  stores += other.stores;
  instructions += other.instructions;
  latency += other.latency;
  return *this;
}

int64_t size_of(const Tile& tile) {
  int64_t size = tile.vectors;
  for (const Unrolled& loop : tile.unrolled) size *= loop.steps;
  return tile.unit ? std::max<int64_t>(size / (tile.unit->terms * tile.unit->cpu.rows), 1) : size;
}

double packed_elements(const Access& access, std::span<const double> extents) {
  double elements = 1;
  for (const analysis::Index& index : access.indices) elements *= index.span(extents);
  return elements;
}

double packing_share(const Candidate& candidate, const Packing& packing, const Setting& setting) {
  const Access& access = candidate.space->operands[packing.operand].access;
  if (candidate.is_held(packing)) return 0;
  if (packing.depth || !setting.is_in_tile) return 1;
  const double in_tile = packed_elements(access, candidate.space->counts()) * access.element_bytes;
  return std::min(access.tensor_bytes / (setting.tiles * in_tile), 1.0);
}

bool copies_once(const Candidate& candidate, const Packing& packing) {
  const Access& access = candidate.space->operands[packing.operand].access;
  const size_t depth = packing.depth.value_or(0);
  const double copied =
      packed_elements(access, candidate.covered(depth)) * candidate.trips(0, depth);
  constexpr double kWithHalos = 1.25;  // neighbouring blocks may copy a rim twice
  return copied <= kWithHalos * packed_elements(access, candidate.space->counts());
}

Candidate at_assumed_sizes(Candidate candidate) {
  const auto space = std::make_shared<Space>(*candidate.space);
  std::vector<double> left;
  for (Extent& axis : space->axes) {
    if (!axis.is_from_data) axis.count = estimated_count(axis.length);
    left.push_back(std::ceil(axis.count / static_cast<double>(candidate.tile.size(left.size()))));
  }
  for (auto loop = candidate.loops.rbegin(); loop != candidate.loops.rend(); ++loop) {
    loop->trips = loop->factor != 0 ? std::min(loop->trips, left[loop->axis]) : left[loop->axis];
    left[loop->axis] /= loop->trips;
  }
  candidate.space = space;
  return candidate;
}

const analysis::Index* shifted_index(const Access& access, const Candidate& candidate) {
  const Tile& tile = candidate.tile;
  for (const analysis::Index& index : access.indices) {
    if (!tile.lane_axis || !has(index.uses, *tile.lane_axis)) continue;
    for (size_t axis = 0; axis < index.slopes.size(); ++axis) {
      const bool is_aligned = std::fmod(index.slopes[axis], static_cast<double>(tile.lanes)) == 0;
      if (axis != tile.lane_axis && candidate.space->axes[axis].count > 1 && !is_aligned)
        return &index;
    }
  }
  return nullptr;
}

bool is_in_order(const Candidate& candidate) {
  const Tile& tile = candidate.tile;
  AxisSet inside = tile.lane_axis ? only(*tile.lane_axis) : 0;
  const auto is_met = [&](size_t axis) {
    return (candidate.space->axes[axis].after & inside) == 0;
  };
  for (auto loop = tile.unrolled.rbegin(); loop != tile.unrolled.rend(); ++loop) {
    if (!is_met(loop->axis)) return false;
    inside |= only(loop->axis);
  }
  for (auto loop = candidate.loops.rbegin(); loop != candidate.loops.rend(); ++loop) {
    if (!is_met(loop->axis)) return false;
    inside |= only(loop->axis);
  }
  return true;
}

}  // namespace tenter::autoschedule::cpu
