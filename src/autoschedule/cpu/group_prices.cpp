#include "autoschedule/cpu/group_prices.h"

#include <algorithm>
#include <set>

#include "autoschedule/sort_by.h"

namespace tenter::autoschedule::cpu {
namespace {

// A tile twice as large must save this share.
constexpr double kGainOfHalving = 0.01;

// Tiles of whole rows, with one index of each dimension before them; strips, which keep those
// whole; and pieces of rows that are very long.
std::set<std::vector<double>> group_tiles(const std::vector<double>& shape,
                                          const target::Core& core) {
  std::set<std::vector<double>> tiles;
  for (size_t cut = 0; cut < shape.size(); ++cut) {
    const bool is_last = cut + 1 == shape.size();
    for (double power = 1; power < shape[cut] && power <= core.page_bytes; power *= 2) {
      const double even = std::ceil(shape[cut] / std::ceil(shape[cut] / power));
      for (const double size : {power, 3 * power, even}) {
        if (size >= shape[cut] || (is_last && size != power)) continue;
        std::vector<double> tile = shape;
        tile[cut] = size;
        if (size == power) tiles.insert(tile);
        std::fill_n(tile.begin(), cut, 1);
        tiles.insert(tile);
        if (cut + 2 == shape.size() && shape.back() > core.page_bytes / 4 && size >= 8) {
          tile.back() = core.page_bytes / 8;
          tiles.insert(tile);
        }
      }
    }
  }
  return tiles;
}

// The misses of all of a group's tiles, each of which touches `regions` of its buffers.
MemoryTime misses_of_group(const Regions& group, const std::vector<std::vector<double>>& regions,
                           const Tiling& tiling, const target::Core& core) {
  const std::vector<Regions::Buffer>& buffers = group.buffers();
  // A member is read again soon: after the other members, and one tensor from outside, went by.
  double outside_bytes = 0, member_bytes = 0, largest_outside = 0;
  for (size_t b = 0; b < buffers.size(); ++b) {
    const double bytes = buffers[b].footprint(regions[b]).bytes();
    if (group.is_member(b)) {
      member_bytes += bytes;
    } else {
      outside_bytes += buffers[b].footprint(buffers[b].extents).bytes();
      largest_outside = std::max(largest_outside, bytes);
    }
  }
  MemoryTime time;
  for (size_t level = 0; level < time.fills.size(); ++level) {
    const target::Cache& cache = core.caches[level];
    const double cold = miss_share(outside_bytes, cache);
    for (size_t b = 0; b < buffers.size(); ++b) {
      const Regions::Buffer& buffer = buffers[b];
      const double spilled =
          miss_share(group.is_member(b) ? member_bytes + largest_outside : tiling.bytes, cache);
      const analysis::Footprint footprint = buffer.footprint(regions[b]);
      const double each_tile = tiling.tiles * bytes_in_lines(footprint, core);
      // What a tile shares with the one before it is still in the cache.
      const double once =
          group.is_member(b)
              ? 0
              : (b == 0 ? 2 : 1) * std::min(each_tile, buffer.footprint(buffer.extents).bytes());
      const double bytes = spilled * buffer.passes * each_tile + (1 - spilled) * cold * once;
      time.fills[level] += bytes / cache.fill_bytes_per_cycle;
      if (level > 0 && !group.is_member(b) && footprint.runs > core.prefetch_streams)
        time.stalls += stall(bytes, footprint, cache, core);
    }
  }
  return time;
}

}  // namespace

Regions GroupPrices::regions_of(const std::vector<size_t>& stages) {
  return {schedule_, stages, std::bind_front(&RoughPrices::space, &rough_)};
}

Tiling GroupPrices::price(const std::vector<size_t>& stages, const Regions& group,
                          const std::vector<double>& tile) {
  const std::vector<Regions::Buffer>& buffers = group.buffers();
  Tiling tiling;
  for (size_t d = 0; d < tile.size(); ++d) tiling.tiles *= std::ceil(group.shape()[d] / tile[d]);
  const std::vector<std::vector<double>> regions = group.of_tile(tile);
  tiling.regions.assign(regions.begin(), regions.begin() + std::ssize(stages));
  Cycles work = 0, least_work = 0;
  for (size_t s = 0; s < stages.size(); ++s) {
    // A stage starts only as the one before it drains.
    const Cycles drain = core_.window_instructions / core_.instructions_per_cycle;
    work += tiling.tiles * (rough_.work(stages[s], regions[s], tiling.tiles, stages) + drain);
    least_work += rough_.work(stages[s], buffers[s].extents, 1);
  }
  for (size_t b = 0; b < buffers.size(); ++b)
    tiling.bytes += buffers[b].footprint(regions[b]).bytes();
  auto [fills, stalls] = misses_of_group(group, regions, tiling, core_);
  // A temporary that overflows the last cache also drives out what later kernels would find there.
  if (!schedule_.stages[stages[0]].is_output) {
    const target::Cache& last = core_.caches.back();
    const double bytes = buffers[0].footprint(buffers[0].extents).bytes();
    stalls += 2 * bytes * miss_share(bytes, last) / last.fill_bytes_per_cycle;
  }
  // Recomputed overlaps are already in the cache, so their time hides no misses.
  const Cycles repeated = std::max(work - least_work, 0.0);
  const Cycles one = with_fills(std::min(work, least_work), fills) + repeated + stalls;
  // A stage alone can share out its own loops.
  const double tasks = stages.size() == 1 ? 16 * threads_ : tiling.tiles;
  const Cycles all =
      threads_ > 1 ? std::min(one, time_on_threads(one, tasks, threads_, core_)) : one;
  tiling.one_thread = one;
  tiling.is_bound_by_misses = fills[0] + fills[1] + fills[2] + stalls > work;
  tiling.cost = std::sqrt(one * all);
  return tiling;
}

bool GroupPrices::may_gain(size_t stage) {
  double bytes = 0;
  space(stage).for_each_access(
      [&](const Access& access) { bytes = std::max(bytes, access.tensor_bytes); });
  return bytes > core_.caches[0].bytes;
}

Cycles GroupPrices::alone(size_t stage) {
  const Regions group = regions_of({stage});
  return price({stage}, group, group.shape()).cost;
}

std::vector<Tiling> GroupPrices::tilings(const std::vector<size_t>& stages) {
  const Regions group = regions_of(stages);
  std::vector<Tiling> all;
  const std::vector<size_t>& order = group.buffers()[0].order;
  std::vector<double> in_memory, tile(order.size());
  for (const size_t d : order) in_memory.push_back(group.shape()[d]);
  for (const std::vector<double>& cut : group_tiles(in_memory, core_)) {
    for (size_t place = 0; place < order.size(); ++place) tile[order[place]] = cut[place];
    all.push_back(price(stages, group, tile));
  }
  // The smaller the tile, the more one stage's misses overlap with another's work.
  sort_by(all, [](const Tiling& t) { return t.cost * (1 + kGainOfHalving * std::log2(t.bytes)); });
  return all;
}

Cycles GroupPrices::round_trip(double bytes) {
  return 2 * bytes / core_.caches[1].fill_bytes_per_cycle;
}

}  // namespace tenter::autoschedule::cpu
