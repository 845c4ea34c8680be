// Stages that stream through memory: maps, scatters, and reductions along rows.
#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/walk.h"
#include "tune/cpu/sketch.h"

namespace tenter::tuning::cpu {
namespace {

// Elements of one long loop that make a task for a thread.
constexpr int64_t kElementsOfATask = 1 << 14;
// Elements this far apart share no cache line.
constexpr int64_t kFarStride = 16;

// At most `wanted` lanes, and no more than an extent can fill.
int64_t lanes_within(int64_t wanted, int64_t extent) {
  return std::min(wanted, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(extent))));
}

// Whether a step along `outer` goes just as far, for every read, as a whole run of `inner`.
bool runs_on(const Job& job, size_t outer, size_t inner, int64_t run) {
  const scheduling::Definition& definition = job.definition;
  bool does = true;
  ir::visit(definition.values, [&](const Expr& e) {
    if (e->op == ir::Op::Read) {
      const auto step = stride_of(e, definition.axes[inner]);
      does = does && step && stride_of(e, definition.axes[outer]) == *step * run;
    }
    does = does && !e.same_as(definition.axes[outer]) && !e.same_as(definition.axes[inner]);
    return does && e->op != ir::Op::Read;
  });
  return does;
}

// The axis along which a transposed read is contiguous, if the map has such a read.
std::optional<size_t> transposed_axis(const Job& job, size_t from, size_t last) {
  for (const Expr& read : reads_in(job.definition)) {
    if (stride_of(read, job.definition.axes[last]).value_or(0) < kFarStride) continue;
    for (size_t d = from; d < last; ++d) {
      if (stride_of(read, job.definition.axes[d]) == 1 && job.extent(d) > 1) return d;
    }
  }
  return std::nullopt;
}

// Gives `tensor`, which reduces over `axis`, partial results in `width` lanes.
void reduce_in_lanes(const Job& job, const Tensor& tensor, const Axis& axis, int64_t width,
                     const std::optional<std::pair<Stage, Axis>>& place) {
  Stage stage = job.schedule[tensor];
  const Tensor partial =
      job.schedule.rfactor(tensor, stage.split(axis, width)[1], stage.axes().size());
  Stage lanes = job.schedule[partial];
  std::vector<Axis> order = lanes.reduce_axes();
  order.push_back(lanes.axes().back());
  lanes.reorder(order).vectorize(order.back());
  if (place) lanes.compute_at(place->first, place->second).set_scope(Scope::Local);
}

}  // namespace

void schedule_map(const Job& job, size_t pinned) {
  Stage stage = job.stage();
  const std::vector<Axis> axes = stage.axes();
  size_t end = axes.size();
  while (end > pinned && job.extent(end - 1) == 1) --end;
  if (end == pinned) return;

  // Rows too short to fill the lanes well are joined, where nothing tells them apart.
  const size_t last = end - 1;
  size_t first = last;
  int64_t run = job.extent(last);
  while (first > pinned && run < 8 * job.lanes() && !job.is_attached &&
         runs_on(job, first - 1, last, run)) {
    run *= job.extent(--first);
  }
  const auto at = [&](size_t d) { return axes.begin() + static_cast<ptrdiff_t>(d); };
  const Axis row = first == last ? axes[last] : stage.fuse({at(first), at(end)});

  // Several vectors at once hide the latency of a long body.
  const int64_t preferred = cost_of(job.definition.values) > 8 && run % (4 * job.lanes()) == 0 ? 4
                            : run % (2 * job.lanes()) == 0 || run > 32 * job.lanes()           ? 2
                                                                                               : 1;
  const int64_t width =
      lanes_within(job.choose("vectors", preferred, {1, 2, 4}) * job.lanes(), run);
  std::vector<Axis> outer(at(pinned), at(first));
  auto [steps, lanes] = stage.split(row, width);
  stage.vectorize(lanes);
  if (const auto across = transposed_axis(job, pinned, first == last ? last : 0)) {
    const auto [block, within] = stage.split(axes[*across], job.choose("block", 32, {8, 16, 64}));
    outer[*across - pinned] = block;
    std::vector<Axis> order = outer;
    order.insert(order.end(), {steps, within, lanes});
    stage.reorder(order);
  } else if (pinned == 0 && job.is_worth_threads() &&
             (outer.empty() || run > 4 * kElementsOfATask)) {
    outer.push_back(stage.split(steps, std::max<int64_t>(kElementsOfATask / width, 1))[0]);
  }
  if (pinned == 0) run_in_parallel(job, stage, outer);
}

void schedule_scatter(const Job& job) {
  if (!has_plain_bounds(job.definition)) return;
  Stage stage = job.stage();
  std::vector<Axis> direct = stage.axes(), order;
  std::optional<Axis> lanes;
  const auto is_last = [&](const Axis& axis) {
    return axis.same_as(job.definition.destination->back());
  };
  if (const auto found = std::ranges::find_if(direct, is_last);
      found != direct.end() && !has_inner_reduction(job.definition)) {
    const auto [steps, within] = stage.split(
        *found, lanes_within(job.lanes(), std::max<int64_t>(estimate(found->extent()), 1)));
    direct.erase(found);
    order = {steps, within};
    lanes = within;
  }
  const std::vector<Axis> colliding = stage.reduce_axes();
  order.insert(order.begin(), colliding.begin(), colliding.end());
  order.insert(order.begin(), direct.begin(), direct.end());
  stage.reorder(order);
  if (lanes) stage.vectorize(*lanes);
  run_in_parallel(job, stage, direct);
}

std::optional<size_t> reduce_lanes(const Job& job) {
  const scheduling::Definition& definition = job.definition;
  if (has_inner_reduction(definition) || !has_plain_bounds(definition)) return std::nullopt;
  const std::vector<ir::Domain>& domain = definition.reduction->domain;
  const std::vector<Tile> tiles = possible_tiles(job, false);
  std::optional<size_t> best;
  double fewest = tiles.empty() ? INFINITY : tiles[0].cycles;
  for (size_t r = 0; r < domain.size() && definition.axes.size() < 12; ++r) {
    const auto extent = static_cast<double>(estimate(domain[r].extent));
    const auto lanes = static_cast<double>(job.lanes());
    if (extent < lanes) continue;
    double loads = 0;
    for (const Expr& read : reads_in(definition)) {
      const auto stride = stride_of(read, domain[r].axis);
      loads += stride == 0 ? 0 : stride == 1 ? 1 : lanes;
    }
    // The lanes must be folded into one for each element.
    const double vectors =
        iterations(definition) / std::max(estimate(definition.shape), 1.0) / lanes;
    const double cycles =
        std::max(loads, 1.0) / 2 * std::ceil(extent / lanes) * lanes / extent + lanes / vectors;
    if (cycles <= fewest) {
      fewest = cycles;
      best = r;
    }
  }
  return best;
}

void schedule_row_reduction(const Job& job, std::optional<size_t> along, size_t pinned) {
  Tensor tensor = job.tensor;
  std::vector<Axis> reduce = job.stage().reduce_axes();
  if (along) {
    // With too few elements to share out, the threads share the reduction.
    constexpr double kFewElements = 8;
    const int64_t extent = estimate(reduce[0].extent());
    if (pinned == 0 && job.is_worth_threads() && estimate(job.definition.shape) < kFewElements) {
      const double inner =
          iterations(job.definition) /
          std::max(estimate(job.definition.shape) * static_cast<double>(extent), 1.0);
      const auto piece =
          static_cast<int64_t>(std::ceil(4 * kElementsOfATask / std::max(inner, 1.0)));
      const auto [task, within] = job.stage().split(reduce[0], piece);
      tensor = job.schedule.rfactor(tensor, task, 0);
      reduce[0] = within;
    }
  }
  Stage stage = job.schedule[tensor];
  if (pinned == 0) run_in_parallel(job, stage, stage.axes());
  if (!along) return;

  // Several vectors of partial results hide the latency of the combiner, and then fold into one.
  const int64_t extent = estimate(job.definition.reduction->domain[*along].extent);
  const int64_t most = job.definition.reduction->sources.size() > 1 ? 2 : 4;
  const int64_t vectors =
      job.choose("vectors", extent >= 16 * job.lanes() ? most : 1, {1, 2, 4, 8});
  const size_t spatial = stage.loops().size() - reduce.size();
  std::optional<std::pair<Stage, Axis>> place;
  if (spatial > 0) place = {stage, stage.loops()[spatial - 1]};
  reduce_in_lanes(job, tensor, reduce[*along], vectors * job.lanes(), place);
  if (vectors > 1) reduce_in_lanes(job, tensor, stage.reduce_axes()[0], job.lanes(), place);
  stage.unroll(stage.reduce_axes()[0]);
}

}  // namespace tenter::tuning::cpu
