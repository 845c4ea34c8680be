// Finds cheap nests. Each start fixes the space, the axis of the lanes and the way to place the
// threads; from there one or two numbers change at a time, for as long as the price falls.
#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <ranges>

#include "autoschedule/gpu/nest.h"
#include "autoschedule/numbers.h"
#include "autoschedule/sort_by.h"

namespace tenter::autoschedule::gpu {
namespace {

constexpr int64_t kBlockThreads = 256;
// The statements of a tile. Those that wait for global memory gain nothing from more.
constexpr int64_t kMostStaged = 1024, kMostDirect = 128;
// The model is rough, so longer code must save this share.
constexpr double kLeastGain = 0.01;
// A start that single changes leave this many times as slow as another is given up.
constexpr double kHopeless = 2;
constexpr size_t kMostLaneAxes = 3, kNestsFromEachStart = 4, kNestsToKeep = 16;

// How threads are placed.
enum class Form : uint8_t {
  Spread,  // in a line through the results
  Box,     // in a box of them
  Staged,  // likewise, and they fetch their operands together
};

// The axes that a thread may take several steps of at once. Terms whose bounds come from data, or
// whose order matters, keep their loops as they are.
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

// The axes along which the result and the largest reads are contiguous.
std::vector<std::optional<size_t>> lane_axes(const Space& space) {
  std::vector<const Access*> accesses;
  for (const Operand& operand : space.operands) {
    for (const Access& read : operand.code.reads) accesses.push_back(&read);
  }
  sort_by(accesses, [](const Access* access) { return -access->tensor_bytes; });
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

// The lanes that fill the widest access of the narrowest tensor along an axis.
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

// Puts up to `threads` along the reduce axes, from the inside out.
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

bool is_split(const Reshape& step) { return step.kind == Reshape::Kind::Split; }

// The axes of a space that tiles must divide: the parts of the stage's `exact` axes, and the inner
// parts of any that it has split.
AxisSet exact_axes(const Space& space, AxisSet exact) {
  for (const Reshape& step : space.reshapes) {
    const AxisSet before = only(step.axis + 1) - 1;
    exact = (exact & before) | (exact & ~before) << 1 | only(step.axis + 1);
  }
  return exact;
}

// The search from one start.
class Descent {
 public:
  Descent(Nest start, Form form, const Setting& setting, double memory_bytes)
      : start_(std::move(start)),
        space_(*start_.space),
        form_(form),
        setting_(setting),
        memory_bytes_(memory_bytes),
        free_(free_axes(space_)) {
    start_.is_staged = form == Form::Staged;
    for (size_t place = 0; place < space_.operands.size(); ++place) {
      if (may_copy(space_.operands[place].access)) copied_.push_back(place);
    }
    if (!start_.is_staged) return;
    // A box has constant sides only where its indices take even steps.
    for (const size_t place : copied_) {
      const Access& access = space_.operands[place].access;
      fixed_ |= access.uneven;
      exact_ |= std::ranges::find(setting.copyable, access.tensor, &Copyable::tensor)->exact;
    }
    free_ &= ~fixed_;
    exact_ = exact_axes(space_, exact_);
  }

  // The nests that it passed, the cheapest first. It gives up if it stays far above `rival`.
  std::vector<Nest> run(Cycles rival) {
    if (start_.is_staged && copied_.empty()) return {};
    list_options();
    Numbers least;
    for (const Numbers& values : options_) least.push_back(values[0]);
    const Numbers from_least = descend(least, rival);
    const Numbers from_deep = descend(with_deep_fetches(least), rival);
    return ranked(time_of(from_deep) < time_of(from_least) ? from_deep : from_least);
  }

 private:
  // What a search chooses. After these comes a thread's share of each axis.
  enum : uint8_t { kLanes, kTermThreads, kBlocksEach, kThreads, kOwn };
  using Numbers = std::vector<int64_t>;

  // Short reduce axes whole, and a sector's worth of the longest. From the least tile no single
  // change may show what those are worth.
  Numbers with_deep_fetches(Numbers numbers) const {
    constexpr int64_t kDeep = 8;
    for (const size_t axis : start_.axes(true)) {
      if (axis != start_.fetch_axis() && space_.axes[axis].count > kDeep) continue;
      for (const int64_t share : options_[kOwn + axis]) {
        if (share <= kDeep) numbers[kOwn + axis] = share;
      }
    }
    return numbers;
  }

  Numbers descend(const Numbers& first, Cycles rival) {
    best_ = first;
    while (change_one() || (time_of(best_) < kHopeless * rival && change_two())) {
    }
    return best_;
  }

  // Keeps some changes if they pay.
  bool try_with(std::initializer_list<std::pair<size_t, int64_t>> changes) {
    Numbers tried = best_;
    for (const auto& [number, value] : changes) tried[number] = value;
    if (time_of(tried) >= time_of(best_) * (1 - kLeastGain)) return false;
    best_ = tried;
    return true;
  }

  // The options on either side of the present one, and past an odd one.
  Numbers neighbours(size_t number) const {
    const Numbers& all = options_[number];
    const auto now = std::ranges::find(all, best_[number]);
    Numbers found;
    if (now != all.begin()) found.push_back(now[-1]);
    for (auto next = now + 1; next != all.end(); ++next) {
      found.push_back(*next);
      if (*next % 2 == 0) break;
    }
    return found;
  }

  // Shares grow by turns, which keeps a tile square.
  bool change_one() {
    bool has_changed = false;
    for (size_t n = 0; n < best_.size(); ++n) {
      for (const int64_t value : n < kOwn ? options_[n] : neighbours(n))
        has_changed = try_with({{n, value}}) || has_changed;
    }
    return has_changed;
  }

  bool change_two() {
    for (size_t n = 0; n < best_.size(); ++n) {
      for (size_t m = 0; m < n; ++m) {
        for (const int64_t first : neighbours(n)) {
          for (const int64_t second : neighbours(m)) {
            if (try_with({{n, first}, {m, second}})) return true;
          }
        }
      }
    }
    return false;
  }

  // A map copies just what it would otherwise read across its lanes.
  bool may_copy(const Access& access) const {
    const auto found = std::ranges::find(setting_.copyable, access.tensor, &Copyable::tensor);
    if (access.uses == 0 || found == setting_.copyable.end()) return false;
    const auto is_unbounded = [](const analysis::Index& index) { return index.unbounded != 0; };
    // A thread's own copy has a box only if no tile can be ragged within a digit.
    if (!start_.is_staged && (found->exact != 0 || space_.has_reshape(Reshape::Kind::Split) ||
                              std::ranges::any_of(access.indices, is_unbounded)))
      return false;
    if (!space_.is_map()) return start_.is_staged;
    return start_.lane_axis && has(access.uses, *start_.lane_axis) && access.uneven == 0 &&
           nearest_axis(access, space_) != start_.lane_axis;
  }

  // Whether a copy's index adds another axis to this one.
  bool has_window(size_t axis) const {
    return std::ranges::any_of(copied_, [&](size_t place) {
      return std::ranges::any_of(space_.operands[place].access.indices, [&](const auto& index) {
        return has(index.uses, axis) && index.uses != only(axis);
      });
    });
  }

  // Powers of two, and the divisors of a short axis, whose padding would cost much.
  std::vector<int64_t> shares_of(size_t axis) const {
    constexpr int64_t kShort = 16, kLongest = 32;
    const Extent& extent = space_.axes[axis];
    const bool has_lanes = axis == start_.lane_axis;
    if (!has(free_, axis) || (has_lanes && !extent.is_reduce && form_ == Form::Spread)) return {1};
    const auto count = static_cast<int64_t>(extent.count);
    const int64_t most = has_lanes ? kShort / 2 : extent.is_reduce ? kLongest : kShort;
    std::vector<int64_t> shares;
    for (int64_t share = 1; share <= std::min(most, count); ++share) {
      const bool is_power = std::has_single_bit(static_cast<uint64_t>(share));
      const bool divides = extent.is_constant && count <= 2 * kLongest && count % share == 0;
      if (divides || (is_power && (count > kShort || !extent.is_constant))) shares.push_back(share);
    }
    return shares;
  }

  // The search starts at the first option for each number.
  void list_options() {
    std::vector<Numbers> options(kOwn);
    const bool has_lanes = start_.lane_axis && has(free_, *start_.lane_axis);
    for (int64_t lanes = has_lanes ? widest_lanes(space_, start_.lane_axis) : 1; lanes > 0;
         lanes /= 2)
      options[kLanes].push_back(lanes);
    // Twice the lanes share more of a sliding window.
    if (start_.is_staged && options[kLanes][0] > 1 && has_window(*start_.lane_axis))
      options[kLanes].push_back(2 * options[kLanes][0]);
    const bool has_terms = !start_.axes(true).empty();
    options[kTermThreads] = {1};
    if (has_terms && !start_.is_staged) options[kTermThreads] = {1, 2, 4, 8, 16, 32, 64, 128, 256};
    options[kBlocksEach] = {0};
    if (has_terms && setting_.may_take_pieces) options[kBlocksEach] = {0, 1, 2, 4, 8, 16};
    options[kThreads] = {kBlockThreads, kBlockThreads / 2, kBlockThreads / 4};
    for (size_t axis = 0; axis < space_.axes.size(); ++axis) options.push_back(shares_of(axis));
    options_ = std::move(options);
  }

  // How many of a thread's indices are neighbours. In shared memory the others lie between those of
  // the next threads, which then use other banks.
  int64_t adjacent_of(size_t axis, int64_t share) const {
    if (!start_.is_staged || space_.axes[axis].is_reduce || has_window(axis)) return share;
    int64_t adjacent = 1;
    for (const size_t place : copied_) {
      const Access& access = space_.operands[place].access;
      if (access.strides[axis] == 1)
        adjacent = std::gcd(share, target::vector_lanes(access.tensor.dtype()));
    }
    return adjacent;
  }

  bool is_exact(const Nest& nest, size_t axis) const {
    return !has(exact_, axis) ||
           std::fmod(nest.count(axis), static_cast<double>(nest.cuts[axis].size())) == 0;
  }

  // The bytes of the lines that a warp or a block touches, for each result that is not padding.
  double traffic(const Nest& nest, bool is_warp) const {
    std::vector<double> extents = space_.counts();
    double results = 1, bytes = 0;
    for (size_t axis = 0; axis < extents.size() && !space_.axes[axis].is_reduce; ++axis) {
      const Cut& cut = nest.cuts[axis];
      const int64_t size = is_warp ? cut.size() / cut.steps : cut.size();
      results *= extents[axis] / std::ceil(extents[axis] / static_cast<double>(size));
      extents[axis] = static_cast<double>(size);
    }
    const auto add = [&](const Access& access) {
      bytes += bytes_in_lines(access.footprint(extents), target::kGpuLineBytes);
    };
    for (const Operand& operand : space_.operands) std::ranges::for_each(operand.code.reads, add);
    add(space_.results[0]);
    return bytes / results;
  }

  // Multiplies the threads along whichever axis saves most traffic, first in a warp and then
  // beyond.
  void grow_box(Nest& nest, int64_t most) const {
    const std::vector<size_t> axes = nest.axes(false);
    for (int64_t threads = 1;;) {
      const bool is_warp = threads < kWarp;
      const double before = traffic(nest, is_warp);
      int64_t *best = nullptr, best_factor = 1;
      double best_rate = threads < 2 * kWarp ? INFINITY : kLeastGain;
      for (const size_t axis : axes | std::views::reverse) {
        const auto left = static_cast<int64_t>(nest.trips(axis));
        int64_t& part = is_warp ? nest.cuts[axis].threads : nest.cuts[axis].warps;
        for (const int64_t factor : {2, 3, 5, 7}) {
          const bool suits = factor == 2 || (left % 2 == 1 && left % factor == 0);
          if (!suits || left == 1 || threads * factor > most || has(fixed_, axis)) continue;
          part *= factor;
          const double rate = is_exact(nest, axis) ? std::log(traffic(nest, is_warp) / before) /
                                                         std::log(static_cast<double>(factor))
                                                   : INFINITY;
          part /= factor;
          if (rate < best_rate - kLeastGain / 100)
            std::tie(best, best_factor, best_rate) = std::tuple(&part, factor, rate);
        }
      }
      if (best == nullptr) return;
      *best *= best_factor;
      threads *= best_factor;
    }
  }

  void place_threads(Nest& nest, int64_t threads) {
    if (form_ == Form::Spread) {
      nest.spread = static_cast<int64_t>(std::min(static_cast<double>(threads), nest.tiles()));
      return;
    }
    const std::vector<size_t> axes = nest.axes(false);
    Numbers key{threads, nest.lanes()};
    for (const size_t axis : axes) key.push_back(nest.cuts[axis].own());
    const auto [box, is_new] = boxes_.try_emplace(key);
    if (is_new) {
      grow_box(nest, threads);
      box->second = nest.cuts;
    }
    for (const size_t axis : axes) nest.cuts[axis] = box->second[axis];
  }

  // Cuts the longest reduce loop, so that there are about `wanted` blocks. Returns the pieces.
  double cut_into_pieces(Nest& nest, double wanted, double blocks) const {
    const size_t axis = nest.fetch_axis().value();
    const double trips = nest.trips(axis), pieces = std::min(std::floor(wanted / blocks), trips);
    if (pieces < 2 || has(exact_, axis) || has(fixed_, axis)) return 1;
    const double each = std::ceil(trips / pieces);
    nest.piece_axis = axis;
    nest.piece = static_cast<int64_t>(each) * nest.cuts[axis].size();
    return std::ceil(trips / each);
  }

  void add_copies(Nest& nest) const {
    for (const size_t place : copied_) {
      const Copy copy = plan_copy(nest, place);
      double wanted = 1;
      for (size_t axis = 0; axis < nest.cuts.size(); ++axis) {
        if (has(space_.operands[place].access.uses, axis))
          wanted *= static_cast<double>(nest.cuts[axis].adjacent);
      }
      // A thread's own copy must bring vectors, and nothing that it does not use.
      if (nest.is_staged || (copy.lanes > 1 && copy.elements() == wanted))
        nest.copies.push_back(copy);
    }
  }

  // The nest that some numbers stand for. Its price is infinite if it cannot be.
  Nest nest_of(const Numbers& numbers) {
    Nest nest = start_;
    double statements = 1;
    for (size_t axis = 0; axis < nest.cuts.size(); ++axis) {
      const int64_t share = numbers[kOwn + axis];
      Cut& cut = nest.cuts[axis];
      cut.adjacent = axis == nest.lane_axis ? numbers[kLanes] : adjacent_of(axis, share);
      cut.steps = axis == nest.lane_axis ? share : share / cut.adjacent;
      statements *= static_cast<double>(cut.own());
      if (!is_exact(nest, axis)) return nest;
    }
    if (statements > (nest.is_staged ? kMostStaged : kMostDirect)) return nest;
    share_terms(nest, std::min(numbers[kTermThreads], numbers[kThreads]));
    place_threads(nest, numbers[kThreads] / nest.threads(true));

    const Multiprocessor& chip = setting_.chip;
    const double blocks = std::ceil(nest.tiles() / static_cast<double>(nest.spread));
    const double wanted = static_cast<double>(numbers[kBlocksEach]) * chip.count;
    const double pieces = wanted > 0 ? cut_into_pieces(nest, wanted, blocks) : 1;
    add_copies(nest);
    if (nest.copied_bytes() > kSharedBudget) return nest;
    nest.price = price_of_launch(block_of(nest, setting_), blocks * pieces, memory_bytes_, chip);
    if (nest.piece_axis)
      nest.price.cycles += price_of_handover(pieces * space_.results[0].tensor_bytes, chip);
    return nest;
  }

  // Every nest takes one launch, so that says nothing.
  Cycles time_of(const Numbers& numbers) {
    auto known = seen_.find(numbers);
    if (known == seen_.end()) known = seen_.emplace(numbers, nest_of(numbers)).first;
    return known->second.price.cycles - setting_.chip.launch_cycles;
  }

  // The search's end, and then the next cheapest, for the tuner.
  std::vector<Nest> ranked(const Numbers& end) const {
    std::vector<Nest> nests{seen_.at(end)};
    if (std::isinf(nests[0].price.cycles)) return {};
    while (nests.size() < kNestsFromEachStart) {
      const Nest* next = nullptr;
      for (const Nest& nest : seen_ | std::views::values) {
        if (nest.price.cycles > nests.back().price.cycles &&
            nest.price.cycles < (next != nullptr ? next->price.cycles : INFINITY))
          next = &nest;
      }
      if (next == nullptr) break;
      nests.push_back(*next);
    }
    return nests;
  }

  Nest start_;
  const Space& space_;
  Form form_;
  const Setting& setting_;
  double memory_bytes_;
  AxisSet free_;
  AxisSet fixed_ = 0, exact_ = 0;  // of which a block takes one index, and a divisor
  std::vector<size_t> copied_;
  std::vector<Numbers> options_;
  Numbers best_;
  std::map<Numbers, Nest> seen_;
  std::map<Numbers, std::vector<Cut>> boxes_;
};

// Threads can fetch together only if they all take the same trips, along axes that make boxes.
bool may_stage(const Nest& nest) {
  const Space& space = *nest.space;
  const auto is_plain = [](const Extent& axis) { return axis.after == 0 && !axis.is_from_data; };
  return nest.lane_axis && !nest.has_terms_on_x() && space.may_vectorize && space.may_reorder &&
         (space.is_map() || space.operands.size() > 1) &&
         std::ranges::all_of(space.reshapes, is_split) && std::ranges::all_of(space.axes, is_plain);
}

// Threads take the tiles of constant axes in a line. A symbolic axis would leave the others no
// bounds, so it keeps its loop.
void fill_block(Nest& nest, int64_t width, int64_t threads) {
  constexpr double kMostRepeats = 4;
  for (const size_t axis : nest.axes(false)) {
    const bool is_constant = nest.space->axes[axis].is_constant;
    if (!is_constant && axis == nest.lane_axis) {
      nest.cuts[axis].threads = width;
      if (nest.lanes() > 1 && nest.axes(true).empty()) nest.cuts[axis].steps = kMostRepeats;
      threads /= width;
    }
    if (!is_constant || nest.trips(axis) == 1) nest.serial |= only(axis);
  }
  const double tiles = nest.tiles(), row = static_cast<double>(width);
  nest.spread = static_cast<int64_t>(
      std::min(static_cast<double>(threads), tiles > row ? std::ceil(tiles / row) * row : tiles));
  const double rounds = std::ceil(tiles / static_cast<double>(nest.spread));
  if (nest.axes(true).empty() && nest.space->may_vectorize)
    nest.repeats = static_cast<int64_t>(std::ceil(rounds / std::ceil(rounds / kMostRepeats)));
}

// A few trips at a time, or all of a short loop.
void unroll_terms(Nest& nest) {
  constexpr double kShort = 8, kAtOnce = 4;
  const std::vector<size_t> axes = nest.axes(true);
  if (axes.empty() || !has(free_axes(*nest.space), axes.back())) return;
  const double trips = nest.trips(axes.back());
  Cut& cut = nest.cuts[axes.back()];
  (nest.has_terms_on_x() ? cut.steps : cut.adjacent) =
      static_cast<int64_t>(trips <= kShort ? trips : kAtOnce);
}

}  // namespace

std::vector<Nest> best_nests(const std::vector<Space>& spaces, const Setting& setting) {
  const double bytes = memory_bytes({spaces.data()}, setting);
  std::vector<Nest> all;
  for (const Form form : {Form::Staged, Form::Spread, Form::Box}) {
    for (const Space& space : spaces) {
      Nest start{std::make_shared<Space>(space), std::vector<Cut>(space.axes.size())};
      for (const std::optional<size_t>& lane_axis : lane_axes(space)) {
        start.lane_axis = lane_axis;
        if (form == Form::Staged && !may_stage(start)) continue;
        const Cycles rival =
            all.empty() ? INFINITY : all[0].price.cycles - setting.chip.launch_cycles;
        for (Nest& nest : Descent(start, form, setting, bytes).run(rival)) {
          const auto is_same = [&](const Nest& other) {
            return other.price.cycles == nest.price.cycles;
          };
          if (std::ranges::none_of(all, is_same)) all.push_back(std::move(nest));
        }
        keep_least(all, kNestsToKeep, [](const Nest& nest) { return nest.price.cycles; });
      }
    }
  }
  if (!all.empty()) return all;
  // Even one result takes more registers than a thread has.
  Nest plain{std::make_shared<Space>(spaces[0]), std::vector<Cut>(spaces[0].axes.size())};
  plain.spread = static_cast<int64_t>(std::min<double>(kBlockThreads, plain.tiles()));
  return {plain};
}

Nest best_nest_in_block(const std::shared_ptr<const Space>& space, int64_t width, int64_t height,
                        double blocks, const Setting& setting) {
  const Nest start{
      .space = space, .cuts = std::vector<Cut>(space->axes.size()), .block_width = width};
  Nest best = start;
  const auto consider = [&](std::optional<size_t> lane_axis, int64_t lanes, bool shares_terms) {
    Nest nest = start;
    nest.lane_axis = lane_axis;
    if (lane_axis) nest.cuts[*lane_axis].adjacent = lanes;
    if (shares_terms) share_terms(nest, nest.has_terms_on_x() ? width : height);
    if (shares_terms && nest.threads(true) == 1) return;
    unroll_terms(nest);
    fill_block(nest, width,
               !shares_terms           ? width * height
               : nest.has_terms_on_x() ? height
                                       : width);
    nest.price = price_of_launch(block_of(nest, setting), blocks, 0, setting.chip);
    if (nest.price.cycles < best.price.cycles) best = std::move(nest);
  };
  for (const std::optional<size_t>& lane_axis : lane_axes(*space)) {
    const int64_t widest = widest_lanes(*space, lane_axis);
    for (const bool shares_terms : {false, true}) {
      consider(lane_axis, widest, shares_terms);
      if (widest > 1) consider(lane_axis, 1, shares_terms);
    }
  }
  return best;
}

}  // namespace tenter::autoschedule::gpu
