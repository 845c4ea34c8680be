#include "autoschedule/gpu/nest_family.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>
#include <tuple>

namespace tenter::autoschedule::gpu {
namespace {

// The most statements in a thread's tile. One that reads global memory gains nothing from more.
constexpr int64_t kMostStaged = 1024, kMostDirect = 128;

// The axes of a space that tiles must divide: the parts of the stage's `exact` axes, and the inner
// parts of any that it has split.
AxisSet exact_axes(const Space& space, AxisSet exact) {
  for (const Reshape& step : space.reshapes) {
    const AxisSet before = only(step.axis + 1) - 1;
    exact = (exact & before) | (exact & ~before) << 1 | only(step.axis + 1);
  }
  return exact;
}

}  // namespace

NestFamily::NestFamily(Nest start, Form form, const Setting& setting, double memory_bytes)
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
  if (start_.is_staged) {
    // A box has constant sides only where its indices take even steps.
    for (const size_t place : copied_) {
      const Access& access = space_.operands[place].access;
      fixed_ |= access.uneven;
      exact_ |= std::ranges::find(setting.copyable, access.tensor, &Copyable::tensor)->exact;
    }
    free_ &= ~fixed_;
    exact_ = exact_axes(space_, exact_);
  }
  list_options();
}

// Takes short reduce axes whole, and a sector's worth of the longest.
NestFamily::Numbers NestFamily::with_deep_fetches(Numbers numbers) const {
  constexpr int64_t kDeep = 8;
  for (const size_t axis : start_.axes(true)) {
    if (axis != start_.fetch_axis() && space_.axes[axis].count > kDeep) continue;
    for (const int64_t share : options_[kOwn + axis]) {
      if (share <= kDeep) numbers[kOwn + axis] = share;
    }
  }
  return numbers;
}

// A reduction copies only to shared memory. A map copies only what is strided along its lanes.
bool NestFamily::may_copy(const Access& access) const {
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
bool NestFamily::has_window(size_t axis) const {
  return std::ranges::any_of(copied_, [&](size_t place) {
    return std::ranges::any_of(space_.operands[place].access.indices, [&](const auto& index) {
      return has(index.uses, axis) && index.uses != only(axis);
    });
  });
}

// Powers of two, and the divisors of a short axis, whose padding would cost much.
std::vector<int64_t> NestFamily::shares_of(size_t axis) const {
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

void NestFamily::list_options() {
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
int64_t NestFamily::adjacent_of(size_t axis, int64_t share) const {
  if (!start_.is_staged || space_.axes[axis].is_reduce || has_window(axis)) return share;
  int64_t adjacent = 1;
  for (const size_t place : copied_) {
    const Access& access = space_.operands[place].access;
    if (access.strides[axis] == 1)
      adjacent = std::gcd(share, target::vector_lanes(access.tensor.dtype()));
  }
  return adjacent;
}

bool NestFamily::is_exact(const Nest& nest, size_t axis) const {
  return !has(exact_, axis) ||
         std::fmod(nest.count(axis), static_cast<double>(nest.cuts[axis].size())) == 0;
}

// The bytes of the lines that a warp or a block touches, for each result that is not padding.
double NestFamily::traffic(const Nest& nest, bool is_warp) const {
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
void NestFamily::grow_box(Nest& nest, int64_t most) const {
  // Past two warps, a box grows only if the traffic for each result rises less steeply than this.
  constexpr double kSteepestRise = 0.01, kTie = kSteepestRise / 100;
  const std::vector<size_t> axes = nest.axes(false);
  for (int64_t threads = 1;;) {
    const bool is_warp = threads < kWarp;
    const double before = traffic(nest, is_warp);
    int64_t *best = nullptr, best_factor = 1;
    double best_rate = threads < 2 * kWarp ? INFINITY : kSteepestRise;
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
        if (rate < best_rate - kTie)
          std::tie(best, best_factor, best_rate) = std::tuple(&part, factor, rate);
      }
    }
    if (best == nullptr) return;
    *best *= best_factor;
    threads *= best_factor;
  }
}

void NestFamily::place_threads(Nest& nest, int64_t threads) {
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
double NestFamily::cut_into_pieces(Nest& nest, double wanted, double blocks) const {
  const size_t axis = nest.fetch_axis().value();
  const double trips = nest.trips(axis), pieces = std::min(std::floor(wanted / blocks), trips);
  if (pieces < 2 || has(exact_, axis) || has(fixed_, axis)) return 1;
  const double each = std::ceil(trips / pieces);
  nest.piece_axis = axis;
  nest.piece = static_cast<int64_t>(each) * nest.cuts[axis].size();
  return std::ceil(trips / each);
}

void NestFamily::add_copies(Nest& nest) const {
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

Nest NestFamily::nest_of(const Numbers& numbers) {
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

}  // namespace tenter::autoschedule::gpu
