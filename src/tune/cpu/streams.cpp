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
constexpr int64_t kPageBytes = 4096;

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

// In `steps`, prefetches each input that the cache cannot hold and that is read only along `axis`.
// Looking past the end of a row reaches the next one.
void prefetch_inputs(const Job& job, Stage stage, const Axis& axis, const Axis& steps,
                     int64_t distance) {
  const Tuple reads = ir::find_all(job.definition.expressions(), ir::Op::Read);
  for (const Expr& read : reads) {
    const Tensor& input = read->tensor();
    const auto is_of_input = [&](const Expr& other) { return other->tensor() == input; };
    const auto is_simple = [](const Expr& index) { return index->args.empty(); };
    const double bytes = estimate(input.shape()) * input.dtype().bytes();
    if (input->kind == ir::Operation::Kind::Placeholder &&
        bytes > static_cast<double>(job.machine.l2_bytes) && read->args.back().same_as(axis) &&
        std::ranges::all_of(read->args, is_simple) &&
        std::ranges::count_if(reads, is_of_input) == 1 && job.choose("prefetch", 1, {0, 1}) == 1) {
      stage.prefetch(input, steps, std::min(distance, kElementsOfATask));
    }
  }
}

// A store waits for its line, and hardware prefetchers do not look far enough ahead for stores.
void prefetch_result(const Job& job, const Axis& steps, int64_t width) {
  const int64_t bytes = job.tensor.dtype().bytes();
  const double total = estimate(job.definition.shape) * static_cast<double>(bytes);
  if (job.is_attached || job.has_slow_pass || total < 4 * static_cast<double>(job.machine.l2_bytes))
    return;
  const int64_t pages = job.choose("pages_ahead", 2, {0, 1, 4});
  if (pages != 0) job.stage().prefetch(job.tensor, steps, pages * kPageBytes / bytes / width);
}

// Whether to write a map's rows of `run` elements around the caches, which it would only flush.
bool is_worth_streaming(const Job& job, int64_t run) {
  const int64_t bytes = job.tensor.dtype().bytes();
  // With a symbolic shape, each call decides.
  const bool is_known = ir::product(job.definition.shape).as_int().has_value();
  const double total =
      is_known ? estimate(job.definition.shape) * static_cast<double>(bytes) : INFINITY;
  // A server's figure is for all its dies, but a core fills only its own die's share.
  const auto cache = static_cast<double>(std::min<int64_t>(job.machine.l3_bytes, 32 << 20));
  const bool has_whole_lines = run * bytes % 64 == 0 || run > kElementsOfATask;
  return job.schedule->stages[job.index].is_output && total >= cache / 8 &&
         job.choose("stream",
                    total >= cache * 0.75 && has_whole_lines && !job.has_slow_pass ? 1 : 0,
                    {0, 1}) == 1;
}

// Gives `tensor`, which reduces over `axis`, partial results in `width` lanes, and returns them.
Tensor reduce_in_lanes(const Job& job, const Tensor& tensor, const Axis& axis, int64_t width,
                       const std::optional<Axis>& place, bool has_rows) {
  Stage stage = job.schedule[tensor];
  Tensor partial = job.schedule.rfactor(tensor, stage.split(axis, width)[1], stage.axes().size());
  Stage lanes = job.schedule[partial];
  const std::vector<Axis> axes = lanes.axes();
  std::vector<Axis> order = lanes.reduce_axes();
  order.insert(order.end(), axes.end() - (has_rows ? 2 : 1), axes.end());
  lanes.reorder(order).vectorize(order.back());
  if (has_rows) lanes.unroll(order.end()[-2]);
  if (place) lanes.compute_at(stage, *place).set_scope(Scope::Local);
  return partial;
}

}  // namespace

void schedule_map(const Job& job, size_t pinned) {
  Stage stage = job.stage();
  // A loop over strips comes before the loops over the dimensions.
  std::vector<Axis> axes = stage.axes();
  if (const std::vector<Axis> loops = stage.loops(); pinned == 0)
    axes.assign(loops.end() - std::ssize(axes), loops.end());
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
  const bool is_heavy = job.is_heavy_map();
  const int64_t preferred = is_heavy && (run % (4 * job.lanes()) == 0 || run > 32 * job.lanes()) ? 4
                            : run % (2 * job.lanes()) == 0 || run > 32 * job.lanes()             ? 2
                                                                                     : 1;
  const int64_t width =
      lanes_within(job.choose("vectors", preferred, {1, 2, 4}) * job.lanes(), run);
  std::vector<Axis> outer(at(pinned), at(first));
  auto [steps, lanes] = stage.split(row, width);
  stage.vectorize(lanes);
  const auto across = transposed_axis(job, pinned, first == last ? last : 0);

  const bool is_streamed = !across && is_worth_streaming(job, run);
  if (is_streamed) stage.stream_stores();
  if (across) {
    const auto [block, within] = stage.split(axes[*across], job.choose("block", 32, {8, 16, 64}));
    outer[*across - pinned] = block;
    std::vector<Axis> order = outer;
    order.insert(order.end(), {steps, within, lanes});
    stage.reorder(order);
  } else if (pinned == 0 && job.is_worth_threads() &&
             (outer.empty() || run > 4 * kElementsOfATask)) {
    const auto [task, within] = stage.split(steps, std::max<int64_t>(kElementsOfATask / width, 1));
    outer.push_back(task);
    steps = within;
  }
  if (pinned == 0) run_in_parallel(job, stage, outer);
  // Hardware prefetchers stop while a row's other passes run, and fall behind streamed stores.
  if (last + 1 == axes.size() &&
      (is_streamed || (job.is_attached ? is_heavy : pinned != 0 && !job.has_slow_pass))) {
    constexpr int64_t kAhead = 1024;
    const bool has_passes = pinned != 0 || job.is_attached;
    prefetch_inputs(job, stage, job.definition.axes.back(), steps,
                    (has_passes ? run : kAhead) / width + 1);
  }
  if (!is_streamed && !across) prefetch_result(job, steps, width);
  // A slow pass also has the time to fetch the lines that a quick one will write.
  if (job.sink && is_heavy && job.choose("prefetch_sink", 1, {0, 1}) == 1)
    stage.prefetch(*job.sink, steps, 0);
}

void schedule_scatter(const Job& job) {
  if (!has_plain_bounds(job.definition) || has_inner_reduction(job.definition)) return;
  Stage stage = job.stage();
  // Axes that index the result directly keep its order, on either side of those that collide.
  std::vector<Axis> outer, inner, tile;
  bool is_past = false;
  for (const Expr& index : *job.definition.destination) {
    const auto is_it = [&](const Axis& axis) { return axis.same_as(index); };
    const bool is_direct = std::ranges::any_of(stage.axes(), is_it);
    is_past = is_past || (!is_direct && !index.as_int());
    if (is_direct && std::ranges::none_of(outer, is_it) && std::ranges::none_of(inner, is_it))
      (is_past ? inner : outer).emplace_back(index);
  }
  std::vector<Axis>& last = inner.empty() ? outer : inner;
  if (!last.empty()) {
    // With no contiguous lanes, several rows at least keep updates of one element apart.
    const bool is_contiguous = last.back().same_as(job.definition.destination->back());
    const auto [steps, within] = stage.split(
        last.back(), lanes_within(is_contiguous ? 2 * job.lanes() : 4,
                                  std::max<int64_t>(estimate(last.back().extent()), 1)));
    is_contiguous ? stage.vectorize(within) : stage.unroll(within);
    last.back() = steps;
    tile.push_back(within);
  }
  Shape tasks;
  for (const Axis& axis : outer) tasks.push_back(axis.extent());
  if (!inner.empty() && estimate(tasks) < 8 && estimate(inner[0].extent()) >= 32) {
    const auto [part, within] = stage.split_parts(inner[0], 8);
    outer.push_back(part);
    inner[0] = within;
  }
  std::vector<Axis> order = outer;
  for (const Axis& axis : stage.reduce_axes()) {
    const bool is_tap = axis.extent().as_int().value_or(INT64_MAX) <= 4 && tile.size() < 3;
    is_tap ? void(tile.insert(tile.begin(), axis)) : order.push_back(axis);
    if (is_tap) stage.unroll(axis);
  }
  order.insert(order.end(), inner.begin(), inner.end());
  order.insert(order.end(), tile.begin(), tile.end());
  stage.reorder(order);
  run_in_parallel(job, stage, outer);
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
          static_cast<int64_t>(std::ceil(2 * kElementsOfATask / std::max(inner, 1.0)));
      const auto [task, within] = job.stage().split(reduce[0], piece);
      tensor = job.schedule.rfactor(tensor, task, 0);
      reduce[0] = within;
    }
  }
  Stage stage = job.schedule[tensor];
  std::vector<Axis> outer = stage.axes();
  if (!along) return pinned == 0 ? run_in_parallel(job, stage, outer) : void();

  // Several rows at once draw more from memory than one can, and share the reads that they can.
  const bool is_tuple = job.definition.reduction->sources.size() > 1;
  const int64_t registers = is_tuple ? 4 : 8;
  const int64_t extent = estimate(job.definition.reduction->domain[*along].extent);
  const int64_t row_bytes = extent / job.lanes() * job.machine.vector_bytes;
  const bool may_take_rows = pinned == 0 && !job.is_attached && !outer.empty() &&
                             estimate(outer.back().extent()) >= registers &&
                             (is_tuple || 4 * row_bytes > 3 * kPageBytes);
  const int64_t rows = may_take_rows ? job.choose("rows", registers, {1, 2, 4, 8}) : 1;
  std::optional<Axis> row;
  if (rows > 1) {
    const auto [block, within] = stage.split(outer.back(), rows);
    outer.back() = block;
    row = within;
  }
  if (pinned == 0) run_in_parallel(job, stage, outer);

  // Several vectors of partial results hide the latency of the combiner, and then fold into one.
  const bool is_short = extent < 16 * job.lanes() || is_tuple;
  const int64_t vectors = job.choose("vectors", is_short || rows > 1 ? 1 : 4, {1, 2, 4, 8});
  const size_t around = stage.loops().size() - reduce.size() - (rows > 1 ? 1 : 0);
  const auto place = around > 0 ? std::optional(stage.loops()[around - 1]) : std::nullopt;
  const Tensor partial =
      reduce_in_lanes(job, tensor, reduce[*along], vectors * job.lanes(), place, rows > 1);
  if (rows > 1 && tensor == job.tensor) {
    // Short rows end before a hardware prefetcher has learnt them, so they ask for the next few.

    Stage lanes = job.schedule[partial];
    prefetch_inputs(
        job, lanes, job.definition.reduction->domain[*along].axis, lanes.reduce_axes().back(),
        (row_bytes <= kPageBytes ? rows * extent : 16 * job.lanes()) / (vectors * job.lanes()));
  }
  if (vectors > 1) {
    Stage fold = job.schedule[reduce_in_lanes(job, tensor, stage.reduce_axes()[0], job.lanes(),
                                              place, false)];
    fold.unroll(fold.reduce_axes()[0]);
  }
  stage.unroll(stage.reduce_axes()[0]);
  // Scalar code would choose between tuples by branches.
  if (row && is_tuple) stage.vectorize(*row);
}

}  // namespace tenter::tuning::cpu
