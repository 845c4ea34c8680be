// Enumerates the loops around a tile: their blocks, their order, and where operands are packed.
//
// The starting point is the nest of a fast matrix product, in which the operand of the lanes is the
// "columns" and the others are the "rows":
//
//   batch, row blocks, column blocks, term blocks, [pack], rows, columns, terms, tile
//
// A block of the columns then stays in a cache while the rows pass over it. The best few nests are
// improved by moving one loop or one packing at a time.
#include <algorithm>
#include <set>

#include "autoschedule/cpu/candidate.h"
#include "autoschedule/cpu/matrix_tiles.h"

namespace tenter::autoschedule::cpu {
namespace {

// A change must gain this share of the time, or the simpler nest stays.
constexpr double kLeastGain = 0.005, kLeastGainOfAnOrder = 0.03;
constexpr size_t kNestsToImprove = 3;

// The sizes of a nest's blocks, in tiles; 0 for no blocks.
struct Blocks {
  int64_t rows = 0, columns = 0, terms = 0;
};

double tiles_along(const Candidate& candidate, size_t axis) {
  const Extent& extent = candidate.space->axes[axis];
  const auto size = static_cast<double>(candidate.tile.size(axis));
  // A symbolic size leaves half a tile over on average.
  return extent.is_constant || size == 1 || extent.count < 4 * size ? std::ceil(extent.count / size)
                                                                    : extent.count / size + 0.5;
}

// A candidate's loops, sorted by their part in a product.
class Skeleton {
 public:
  Skeleton(const Candidate& candidate, const std::vector<size_t>& reduce_order) {
    const Space& space = *candidate.space;
    const Tile& tile = candidate.tile;
    // The columns run along the lanes, or else along the tile's last unrolled axis.
    std::vector<size_t> in_tile;
    for (const Unrolled& loop : tile.unrolled) in_tile.push_back(loop.axis);
    if (tile.lane_axis) in_tile.push_back(*tile.lane_axis);
    std::erase_if(in_tile, [&](size_t axis) { return space.axes[axis].is_reduce; });
    AxisSet of_columns = 0, of_rows = 0;
    for (const Operand& operand : space.operands) {
      const AxisSet uses = operand.access.uses;
      const bool is_column = !in_tile.empty() && has(uses, in_tile.back()) &&
                             (in_tile.size() == 1 || !has(uses, in_tile[0]));
      (is_column ? of_columns : of_rows) |= uses;
    }
    const auto add = [&](std::vector<Loop>& to, size_t axis) {
      const double trips = tiles_along(candidate, axis);
      if (trips > 1 || !space.axes[axis].is_constant) to.push_back({axis, trips});
    };
    for (size_t axis = 0; axis < space.axes.size(); ++axis) {
      if (std::ranges::count(in_tile, axis) + std::ranges::count(reduce_order, axis) > 0) continue;
      const bool moves_columns = has(of_columns, axis), moves_rows = has(of_rows, axis);
      add(moves_columns == moves_rows ? batch_ : moves_columns ? beside_columns_ : rows_, axis);
    }
    for (size_t place = 0; place < in_tile.size(); ++place)
      add(place + 1 < in_tile.size() ? rows_ : columns_, in_tile[place]);
    for (const size_t axis : reduce_order) add(terms_, axis);
  }

  std::vector<Loop> loops(const Blocks& blocks) const {
    std::vector<Loop> all = batch_, rows = rows_, columns = columns_, terms = terms_;
    const auto append = [&](const std::vector<Loop>& more) {
      all.insert(all.end(), more.begin(), more.end());
    };
    block(rows, blocks.rows, all);
    append(beside_columns_);
    block(columns, blocks.columns, all);
    block(terms, blocks.terms, all);
    append(rows);
    append(columns);
    append(terms);
    return all;
  }

  // The sizes of blocks that are worth trying along these loops, from `least` up.
  static std::vector<int64_t> sizes(const std::vector<Loop>& loops, int64_t least, int64_t most) {
    double trips = 1;
    for (const Loop& loop : loops) trips *= loop.trips;
    std::vector<int64_t> all{0};
    for (int64_t size = least; size <= most && static_cast<double>(size) < trips; size *= 2)
      all.push_back(size);
    return all;
  }

  const std::vector<Loop>& rows() const { return rows_; }
  const std::vector<Loop>& columns() const { return columns_; }
  const std::vector<Loop>& terms() const { return terms_; }

 private:
  // Leaves about `size` iterations in `loops`, and moves the outer ones to `outer`. The blocks of a
  // loop that is cut are made equal.
  static void block(std::vector<Loop>& loops, int64_t size, std::vector<Loop>& outer) {
    if (size == 0) return;
    auto room = static_cast<double>(size);
    size_t inner = loops.size();
    constexpr double kSlack = 1.25;  // a loop that nearly fits is not worth a second block
    for (; inner > 0 && loops[inner - 1].trips <= kSlack * room; --inner)
      room /= loops[inner - 1].trips;
    if (inner == 0) return;
    outer.insert(outer.end(), loops.begin(), loops.begin() + static_cast<ptrdiff_t>(inner));
    loops.erase(loops.begin(), loops.begin() + static_cast<ptrdiff_t>(inner));
    Loop& cut = outer.back();
    const double whole = std::floor(cut.trips);
    const double factor = std::ceil(whole / std::ceil(whole / std::max(std::floor(room), 1.0)));
    if (factor <= 1) return;
    cut.trips /= factor;
    loops.insert(loops.begin(), {cut.axis, factor, static_cast<int64_t>(factor)});
  }

  std::vector<Loop> batch_, beside_columns_, rows_, columns_, terms_;
};

// The places at which an operand may be packed, outermost first.
std::vector<std::optional<size_t>> packing_depths(const Candidate& candidate, size_t place,
                                                  const Setting& setting) {
  const Space& space = *candidate.space;
  const Operand& operand = space.operands[place];
  std::vector<std::optional<size_t>> depths;
  bool is_aligned = true;  // whether the tile starts where a panel of the whole copy does
  for (size_t axis = 0; axis < space.axes.size(); ++axis) {
    const auto size = static_cast<double>(candidate.tile.size(axis));
    const bool has_whole_panels =
        operand.is_constant && std::fmod(space.axes[axis].count, size) == 0;
    if (has(operand.access.uses, axis) && size > 1)
      is_aligned = is_aligned && (space.axes[axis].is_whole || has_whole_panels);
  }
  if (is_aligned) depths.emplace_back();
  if (operand.is_read_elsewhere) return depths;
  AxisSet unbounded = 0, inside = 0;
  for (const analysis::Index& index : operand.access.indices) unbounded |= index.unbounded;
  for (size_t axis = 0; axis < space.axes.size(); ++axis) {
    if (space.axes[axis].after != 0 || space.axes[axis].is_from_data) unbounded |= only(axis);
    if (candidate.tile.size(axis) > 1) inside |= only(axis);
  }
  // A copy stands just outside a loop that reads it again.
  std::vector<size_t> inner;
  for (size_t depth = candidate.loops.size(); depth-- > 0;) {
    const auto is_used = [&](size_t l) {
      return has(operand.access.uses, candidate.loops[l].axis);
    };
    inside |= only(candidate.loops[depth].axis);
    // Scales are widened a vector at a time, just outside the terms whose lanes share them.
    const bool is_for_lanes = depth == candidate.spatial_depth() && operand.cast_to &&
                              !candidate.tile.unit && candidate.tile.lane_axis &&
                              !has(operand.access.uses, *candidate.tile.lane_axis);
    if (((depth < candidate.spatial_depth() && !is_used(depth)) || is_for_lanes) &&
        (unbounded & inside & operand.access.uses) == 0 &&
        (depth > 0 ? is_used(depth - 1) : setting.is_in_tile)) {
      inner.push_back(depth);
    }
  }
  depths.insert(depths.end(), inner.rbegin(), inner.rend());
  return depths;
}

// A whole copy of constants is held for a kernel's life. One that widens or unpacks them is only
// allowed where a model's constants would all fit the last cache even so.
bool bloats_constants(const Candidate& candidate, const Packing& packing, const Setting& setting) {
  const Operand& operand = candidate.space->operands[packing.operand];
  if (packing.depth || !ir::depends_on_constants_alone(operand.access.tensor)) return false;
  const double growth =
      operand.growth() * candidate.packed_bytes(packing) / operand.access.element_bytes;
  return growth > kMostGrowthOfAHeldCopy &&
         growth * setting.constant_bytes > setting.core.caches.back().bytes;
}

// Puts each packing as far in as it can go without being repeated, where its copy is smallest.
// False if one has no place.
bool place_packings(Candidate& candidate, const Setting& setting) {
  for (Packing& packing : candidate.packings) {
    auto depths = packing_depths(candidate, packing.operand, setting);
    if (bloats_constants(candidate, {packing.operand, {}, packing.widened}, setting))
      std::erase(depths, std::nullopt);
    if (depths.empty()) return false;
    packing.depth = depths[0];
    if (candidate.is_held(packing)) continue;
    for (const auto& depth : depths) {
      if (!setting.is_in_tile && copies_once(candidate, {packing.operand, depth}))
        packing.depth = depth;
    }
  }
  return true;
}

// Keeps the cheapest of the candidates that it is shown.
class Cheapest {
 public:
  explicit Cheapest(const Setting& setting) : setting_(setting) {}

  bool consider(Candidate candidate, double least_gain = kLeastGain) {
    if (!is_in_order(candidate)) return false;
    candidate.price = price(candidate, setting_);
    if (setting_.priced != nullptr) setting_.priced->push_back(candidate);
    if (best && candidate.price.cost() >= best->price.cost() * (1 - least_gain)) return false;
    best = std::move(candidate);
    return true;
  }
  bool consider(Candidate candidate, std::vector<Loop> loops, double least_gain = kLeastGain) {
    candidate.loops = std::move(loops);
    return place_packings(candidate, setting_) && consider(std::move(candidate), least_gain);
  }

  std::optional<Candidate> best;

 private:
  const Setting& setting_;
};

// The orders of the reduce loops that are worth trying: as written, as they lie in memory, and with
// the longest innermost, which takes tests on the others out of it.
std::set<std::vector<size_t>> reduce_orders(const Candidate& candidate) {
  const Space& space = *candidate.space;
  std::vector<size_t> order = space.term_axes();
  std::set orders{order};
  std::ranges::sort(order, std::greater(), [&](size_t axis) {
    double stride = 0;
    for (size_t o = 0; o < space.operands.size(); ++o) {
      if (candidate.packing_of(o) != nullptr) continue;
      for (const Access& read : space.operands[o].code.reads)
        stride = std::max(stride, std::abs(read.strides[axis]));
    }
    return std::pair(stride, ~axis);
  });
  orders.insert(order);
  // A window's steps down, taken innermost, share their loads with the tile's rows.
  if (order.size() >= 2 && tiles_along(candidate, order.end()[-2]) <= kShortLoop) {
    std::swap(order.end()[-2], order.back());
    orders.insert(order);
  }
  std::ranges::sort(order, {},
                    [&](size_t axis) { return std::pair(tiles_along(candidate, axis), axis); });
  orders.insert(order);
  return orders;
}

// A tile with its innermost reduce loops unrolled: not at all, the short ones whole, or a long one
// in part.
std::vector<Tile> with_unrolled_terms(const Candidate& candidate,
                                      const std::vector<size_t>& order) {
  constexpr int64_t kMostVectors = 192, kSteps = 4;
  std::vector<Tile> tiles{candidate.tile};
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    Tile tile = tiles.back();
    const Extent& extent = candidate.space->axes[*axis];
    const auto count = static_cast<int64_t>(extent.count);
    if (tiles_along(candidate, *axis) == 1) continue;
    if (tile.size(*axis) > 1 || !extent.is_constant) break;
    const bool is_short = count <= kShortLoop;
    if (!is_short && (count % kSteps != 0 || tiles.size() > 1)) break;
    tile.unrolled.insert(tile.unrolled.begin(), {*axis, is_short ? count : kSteps});
    if (size_of(tile) > kMostVectors) break;
    tiles.push_back(tile);
    if (!is_short) break;
  }
  return tiles;
}

// The candidate's best blocks, for one order of its reduce loops.
void add_blocks(const Candidate& candidate, const std::vector<size_t>& order, Cheapest& cheapest) {
  const Skeleton skeleton(candidate, order);
  Blocks best;
  // Blocks hold from a few dozen terms up to a few thousand.
  int64_t in_tile = 1;
  for (const size_t axis : order) in_tile *= candidate.tile.size(axis);
  std::vector<int64_t> terms =
      Skeleton::sizes(skeleton.terms(), std::max<int64_t>(32 / in_tile, 1), 4096 / in_tile);
  for (const int64_t columns : Skeleton::sizes(skeleton.columns(), 1, 1024)) {
    for (const int64_t depth : terms) {
      const Blocks blocks{0, columns, depth};
      if (cheapest.consider(candidate, skeleton.loops(blocks))) best = blocks;
    }
  }
  for (const int64_t rows : Skeleton::sizes(skeleton.rows(), 2, 512))
    cheapest.consider(candidate, skeleton.loops({rows, best.columns, best.terms}));
}

// Columns that are read only once go by fastest a few rows at a time, along their whole length.
void add_streams(Candidate candidate, const std::vector<size_t>& order, Cheapest& cheapest) {
  Tile& tile = candidate.tile;
  if (order.empty() || tile.unit || !tile.lane_axis ||
      candidate.space->axes[*tile.lane_axis].is_reduce || !candidate.packings.empty() ||
      tile.size(order.back()) > 1 || candidate.space->axes[order.back()].count < 2 * kShortLoop) {
    return;
  }
  tile.vectors = 1;
  tile.unrolled.insert(tile.unrolled.begin(), {order.back(), kShortLoop});
  const Skeleton skeleton(candidate, order);
  for (const int64_t columns : Skeleton::sizes(skeleton.columns(), 4, 1024))
    cheapest.consider(candidate, skeleton.loops({0, columns, 1}));
}

std::optional<Candidate> best_nest(const Candidate& tile, const Setting& setting) {
  // The order and the unrolling of the terms show in plain loops already.
  Cheapest plain(setting);
  std::vector<size_t> best_order;
  for (const std::vector<size_t>& order : reduce_orders(tile)) {
    for (const Tile& unrolled : with_unrolled_terms(tile, order)) {
      Candidate next = tile;
      next.tile = unrolled;
      if (plain.consider(next, plain_loops(next, order))) best_order = order;
    }
  }
  if (!plain.best) return std::nullopt;
  const Candidate unblocked = *plain.best;
  const Cycles least = tile.price.least_cost(setting.threads);
  if (unblocked.price.cost() * (1 - kLeastGain) > least) {
    add_blocks(unblocked, best_order, plain);
    add_streams(tile, best_order, plain);
  }
  return plain.best;
}

// Tries each other place for each operand's copy, and doing without.
bool improve_packings(Cheapest& cheapest, const Setting& setting) {
  bool gained = false;
  for (size_t o = 0; o < cheapest.best->space->operands.size(); ++o) {
    Candidate next = *cheapest.best;
    if (!may_pack(*next.space, o, setting)) continue;
    if (std::erase_if(next.packings, [&](const Packing& p) { return p.operand == o; }) > 0)
      gained |= cheapest.consider(next);
    const Access& access = next.space->operands[o].access;
    if (next.tile.lane_axis && has(access.uneven, *next.tile.lane_axis)) continue;
    next.packings.push_back({o});
    const auto wide = next.tile.unit ? widened_for_unit(next, o) : next.space->operands[o].cast_to;
    for (const auto& depth : packing_depths(next, o, setting)) {
      next.packings.back() = {o, depth, wide};
      if (!bloats_constants(next, next.packings.back(), setting)) gained |= cheapest.consider(next);
      next.packings.back().widened.reset();
      if (wide && !bloats_constants(next, next.packings.back(), setting))
        gained |= cheapest.consider(next);
    }
  }
  return gained;
}

// Tries each other place for each of the outer loops.
bool improve_order(Cheapest& cheapest) {
  const Candidate start = *cheapest.best;
  const auto outer =
      static_cast<ptrdiff_t>(start.space->is_scatter ? start.loops.size() : start.spatial_depth());
  bool gained = false;
  for (ptrdiff_t from = 0; from < outer; ++from) {
    for (const ptrdiff_t step : {-1, 1}) {
      std::vector<Loop> loops = start.loops;
      // The parts of one axis keep their order.
      for (ptrdiff_t at = from;
           at + step >= 0 && at + step < outer && loops[at].axis != loops[at + step].axis;
           at += step) {
        std::swap(loops[at], loops[at + step]);
        gained |= cheapest.consider(start, loops, kLeastGainOfAnOrder);
      }
    }
  }
  return gained;
}

}  // namespace

std::vector<Loop> plain_loops(const Candidate& candidate, const std::vector<size_t>& reduce_order) {
  return Skeleton(candidate, reduce_order).loops({});
}

std::vector<Candidate> best_nests(const std::vector<Candidate>& tiles, const Setting& setting) {
  std::vector<Candidate> nests;
  const auto insert = [&](Candidate next) {
    const auto cost = [](const Candidate& c) { return c.price.cost(); };
    nests.insert(std::ranges::upper_bound(nests, next.price.cost(), {}, cost), std::move(next));
  };
  for (const Candidate& tile : tiles) {
    // No nest is faster than its tile, but the tuner should have a few to choose from.
    const bool is_hopeless = nests.size() >= kNestsToImprove &&
                             tile.price.least_cost(setting.threads) > nests[0].price.cost();
    if (is_hopeless) break;
    std::optional<Candidate> nest = best_nest(tile, setting);
    // Its copies may have no place in any nest.
    if (!nest) nest = best_nest({tile.space, tile.tile}, setting);
    if (nest) insert(std::move(*nest));
  }
  const std::vector<Candidate> first(
      nests.begin(), nests.begin() + std::min<ptrdiff_t>(kNestsToImprove, std::ssize(nests)));
  for (const Candidate& nest : first) {
    Cheapest cheapest(setting);
    cheapest.best = nest;
    bool gained = improve_packings(cheapest, setting);
    for (int round = 0; round < 3 && improve_order(cheapest); ++round) gained = true;
    if (gained) improve_packings(cheapest, setting);
    if (gained) insert(*cheapest.best);
  }
  return nests;
}

}  // namespace tenter::autoschedule::cpu
