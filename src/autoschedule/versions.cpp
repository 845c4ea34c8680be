// Gives small sizes versions of their own, where the schedule for large ones serves them badly.
#include <algorithm>

#include "autoschedule/constants.h"
#include "autoschedule/sketch.h"
#include "ir/operation.h"
#include "schedule/state.h"

namespace tenter::autoschedule {
namespace {

// Each size that is tried takes another sketch, and each version adds to the time of compiling.
constexpr size_t kMostSizes = 3;
constexpr double kLeastSpeedup = 1.5;
// A version is made for the first of these, and serves as many of the others as it is faster for.
constexpr int64_t kSmallSizes[] = {2, 4, 8, 16, 32, 64};
// The share of large constants that each version may keep copies of.
constexpr double kSpareShare = 0.05;

// A dimension of an input that is just a size.
struct Sized {
  Tensor tensor;
  size_t dimension;

  const Expr& size() const { return tensor.shape()[dimension]; }
};

std::vector<Sized> open_sizes(const scheduling::State& schedule) {
  std::vector<Sized> found;
  for (const Tensor& tensor : schedule.tensors) {
    for (size_t d = 0; d < tensor.shape().size() && found.size() < kMostSizes; ++d) {
      const Expr& extent = tensor.shape()[d];
      const auto is_same = [&](const Sized& other) { return other.size().same_as(extent); };
      if (tensor->kind == ir::Operation::Kind::Placeholder && extent->op == ir::Op::Variable &&
          !typical_value(extent) && std::ranges::none_of(found, is_same)) {
        found.push_back({tensor, d});
      }
    }
  }
  return found;
}

void replay_into(Schedule& whole, const Schedule& part) {
  for (const scheduling::Step& step : part->trace) apply(*whole.operator->(), step);
  whole->expected = part->expected;
}

}  // namespace

Schedule with_versions(Schedule general, const TimeModel& general_time, const Machine& machine) {
  // Each version would pack the constants in its own way. Where they are large, the small versions
  // read them as they are given, and are made only if the general one does so too.
  const auto spare = static_cast<double>(target::last_cache_bytes(machine));
  const double given = bytes_of_constants(*general.operator->());
  const auto copies_too_much = [&](const Schedule& version) {
    return given > spare && bytes_made_from_constants(*version.operator->()) > kSpareShare * given;
  };
  if (copies_too_much(general)) return general;
  const HeldCopies held_copies(given <= spare);

  std::optional<Schedule> whole;
  for (const Sized& sized : open_sizes(*general.operator->())) {
    const auto at = [&](int64_t value) { return ir::ExprMap<int64_t>{{sized.size(), value}}; };
    const AssumedSizes smallest(at(kSmallSizes[0]));
    Schedule small(general->outputs);
    Trial defaults;
    const TimeModel small_time = finish_schedule(small, machine, defaults);
    if (general_time() <= kLeastSpeedup * small_time() || copies_too_much(small)) continue;
    int64_t most = 0;
    for (const int64_t value : kSmallSizes) {
      const AssumedSizes larger(at(value));
      if (small_time() >= general_time()) break;
      most = value;
    }
    if (!whole) whole.emplace(general->outputs);
    replay_into(*whole, small);
    whole->specialize(sized.tensor, sized.dimension, most);
  }
  if (!whole) return general;
  replay_into(*whole, general);
  return std::move(*whole);
}

}  // namespace tenter::autoschedule
