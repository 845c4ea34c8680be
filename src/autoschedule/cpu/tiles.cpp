// Enumerates tiles: which axis takes the lanes, and what is unrolled around them.
#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "autoschedule/cpu/candidate.h"
#include "autoschedule/cpu/matrix_tiles.h"
#include "autoschedule/numbers.h"

namespace tenter::autoschedule::cpu {
namespace {

// How many tiles go on to be blocked: in all, and of those that differ only in their sizes.
constexpr size_t kTilesToBlock = 10, kTilesOfAKind = 3;
// Past this many vectors of straight-line code, unrolling only slows the compiler.
constexpr int64_t kLargestTile = 256;

int64_t count_of(const Extent& axis) { return static_cast<int64_t>(axis.count); }

// The accesses that each term, or else each element, makes.
std::vector<const Access*> inner_accesses(const Space& space) {
  std::vector<const Access*> accesses;
  for (const Operand& operand : space.operands) {
    for (const Access& read : operand.code.reads) accesses.push_back(&read);
  }
  if (!space.is_map()) return accesses;
  for (const Access& read : space.element.reads) accesses.push_back(&read);
  for (const Access& result : space.results) accesses.push_back(&result);
  return accesses;
}

// Sizes up to `most` that cover `axis` with little to spare, and small round ones.
std::set<int64_t> even_sizes(const Extent& axis, int64_t most) {
  const int64_t count = count_of(axis);
  std::set<int64_t> sizes;
  if (most < 2) return sizes;
  const int64_t fewest_tiles = ceil_div(count, most);
  for (int64_t tiles = fewest_tiles; tiles <= fewest_tiles + 1; ++tiles)
    sizes.insert(ceil_div(count, tiles));
  for (int64_t size = std::min(most, count); size > most / 2; --size) {
    if (count % size != 0) continue;
    sizes.insert(size);
    break;
  }
  for (int64_t size = 2; size <= std::min(most, count); size *= 2) sizes.insert(size);
  sizes.erase(1);
  return sizes;
}

class TileFinder {
 public:
  TileFinder(const Space& space, const Setting& setting)
      : space_(std::make_shared<Space>(space)),
        setting_(setting),
        accesses_(inner_accesses(*space_)),
        reduce_order_(space.term_axes()) {
    for (const Reshape& step : space.reshapes) {
      if (step.kind == Reshape::Kind::Skew) skewed_by_ = step.other;
    }
  }

  void find(std::vector<Candidate>& found) {
    found_ = &found;
    if (!skewed_by_) add(Tile());
    for (size_t axis = 0; axis < space_->axes.size() && space_->may_vectorize; ++axis) {
      if (may_take_lanes(axis)) add_with_lanes(axis);
    }
    for (const Candidate& candidate : matrix_tiles(space_, setting_)) add(candidate);
  }

 private:
  bool may_take_lanes(size_t axis) const {
    const Extent& extent = space_->axes[axis];
    if (extent.count < 2 || extent.is_ragged || axis == skewed_by_) return false;
    if (extent.is_reduce && (space_->is_scatter || !space_->may_reorder)) return false;
    // Some access must be dense along it, or be able to become so.
    const auto is_dense = [&](const Access* access) {
      const bool is_table = space_->is_map() && access->uses != space_->results[0].uses;
      const double bytes = std::abs(access->strides[axis]) * access->element_bytes;
      return has(access->uses, axis) && !is_table && bytes <= setting_.core.line_bytes;
    };
    return std::ranges::any_of(accesses_, is_dense) || !packable(axis).empty() ||
           (!extent.is_reduce && space_->results[0].strides[axis] == 1);
  }

  // The operands that use the lanes' axis or are widened, and are read more than once.
  std::vector<Packing> packable(size_t lane_axis) const {
    std::vector<Packing> packings;
    for (size_t o = 0; o < space_->operands.size(); ++o) {
      const Access& access = space_->operands[o].access;
      const std::optional<DType> wide = space_->operands[o].cast_to;
      if ((has(access.uses, lane_axis) || wide) && !has(access.uneven, lane_axis) &&
          may_pack(*space_, o, setting_))
        packings.push_back({o, {}, wide});
    }
    return packings;
  }

  // Rows pay if they share an access, if they let one be transposed, or if a reduction's lanes
  // alone are too few to hide its latency.
  bool may_take_rows(size_t axis, size_t lane_axis) const {
    const Extent& extent = space_->axes[axis];
    if (axis == lane_axis || extent.count < 2 || axis == skewed_by_) return false;
    if (extent.is_reduce && !space_->is_scatter) return false;
    return !space_->is_map() || shares_or_transposes(axis, lane_axis);
  }

  bool shares_or_transposes(size_t axis, size_t lane_axis) const {
    return std::ranges::any_of(accesses_, [&](const Access* access) {
      const bool is_far = has(access->uses, lane_axis) && access->strides[lane_axis] != 1;
      return has(access->uses, axis) ? is_far && access->strides[axis] == 1
                                     : is_far || !space_->is_map();
    });
  }

  void add_with_lanes(size_t axis) {
    const int64_t count = count_of(space_->axes[axis]);
    const auto full = static_cast<int64_t>(setting_.core.vector_bytes / space_->lane_bytes);
    const int64_t lanes = std::min(full, next_power_of_two(count));
    const bool is_folded = space_->axes[axis].is_reduce;
    const auto registers = static_cast<int64_t>(setting_.core.vector_registers);
    const auto chains = static_cast<int64_t>(2 * setting_.core.latency_cycles);
    // A short row of divided indices is best taken whole, which makes them constants.
    const int64_t whole = ceil_div(count, lanes);
    if (space_->is_map() && space_->axes[axis].period != 0 && whole > 4 && whole <= kShortLoop)
      add({axis, lanes, whole});
    for (const int64_t vectors : {1, 2, 3, 4, 6, 8}) {
      if ((vectors - 1) * lanes >= count || (space_->is_map() && vectors > 4)) break;
      if (is_folded && !std::has_single_bit(static_cast<uint64_t>(vectors))) continue;
      Tile tile{axis, lanes, vectors};
      int64_t columns = vectors;
      if (skewed_by_) {
        tile.unrolled = {{*skewed_by_, count_of(space_->axes[*skewed_by_])}};
        columns *= tile.unrolled[0].steps;
      }
      add(tile);
      if (space_->cases != 0 && vectors == 1) add_with_cases_unrolled(tile);
      const auto each = static_cast<int64_t>(std::max(space_->accumulator_size, 1.0)) * columns;
      const int64_t most = space_->is_map() ? lanes : (registers - 1 - columns) / each;
      for (size_t row = 0; row < space_->axes.size(); ++row) {
        if (!may_take_rows(row, axis)) continue;
        // Beside the unpacking of each row, a shared load counts for nothing.
        const bool shares = shares_or_transposes(row, axis) && !(is_folded && space_->unpacks);
        const int64_t useful = space_->is_map() || shares ? most : std::min(most, chains / each);
        for (const int64_t rows : even_sizes(space_->axes[row], useful))
          add_with_rows(tile, {row, rows});
      }
    }
  }

  void add_with_cases_unrolled(Tile tile) {
    for (size_t axis = 0; axis < space_->axes.size(); ++axis) {
      const Extent& extent = space_->axes[axis];
      if (has(space_->cases, axis) && axis != tile.lane_axis && extent.count > 1)
        tile.unrolled.push_back({axis, count_of(extent)});
    }
    if (!tile.unrolled.empty() && size_of(tile) <= kLargestTile) add(tile);
  }

  void add_with_rows(Tile tile, const Unrolled& rows) {
    tile.unrolled.insert(tile.unrolled.begin(), rows);
    add(tile);
    // With the lanes along its terms, a tile of a product has two spatial axes to unroll.
    if (!space_->axes[*tile.lane_axis].is_reduce || tile.vectors > 1 || tile.unrolled.size() > 1)
      return;
    const auto registers = static_cast<int64_t>(setting_.core.vector_registers);
    const int64_t most = (registers - 1) / (rows.steps + 1);
    for (size_t other = 0; other < space_->axes.size(); ++other) {
      const auto is_shared = [&](const Access* a) {
        return has(a->uses, rows.axis) && !has(a->uses, other);
      };
      if (other == rows.axis || !may_take_rows(other, *tile.lane_axis) ||
          std::ranges::none_of(accesses_, is_shared)) {
        continue;
      }
      for (const int64_t steps : even_sizes(space_->axes[other], std::min(most, rows.steps))) {
        Tile wider = tile;
        wider.unrolled.push_back({other, steps});
        add(wider);
      }
    }
  }

  void add(const Tile& tile) {
    Candidate candidate{space_, tile};
    add(candidate);
    if (!tile.lane_axis) return;
    add_with_window_unrolled(tile);
    // Unrolled terms that are neighbours in memory can be loaded as rows and transposed.
    for (const size_t axis : reduce_order_) {
      const auto is_across = [&](const Access* access) {
        return access->strides[axis] == 1 && std::abs(access->strides[*tile.lane_axis]) > 1;
      };
      if (axis == tile.lane_axis || tile.vectors > 2 || std::ranges::none_of(accesses_, is_across))
        continue;
      const int64_t steps = std::min(count_of(space_->axes[axis]), tile.lanes);
      candidate.tile.unrolled.insert(candidate.tile.unrolled.begin(), {axis, steps});
      if (steps > 1 && size_of(candidate.tile) <= kLargestTile) add(candidate);
      candidate.tile = tile;
    }
    candidate.packings = packable(*tile.lane_axis);
    if (!candidate.packings.empty()) add(candidate);
  }

  // A small window is best taken whole, and then the tile must leave room for what its steps share.
  void add_with_window_unrolled(const Tile& tile) {
    Candidate candidate{space_, tile};
    std::vector<Unrolled> window;
    for (const size_t axis : reduce_order_) {
      const Extent& extent = space_->axes[axis];
      if (!extent.is_constant || extent.count > kShortLoop || axis == tile.lane_axis) return;
      if (extent.count > 1) window.push_back({axis, count_of(extent)});
    }
    for (size_t turn = 0; turn < window.size(); ++turn) {
      candidate.tile.unrolled = window;
      candidate.tile.unrolled.insert(candidate.tile.unrolled.end(), tile.unrolled.begin(),
                                     tile.unrolled.end());
      if (size_of(candidate.tile) <= kLargestTile) add(candidate);
      std::rotate(window.begin(), window.begin() + 1, window.end());
    }
  }

  void add(Candidate candidate) {
    candidate.loops = plain_loops(candidate, reduce_order_);
    if (!is_in_order(candidate)) return;
    Cycles cycles = core_time(candidate, setting_.core).cycles *
                    code_size_penalty(candidate.tile, setting_.core);
    for (const Packing& packing : candidate.packings) {
      const double elements =
          packed_elements(space_->operands[packing.operand].access, space_->counts());
      cycles += packing_time(candidate, packing.operand, elements, setting_.core) *
                packing_share(candidate, packing, setting_);
    }
    candidate.price.one_thread = candidate.price.all_threads = cycles;
    found_->push_back(std::move(candidate));
  }

  std::shared_ptr<const Space> space_;
  const Setting& setting_;
  std::vector<const Access*> accesses_;
  std::vector<size_t> reduce_order_;
  std::optional<size_t> skewed_by_;  // the axis that a skewed space is made to unroll
  std::vector<Candidate>* found_ = nullptr;
};

}  // namespace

bool may_pack(const Space& space, size_t operand, const Setting& setting) {
  const Access& access = space.operands[operand].access;
  double reads = setting.is_in_tile ? setting.tiles : 1;
  for (const Extent& axis : space.axes) reads *= axis.count;
  const auto is_from_data = [](const analysis::Index& index) { return index.is_from_data; };
  const double elements = access.tensor_bytes / access.element_bytes;
  const auto is_in_tile = [&](const Operand& other) {
    return std::ranges::count(setting.in_tile, other.access.tensor) > 0;
  };
  // A held copy can also suit the lanes to an operand that is as large, and cannot be packed.
  const auto sets_lanes = [&](const Operand& other) {
    return is_in_tile(other) && (access.uses & ~other.access.uses) == 0;
  };
  const bool is_worth_it =
      reads >= 2 * elements ||
      (space.operands[operand].is_constant && std::ranges::any_of(space.operands, sets_lanes));
  return is_worth_it && std::ranges::none_of(access.indices, is_from_data) &&
         !access.indices.empty() && !is_in_tile(space.operands[operand]);
}

std::vector<Candidate> best_tiles(const std::vector<Space>& spaces, const Setting& setting) {
  std::vector<Candidate> all;
  for (const Space& space : spaces) TileFinder(space, setting).find(all);
  std::vector<std::pair<Cycles, size_t>> ranks;
  for (const Candidate& candidate : all)
    ranks.emplace_back(candidate.price.one_thread, ranks.size());
  std::ranges::sort(ranks);

  // Memory may yet decide, so keep tiles of several kinds.
  std::vector<Candidate> kept;
  std::map<std::tuple<const Space*, std::optional<size_t>, bool, bool, bool>, size_t> of_kind;
  for (const auto& [cycles, place] : ranks) {
    const Candidate& next = all[place];
    const auto kind = std::tuple(next.space.get(), next.tile.lane_axis, next.packings.empty(),
                                 next.tile.unrolled.empty(), next.tile.unit == nullptr);
    const size_t alike = of_kind[kind]++;
    if (alike < setting.breadth * kTilesOfAKind &&
        kept.size() < (alike == 0 ? 2 : 1) * setting.breadth * kTilesToBlock &&
        cycles <= kSlowestTileKept * ranks[0].first) {
      kept.push_back(next);
    }
  }
  return kept;
}

}  // namespace tenter::autoschedule::cpu
