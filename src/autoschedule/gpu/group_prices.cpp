#include "autoschedule/gpu/group_prices.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "analysis/reads.h"
#include "autoschedule/sort_by.h"
#include "ir/limits.h"

namespace tenter::autoschedule::gpu {
namespace {

// The threads along x and y. Those that share a result take one of the two.
constexpr std::array<std::array<int64_t, 2>, 5> kBlockShapes{
    {{32, 8}, {8, 32}, {256, 1}, {512, 1}, {8, 64}}};
constexpr size_t kPlansToKeep = 8;

// The indices that a block takes along one dimension, counted from those of its tile's corner.
struct Range {
  double first = 0, count = 1;
};

// How far a nest's loops run along each of its axes, with their padding.
std::vector<double> padded_counts(const Nest& nest) {
  std::vector<double> trips;
  for (size_t axis = 0; axis < nest.cuts.size(); ++axis) trips.push_back(nest.trips(axis));
  for (const size_t axis : nest.axes(false)) {
    if (has(nest.serial, axis)) continue;
    // The spare threads of the last round run on along the outermost axis.
    const auto round = static_cast<double>(nest.spread * nest.repeats);
    trips[axis] = std::ceil(std::ceil(nest.tiles() / round) * round * trips[axis] / nest.tiles());
    break;
  }
  for (size_t axis = 0; axis < trips.size(); ++axis)
    trips[axis] *= static_cast<double>(nest.cuts[axis].size());
  return trips;
}

class Planner {
 public:
  Planner(const scheduling::State& schedule, std::vector<const std::vector<Space>*> spaces,
          const std::vector<size_t>& stages, const Multiprocessor& chip)
      : spaces_(std::move(spaces)),
        setting_{chip},
        rank_(schedule.stages[stages[0]].definition.axes.size()) {
    std::vector<const Space*> plains;
    for (size_t s = 0; s < stages.size(); ++s) {
      plains.push_back(&plain(s));
      if (s == 0) continue;
      for (const Tensor& result : schedule.stages[stages[s]].results) {
        places_.emplace(result, s);
        setting_.in_block.push_back(result);
      }
    }
    memory_bytes_ = memory_bytes(plains, setting_);
  }

  const std::vector<Tensor>& members() const { return setting_.in_block; }

  std::vector<GroupPlan> run() {
    if (rank_ == 0 || !find_cut_axes()) return {};
    const auto has_terms = [](const auto* spaces) { return !(*spaces)[0].term_axes().empty(); };
    const size_t shapes = std::ranges::any_of(spaces_, has_terms) ? kBlockShapes.size() : 1;
    std::vector<GroupPlan> plans;
    for (const std::vector<int64_t>& tile : tiles()) {
      for (size_t shape = 0; shape < shapes; ++shape) {
        GroupPlan plan{tile};
        price(plan, kBlockShapes[shape]);
        if (!std::isinf(plan.price.cycles)) plans.push_back(std::move(plan));
      }
    }
    keep_least(plans, kPlansToKeep, [](const GroupPlan& plan) { return plan.price.cycles; });
    return plans;
  }

 private:
  const Space& plain(size_t s) const { return (*spaces_[s])[0]; }

  // Calls `each` with every read of a member, and that member's place.
  void for_each_member_read(const Space& space,
                            const std::function<void(const Access&, size_t)>& each) const {
    space.for_each_read([&](const Access& read) {
      if (const auto place = places_.find(read.tensor); place != places_.end())
        each(read, place->second);
    });
  }

  // A root's axis is cut if it moves the members, each in one way. Returns whether every box then
  // has a constant size.
  bool find_cut_axes() {
    using Slopes = std::vector<double>;  // along the root's axes
    std::vector<std::optional<std::vector<Slopes>>> moves(spaces_.size());
    moves[0].emplace(rank_, Slopes(rank_));
    for (size_t d = 0; d < rank_; ++d) (*moves[0])[d][d] = 1;
    AxisSet whole = 0;
    bool is_constant = true;
    for (size_t s = 0; s < spaces_.size(); ++s) {
      if (!moves[s]) return false;
      const std::vector<Extent>& axes = plain(s).axes;
      for_each_member_read(plain(s), [&](const Access& read, size_t member) {
        std::vector<Slopes> found(read.indices.size(), Slopes(rank_));
        for (size_t d = 0; d < found.size(); ++d) {
          for (size_t axis = 0; axis < axes.size(); ++axis) {
            if (!has(read.indices[d].uses, axis)) continue;
            is_constant = is_constant && (!axes[axis].is_reduce || axes[axis].is_constant);
            for (size_t r = 0; r < rank_ && !axes[axis].is_reduce; ++r)
              found[d][r] += read.indices[d].slopes[axis] * (*moves[s])[axis][r];
          }
        }
        if (!moves[member]) moves[member] = found;
        for (size_t d = 0; d < found.size(); ++d) {
          for (size_t r = 0; r < rank_; ++r) {
            if (found[d][r] != 0) cut_ |= only(r);
            if (found[d][r] != (*moves[member])[d][r]) whole |= only(r);
          }
        }
      });
    }
    cut_ &= ~whole;
    for (size_t r = 0; r < rank_; ++r)
      is_constant = is_constant && (!has(whole, r) || plain(0).axes[r].is_constant);
    return is_constant;
  }

  // So many points of the axes that are cut: whole rows, or rows of limited length for a stencil.
  std::set<std::vector<int64_t>> tiles() const {
    std::set<std::vector<int64_t>> all;
    for (const int64_t points : {1, 2, 4, 8, 16, 32, 64, 256, 1024, 2048, 4096}) {
      for (const int64_t longest : {64, 128, 4096}) {
        std::vector<int64_t> tile(rank_);
        int64_t left = points, most = longest;
        for (size_t d = rank_; d-- > 0;) {
          if (!has(cut_, d)) continue;
          const Extent& axis = plain(0).axes[d];
          const auto count = static_cast<int64_t>(axis.count);
          const int64_t size = std::min({left, std::exchange(most, points), count});
          if (size < count || !axis.is_constant) tile[d] = size;
          left /= size;
        }
        all.insert(tile);
      }
    }
    return all;
  }

  // The cheapest nest of a stage over `region`, which this pads as that nest does.
  std::optional<Nest> nest_over(size_t s, std::vector<Range>& region, AxisSet constant,
                                const std::array<int64_t, 2>& shape, double blocks) const {
    std::vector<double> counts, padded;
    for (const Range& range : region) counts.push_back(range.count);
    std::optional<Nest> best;
    for (const Space& space : *spaces_[s]) {
      // A read along fused axes has no box.
      bool has_boxes = true;
      for_each_member_read(space, [&](const Access& read, size_t) {
        for (const analysis::Index& index : read.indices)
          has_boxes = has_boxes && index.unbounded == 0;
      });
      const auto is_fuse = [](const Reshape& step) { return step.kind == Reshape::Kind::Fuse; };
      if (!has_boxes || !std::ranges::all_of(space.reshapes, is_fuse)) continue;
      const auto part = part_of(space, counts, plain(s).counts());
      if (!part) continue;

      std::vector<AxisSet> sources;  // the plain axes in each of the space's
      for (size_t axis = 0; axis < counts.size(); ++axis) sources.push_back(only(axis));
      for (const Reshape& step : space.reshapes) {
        sources[step.axis] |= sources[step.other];
        sources.erase(sources.begin() + static_cast<ptrdiff_t>(step.other));
      }
      for (size_t axis = 0; axis < sources.size(); ++axis)
        part->axes[axis].is_constant |= (sources[axis] & ~constant) == 0;
      Nest nest = best_nest_in_block(part, shape[0], shape[1], blocks, setting_);
      if (nest.price.cycles >= (best ? best->price.cycles : INFINITY)) continue;
      padded = counts;
      const std::vector<double> reach = padded_counts(nest);
      for (size_t axis = 0; axis < sources.size(); ++axis) {
        if (std::has_single_bit(sources[axis]))
          padded[std::countr_zero(sources[axis])] = reach[axis];
      }
      best = std::move(nest);
    }
    for (size_t axis = 0; axis < padded.size(); ++axis) region[axis].count = padded[axis];
    return best;
  }

  // Widens the box of a member to hold a read from `region`.
  static void cover(std::vector<Range>& box, const Access& read, const std::vector<Range>& region) {
    for (size_t d = 0; d < read.indices.size(); ++d) {
      const analysis::Index& index = read.indices[d];
      double low = index.low, high = index.high;
      for (size_t axis = 0; axis < region.size(); ++axis) {
        const auto [first, count] = region[axis];
        const double slope = index.slopes[axis];
        low += slope * (slope > 0 ? first : first + count - 1);
        high += slope * (slope > 0 ? first + count - 1 : first);
      }
      if (d == box.size()) box.push_back({low, 1});
      high = std::max(high, box[d].first + box[d].count - 1);
      box[d].first = std::min(box[d].first, low);
      box[d].count = high - box[d].first + 1;
    }
  }

  void price(GroupPlan& plan, const std::array<int64_t, 2>& shape) const {
    std::vector<std::vector<Range>> boxes(spaces_.size());
    for (size_t d = 0; d < rank_; ++d) {
      const double whole = plain(0).axes[d].count;
      boxes[0].push_back({0, plan.tile[d] > 0 ? static_cast<double>(plan.tile[d]) : whole});
      plan.blocks *= std::ceil(whole / boxes[0][d].count);
    }
    Block block{.threads = static_cast<double>(shape[0] * shape[1])};
    for (size_t s = 0; s < spaces_.size(); ++s) {
      std::vector<Range>& region = boxes[s];
      std::vector<double>& extents = plan.regions.emplace_back();
      double elements = s > 0 ? 1 : 0;
      for (size_t axis = 0; axis < plain(s).axes.size(); ++axis) {
        const Extent& extent = plain(s).axes[axis];
        if (extent.is_reduce) {
          region.push_back({0, extent.count});
          continue;
        }
        if (extent.is_constant) region[axis].count = std::min(region[axis].count, extent.count);
        elements *= extents.emplace_back(region[axis].count);
      }
      for (const Access& result : plain(s).results)
        plan.shared_bytes += elements * result.element_bytes;
      // Half is kept back, since lowering may find a box that is larger than this one.
      if (plan.shared_bytes > std::min(kSharedBudget, setting_.chip.shared_bytes / 2)) return;

      const AxisSet constant = s == 0 ? cut_ : only(plain(s).results[0].indices.size()) - 1;
      const std::optional<Nest> nest = nest_over(s, region, constant, shape, plan.blocks);
      if (!nest) return;
      block.append(block_of(*nest, setting_));
      block.latency += setting_.chip.barrier_cycles;
      plan.nests.push_back(*nest);
      for_each_member_read(plain(s),
                           [&](const Access& read, size_t m) { cover(boxes[m], read, region); });
    }
    block.shared_bytes += plan.shared_bytes;
    plan.price = price_of_launch(block, plan.blocks, memory_bytes_, setting_.chip);
  }

  std::vector<const std::vector<Space>*> spaces_;  // of each stage
  Setting setting_;
  size_t rank_;
  std::unordered_map<Tensor, size_t> places_;
  double memory_bytes_ = 0;
  AxisSet cut_ = 0;
};

}  // namespace

const std::vector<Space>& GroupPrices::spaces(size_t stage) {
  const auto [known, is_new] = spaces_.try_emplace(stage);
  if (!is_new) return known->second;
  known->second.push_back(with_operands(plain_space(schedule_, stage)));
  // A thread's tile shares a window's loads with no skew, and threads spread across rows anyway.
  for (const Space& space : normalised_spaces(schedule_, stage, {})) {
    if (!space.reshapes.empty() && !space.has_reshape(Reshape::Kind::Skew) &&
        std::ranges::none_of(space.axes, &Extent::is_ragged))
      known->second.push_back(with_operands(space));
  }
  return known->second;
}

const std::vector<Nest>& GroupPrices::nests(size_t stage) {
  const auto [known, is_new] = nests_.try_emplace(stage);
  if (!is_new) return known->second;
  const ir::Definition& definition = schedule_.stages[stage].definition;
  const std::vector<Space>& all = spaces(stage);
  const bool may_take_pieces = all[0].may_reorder && all[0].may_vectorize &&
                               analysis::has_plain_bounds(definition) &&
                               definition.axes.size() < ir::kMaxRank;
  return known->second = best_nests(all, {chip_, boxes_.copyable(stage), {}, may_take_pieces});
}

const std::vector<GroupPlan>& GroupPrices::plans(const std::vector<size_t>& stages) {
  const auto [known, is_new] = plans_.try_emplace(stages);
  if (!is_new) return known->second;
  std::vector<const std::vector<Space>*> all;
  for (const size_t stage : stages) all.push_back(&spaces(stage));
  Planner planner(schedule_, std::move(all), stages, chip_);
  for (const size_t stage : stages) {
    for (const Tensor& member : planner.members()) {
      if (!boxes_.reads_evenly(stage, member)) return known->second;
    }
  }
  return known->second = planner.run();
}

std::vector<Tiling> GroupPrices::tilings(const std::vector<size_t>& stages) {
  std::vector<Tiling> all;
  for (const GroupPlan& plan : plans(stages))
    all.push_back({plan.regions, plan.blocks, plan.shared_bytes, plan.price.cycles});
  return all;
}

}  // namespace tenter::autoschedule::gpu
