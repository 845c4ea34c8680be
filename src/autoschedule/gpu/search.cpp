// Finds cheap nests for a stage that is a kernel of its own. Within each family of nests, one or
// two numbers change at a time, for as long as the price falls.
#include <algorithm>
#include <map>
#include <ranges>

#include "autoschedule/gpu/nest_family.h"
#include "autoschedule/sort_by.h"

namespace tenter::autoschedule::gpu {
namespace {

// The model is rough, so a change must save this share of the time.
constexpr double kLeastGain = 0.01;
// A family is given up if single changes leave it this many times as slow as the best so far.
constexpr double kHopeless = 2;
constexpr size_t kNestsOfAFamily = 4, kNestsToKeep = 16;

using Numbers = NestFamily::Numbers;

// A coordinate descent over one family.
class Descent {
 public:
  Descent(NestFamily family, const Multiprocessor& chip)
      : family_(std::move(family)), launch_(chip.launch_cycles) {}

  // The best nests that it met, the cheapest first. It gives up if it stays far above `rival`.
  std::vector<Nest> run(Cycles rival) {
    if (family_.is_empty()) return {};
    Numbers least;
    for (const Numbers& values : family_.options()) least.push_back(values[0]);
    const Numbers from_least = descend(least, rival);
    const Numbers from_deep = descend(family_.with_deep_fetches(least), rival);
    return ranked(time_of(from_deep) < time_of(from_least) ? from_deep : from_least);
  }

 private:
  Numbers descend(const Numbers& first, Cycles rival) {
    best_ = first;
    while (change_one() || (time_of(best_) < kHopeless * rival && change_two())) {
    }
    return best_;
  }

  // Keeps the changes if they lower the price.
  bool try_with(std::initializer_list<std::pair<size_t, int64_t>> changes) {
    Numbers tried = best_;
    for (const auto& [number, value] : changes) tried[number] = value;
    if (time_of(tried) >= time_of(best_) * (1 - kLeastGain)) return false;
    best_ = tried;
    return true;
  }

  // The option before the present one, and those after it as far as the next even one.
  Numbers neighbours(size_t number) const {
    const Numbers& all = family_.options()[number];
    const auto now = std::ranges::find(all, best_[number]);
    Numbers found;
    if (now != all.begin()) found.push_back(now[-1]);
    for (auto next = now + 1; next != all.end(); ++next) {
      found.push_back(*next);
      if (*next % 2 == 0) break;
    }
    return found;
  }

  // The axes' shares move one step at a time and in turn, which keeps a tile near square.
  bool change_one() {
    bool has_changed = false;
    for (size_t n = 0; n < best_.size(); ++n) {
      for (const int64_t value : n < NestFamily::kOwn ? family_.options()[n] : neighbours(n))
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

  // Without the launch, which every nest takes alike.
  Cycles time_of(const Numbers& numbers) {
    auto known = seen_.find(numbers);
    if (known == seen_.end()) known = seen_.emplace(numbers, family_.nest_of(numbers)).first;
    return known->second.price.cycles - launch_;
  }

  // The search's end, and then the next cheapest, for the tuner.
  std::vector<Nest> ranked(const Numbers& end) const {
    std::vector<Nest> nests{seen_.at(end)};
    if (std::isinf(nests[0].price.cycles)) return {};
    while (nests.size() < kNestsOfAFamily) {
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

  NestFamily family_;
  Cycles launch_;
  Numbers best_;
  std::map<Numbers, Nest> seen_;
};

// Threads can fetch together only if they all take the same trips, along axes that make boxes.
bool may_stage(const Nest& nest) {
  const Space& space = *nest.space;
  const auto is_split = [](const Reshape& step) { return step.kind == Reshape::Kind::Split; };
  const auto is_plain = [](const Extent& axis) { return axis.after == 0 && !axis.is_from_data; };
  return nest.lane_axis && !nest.has_terms_on_x() && space.may_vectorize && space.may_reorder &&
         (space.is_map() || space.operands.size() > 1) &&
         std::ranges::all_of(space.reshapes, is_split) && std::ranges::all_of(space.axes, is_plain);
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
        for (Nest& nest :
             Descent(NestFamily(start, form, setting, bytes), setting.chip).run(rival)) {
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

}  // namespace tenter::autoschedule::gpu
