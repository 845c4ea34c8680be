// Counts the iterations of a loop nest. Loops are tied if one's extent uses the other, or a
// condition uses both. Each group of tied loops is walked alone, and the groups' counts multiply.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "inspect/work.h"
#include "ir/walk.h"
#include "runtime/size_formula.h"

namespace tenter::inspect {
namespace {

constexpr double kMostSamples = 1 << 16;

// Loops that are tied together, and the conditions on them.
struct Group {
  std::vector<std::pair<size_t, runtime::SizeFormula>> loops;  // places in the space, and extents
  std::vector<runtime::SizeFormula> conditions;

  double count(size_t level, std::vector<int64_t>& point, double budget) const {
    if (level == loops.size()) {
      return std::ranges::all_of(conditions, [&](const auto& holds) { return holds(point) != 0; });
    }
    const auto extent = static_cast<double>(std::max<int64_t>(loops[level].second(point), 0));
    if (extent == 0 || (level + 1 == loops.size() && conditions.empty())) return extent;
    const double share = std::pow(budget, 1 / static_cast<double>(loops.size() - level));
    const double samples = std::clamp(std::floor(share), 1.0, extent);
    double total = 0;
    for (int sample = 0; sample < samples; ++sample) {
      point[loops[level].first] = static_cast<int64_t>((sample + 0.5) * extent / samples);
      total += count(level + 1, point, budget / samples);
    }
    return total * extent / samples;
  }
};

}  // namespace

double count_points(const Space& space) {
  // One more group than loops: the last is for conditions on no loop.
  const size_t depth = space.variables.size();
  std::vector<size_t> group_of(depth + 1);
  std::iota(group_of.begin(), group_of.end(), 0);
  const auto tie = [&](const Expr& expr, size_t loop) {
    for (size_t other = 0; other < depth; ++other) {
      if (!ir::uses(expr, space.variables[other])) continue;
      if (loop == depth) loop = other;
      std::ranges::replace(group_of, size_t{group_of[other]}, size_t{group_of[loop]});
    }
    return loop;
  };
  Tuple extents = space.extents;
  for (size_t loop = 0; loop < depth; ++loop) {
    if (extents[loop]->reads_memory()) extents[loop] = ir::constant(i64, 1);
    tie(extents[loop], loop);
  }
  std::vector<std::pair<Expr, size_t>> conditions;
  for (const Expr& condition : ir::conjuncts(ir::all_of(space.conditions))) {
    if (!condition->reads_memory()) conditions.emplace_back(condition, tie(condition, depth));
  }

  std::vector<Group> groups(depth + 1);
  for (size_t loop = 0; loop < depth; ++loop) {
    groups[group_of[loop]].loops.emplace_back(loop,
                                              runtime::SizeFormula(extents[loop], space.variables));
  }
  for (const auto& [condition, loop] : conditions) {
    groups[group_of[loop]].conditions.emplace_back(condition, space.variables);
  }
  std::vector<int64_t> point(depth);
  double points = 1;
  for (const Group& group : groups) points *= group.count(0, point, kMostSamples);
  return points;
}

}  // namespace tenter::inspect
