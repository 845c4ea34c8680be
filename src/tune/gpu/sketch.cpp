// Each group of stages is one kernel, in one of four forms: tiles of a contraction, rows that
// several threads share, elements that each belong to one thread, or a scatter.
#include <algorithm>

#include "ir/limits.h"
#include "ir/walk.h"
#include "tune/gpu/reuse.h"
#include "tune/gpu/tiles.h"
#include "tune/sketch.h"

namespace tenter::tuning::gpu {
namespace {

using scheduling::Definition;

constexpr int64_t kBlockThreads = 256;
// A GPU does about this many operations while an element goes to its memory and back.
constexpr double kCostOfStoring = 64;

int64_t round_down_to_power(int64_t n) { return round_up_to_power(n / 2 + 1); }

// The elements in 16 bytes of the widest tensor that it reads or, for a map, writes.
int64_t vector_width(const Definition& definition) {
  int bytes = 1;
  for (const Expr& read : reads_in(definition)) bytes = std::max(bytes, read.dtype().bytes());
  for (const Expr& value : definition.values) bytes = std::max(bytes, value.dtype().bytes());
  return has_plain_bounds(definition) && !has_inner_reduction(definition) ? 16 / bytes : 1;
}

// Whether the steps of a reduction, and not its results, are neighbours in its largest input.
bool reduces_along_memory(const Definition& definition) {
  const auto size = [](const Expr& read) { return estimate(read->tensor().shape()); };
  const Tuple reads = reads_in(definition);
  if (reads.empty() || points(definition.axes) == 1) return true;
  const Expr largest = std::ranges::max(reads, {}, size);
  const std::vector<Axis> domain = domain_axes(definition);
  const int64_t between_results = std::abs(stride_of(largest, definition.axes.back()).value_or(0));
  const bool is_window = between_results == 1 || between_results == 2;
  return ir::uses_any(contiguous_index(largest), {domain.begin(), domain.end()}) && !is_window;
}

// A long reduction with too few results to fill the chip first reduces pieces, in a kernel before.
void split_across_blocks(const Sketch& sketch, const Tensor& tensor) {
  const Definition definition = sketch.definition(tensor);
  const std::vector<Axis> domain = domain_axes(definition);
  if (domain.empty() || definition.destination || !has_plain_bounds(definition)) return;
  const bool is_tiled = find_reuse(definition).has_value();
  const bool has_own_block = !is_tiled && reduces_along_memory(definition);
  const int64_t per_block = is_tiled ? 4096 : has_own_block ? 1 : kWarpThreads;
  const int64_t blocks = points(definition.axes) / per_block + 1;
  if (blocks > sketch.machine.multiprocessors || definition.axes.size() == ir::kMaxRank) return;
  if (is_tiled && domain.size() > 1) return;  // fused, its indices would no longer be affine

  const int64_t steps = points(domain), pieces = sketch.machine.multiprocessors * 8 / blocks;
  const int64_t piece =
      std::max<int64_t>(has_own_block ? 8192 : 256, round_up_to_power(steps / pieces));
  const auto is_symbolic = [](const Axis& axis) { return !axis.extent().as_int(); };
  if (steps < 4 * piece && std::ranges::none_of(domain, is_symbolic)) return;
  Stage stage = sketch.s[tensor];
  sketch.s.rfactor(tensor, stage.split(fused(stage, domain), std::min(piece, ir::kMaxExtent))[0]);
}

// ---- Rows

// How the threads of a block share rows.
struct RowPlan {
  int64_t lanes = 1;   // threads for each row
  bool along = false;  // whether they are neighbours in a warp, as they are in memory
  Gpu lane_index() const { return along ? Gpu::ThreadX : Gpu::ThreadY; }
  Gpu row_index() const { return along ? Gpu::ThreadY : Gpu::ThreadX; }

  // How many steps over `length` elements to unroll, so that their loads are in flight together.
  int64_t in_flight(int64_t length, int64_t width) const {
    return std::min<int64_t>(width > 1 ? 4 : 8, (length - 1) / (lanes * width) + 1);
  }
};

RowPlan plan_rows(const Sketch& sketch, const Tensor& tensor, int64_t columns) {
  const Definition definition = sketch.definition(tensor);
  const int64_t length = std::max(points(domain_axes(definition)), columns);
  const int64_t wanted = round_up_to_power(sketch.busy_threads() / points(definition.axes));
  if (!reduces_along_memory(definition)) {
    const int64_t lanes = std::min({wanted, round_down_to_power(length / 16), int64_t{32}});
    return {sketch.knob(tensor, "lanes", lanes, {1, 4, 8, 16, 32}), false};
  }
  const int64_t most =
      std::min<int64_t>(round_down_to_power(length / vector_width(definition)), 512);
  const int64_t enough = std::clamp<int64_t>(round_up_to_power(length / 16), 8, kBlockThreads);
  return {sketch.knob(tensor, "lanes", std::min(std::max(enough, wanted), most),
                      {8, 32, 64, 128, 256, 512}),
          true};
}

void reduce_across_lanes(const Sketch& sketch, const Tensor& tensor, const RowPlan& plan) {
  const Definition definition = sketch.definition(tensor);
  std::vector<Axis> domain = domain_axes(definition);
  if (!has_plain_bounds(definition)) domain.erase(domain.begin(), domain.end() - 1);
  const int64_t length = points(domain), widest = vector_width(definition);
  const bool is_wide =
      plan.along && length >= plan.lanes * widest && definition.axes.size() < ir::kMaxRank;
  const int64_t width = is_wide ? widest : 1;

  Stage stage = sketch.s[tensor];
  const auto [outer, step, lane] =
      stage.split(fused(stage, domain), plan.in_flight(length, width), plan.lanes * width);
  if (width == 1) {
    stage.reorder({lane, outer, step}).bind(lane, plan.lane_index()).unroll(step);
    return;
  }
  // Only a spatial loop can be a vector, so each element of one keeps a partial result.
  Stage partial = sketch.s[sketch.s.rfactor(tensor, lane, definition.axes.size())];
  const auto [thread, element] = stage.split(stage.reduce_axes()[0], width);
  stage.bind(thread, plan.lane_index()).unroll(element);
  const Axis vector = partial.axes().back();
  partial.set_scope(Scope::Local).compute_at(stage, thread).reorder({outer, step, vector});
  partial.unroll(step).vectorize(vector);
}

void share_rows(const Sketch& sketch, const Group& group, const std::vector<Axis>& rows,
                const std::vector<Axis>& columns, const RowPlan& plan) {
  const Definition definition = sketch.definition(group.root);
  Stage root = sketch.s[group.root];
  move_inside(root, columns.empty() ? root.reduce_axes() : columns);

  std::optional<Axis> row, column;
  if (!columns.empty()) column = fused(root, columns);
  if (!rows.empty()) {
    const int64_t fitting = std::max(kBlockThreads / plan.lanes, plan.along ? 1 : kWarpThreads);
    const auto [block, thread] =
        root.split(fused(root, rows), std::min(fitting, round_up_to_power(points(rows))));
    root.bind(block, Gpu::BlockX).bind(thread, plan.row_index());
    row = thread;
  } else if (column) {
    const auto parts = root.split_parts(*column, 1);  // a loop to attach the members to
    row = parts[0];
    column = parts[1];
  }
  if (column) {
    const int64_t length = points(columns), widest = vector_width(definition);
    const int64_t width = plan.along && length >= plan.lanes * widest ? widest : 1;
    const auto parts = root.split(*column, plan.in_flight(length, width), plan.lanes, width);
    root.unroll(parts[1]).bind(parts[2], plan.lane_index()).vectorize(parts[3]);
  }
  if (definition.reduction) reduce_across_lanes(sketch, group.root, plan);
  for (const Member& member : group.members) {
    sketch.s[member.tensor].set_scope(Scope::Local).compute_at(root, row.value());
    if (sketch.definition(member.tensor).reduction)
      reduce_across_lanes(sketch, member.tensor, plan);
  }
}

// ---- Elements

// The axis other than `last` along which a read of a map's size is contiguous, and that read.
std::optional<std::pair<size_t, Tensor>> find_transposed(const Definition& map, size_t last) {
  const Tuple reads = reads_in(map);
  for (const Expr& read : reads) {
    const auto is_same = [&](const Expr& other) { return other->tensor() == read->tensor(); };
    const auto is_axis = [&](const Expr& index) {
      return std::ranges::any_of(map.axes, [&](const Axis& axis) { return index.same_as(axis); });
    };
    if (std::ranges::count_if(reads, is_same) > 1 || !std::ranges::all_of(read->args, is_axis) ||
        !ir::uses(read, map.axes[last]) || read->args.size() > map.axes.size()) {
      continue;
    }
    for (size_t d = 0; d < last; ++d) {
      const int64_t shorter = std::min(estimate(map.shape[d]), estimate(map.shape[last]));
      if (read->args.back().same_as(map.axes[d]) && shorter >= kWarpThreads)
        return {{d, read->tensor()}};
    }
  }
  return {};
}

// Squares pass through shared memory, so that both the loads and the stores are coalesced.
void transpose_in_squares(const Sketch& sketch, const Tensor& tensor, size_t across, size_t last,
                          const Tensor& source) {
  constexpr int64_t kSide = 64;
  Stage root = sketch.s[tensor];
  const auto ys = root.split(root.axes()[across], kSide), xs = root.split(root.axes()[last], kSide);
  const Axis block = root.fuse(move_inside(root, {ys[1], xs[1]}));
  root.bind(block, Gpu::BlockX);
  Stage square = sketch.s[sketch.s.cache_read(source, Scope::Shared, {tensor})];
  square.compute_at(root, block).pad_rows(1);
  spread_over_threads(square, square.loops(), kBlockThreads, 1);
  spread_over_threads(root, {ys[1], xs[1]}, kBlockThreads, 1);
}

// Whether every read is of the element that is being written, so that rows do not matter.
bool is_flat(const Definition& map) {
  return !map.reduction && std::ranges::all_of(reads_in(map), [&](const Expr& read) {
    const auto same = [](const Expr& a, const Expr& b) { return a.same_as(b); };
    return read->args.empty() || (std::ranges::equal(read->args, map.axes, same) &&
                                  std::ranges::equal(read->tensor().shape(), map.shape, same));
  });
}

// Puts a stage's reduce loops outside its few elements, which are unrolled or in lanes.
void unroll_elements(Stage stage, const std::vector<Axis>& elements,
                     const std::optional<Axis>& vector) {
  std::vector<Axis> order = stage.reduce_axes();
  for (const Axis& axis : elements) {
    if (vector && axis.same_as(*vector)) continue;
    order.push_back(axis);
    stage.unroll(axis);
  }
  if (vector) order.push_back(*vector);
  if (order.empty()) return;
  stage.reorder(order).auto_unroll(order[0], 256);
  if (vector) stage.vectorize(*vector);
}

void own_elements(const Sketch& sketch, const Group& group) {
  const Definition definition = sketch.definition(group.root);
  Stage root = sketch.s[group.root];
  std::vector<Axis> outer = definition.axes, inner;
  if (outer.empty()) return;
  size_t last = outer.size() - 1;
  while (last > 0 && definition.shape[last].as_int() == 1) --last;
  if (group.members.empty() && !definition.reduction) {
    if (const auto read = find_transposed(definition, last)) {
      return transpose_in_squares(sketch, group.root, read->first, last, read->second);
    }
    const bool is_padded = sketch.s->stages[sketch.s->stage_index.at(group.root)].row_padding > 0;
    if (is_flat(definition) && !is_padded) outer = {fused(root, outer)};
    last = std::min(last, outer.size() - 1);
  }

  int64_t width = vector_width(definition);
  bool is_regular = has_plain_bounds(definition);
  for (const Member& member : group.members) {
    width = std::min(width, vector_width(sketch.definition(member.tensor)));
    is_regular = is_regular && has_plain_bounds(sketch.definition(member.tensor));
  }
  const int64_t length = points({outer[last]}), elements = points(outer);
  while (length % width != 0 && length < 8 * width) width /= 2;
  const auto take = [&](size_t axis, int64_t count) {
    const auto parts = root.split(outer[axis], count);
    outer[axis] = parts[0];
    return inner.emplace_back(parts[1]);
  };
  // Along an outer axis, the elements of a thread usually share their index arithmetic.
  const auto repeated = std::find_if(outer.begin(), outer.begin() + std::ssize(outer) - 1,
                                     [](const Axis& axis) { return points({axis}) >= 8; });
  const auto place = static_cast<size_t>(repeated - outer.begin());
  if (is_regular && place < last && elements > 64 * sketch.busy_threads()) {
    take(place, sketch.knob(group.root, "repeats", 4, {1, 2, 8}));
  }
  const std::optional<Axis> vector = width > 1 ? std::optional(take(last, width)) : std::nullopt;

  const int64_t threads =
      std::min(sketch.knob(group.root, "threads", kBlockThreads, {64, 128, 512}),
               round_up_to_power(points(outer)));
  std::vector<Axis> inside = root.reduce_axes();
  inside.insert(inside.end(), inner.begin(), inner.end());
  const auto [block, thread] = root.split(fused(root, move_inside(root, inside)), threads);
  root.bind(block, Gpu::BlockX).bind(thread, Gpu::ThreadX);
  if (is_regular) unroll_elements(root, inner, vector);
  for (const auto& [tensor, root_axis] : group.members) {
    Stage member = sketch.s[tensor].set_scope(Scope::Local).compute_at(root, thread);
    const auto lanes = static_cast<size_t>(std::ranges::find(root_axis, last) - root_axis.begin());
    const std::vector<Axis> axes = member.axes();
    const bool has_lanes = vector && lanes < axes.size();
    if (is_regular)
      unroll_elements(member, axes, has_lanes ? std::optional(axes[lanes]) : std::nullopt);
  }
}

// ---- Kernels

// The points of the domain get threads. If its bounds vary, one block shares the first axis.
void spread_scatter(const Sketch& sketch, const Tensor& tensor) {
  Definition fixed = sketch.definition(tensor);
  Stage stage = sketch.s[tensor];
  while (!has_plain_bounds(fixed)) fixed.reduction->domain.pop_back();
  const std::vector<Axis> loops = stage.loops(), plain = domain_axes(fixed);
  if (plain.empty()) {
    if (!loops.empty()) stage.bind(stage.split(loops[0], kBlockThreads)[1], Gpu::ThreadX);
    return;
  }
  // Axes that index the result directly cannot be fused with those that do not.
  const std::vector<Axis> direct = stage.axes();
  const auto is_direct = [&](const Axis& axis) {
    return std::ranges::any_of(direct, [&](const Axis& other) { return other.same_as(axis); });
  };
  std::vector<Axis> outer, inner;
  for (const Axis& axis : plain)
    (is_direct(axis) == is_direct(plain.back()) ? inner : outer).push_back(axis);
  if (points(inner) < std::min(points(outer), kWarpThreads)) std::swap(outer, inner);
  std::vector<Axis> order = outer;
  order.insert(order.end(), inner.begin(), inner.end());
  stage.reorder(order);

  const int64_t threads = std::min(kBlockThreads, round_up_to_power(points(inner)));
  const auto [block, thread] = stage.split(fused(stage, inner), threads);
  stage.bind(thread, Gpu::ThreadX).bind(outer.empty() ? block : fused(stage, outer), Gpu::BlockX);
  constexpr int64_t kMostAlongY = 1024;  // the rest stays a loop, since that grid is short
  if (!outer.empty())
    stage.bind(stage.split_parts(block, std::min(points({block}), kMostAlongY))[0], Gpu::BlockY);
}

void schedule_group(const Sketch& sketch, const Group& group) {
  const Definition root = sketch.definition(group.root);
  if (root.destination) return spread_scatter(sketch, group.root);
  std::vector<Axis> rows, columns;
  for (size_t r = 0; r < root.axes.size(); ++r)
    (group.is_row[r] ? rows : columns).push_back(root.axes[r]);

  std::vector<Tensor> stages{group.root};
  for (const Member& member : group.members) stages.push_back(member.tensor);
  const Tensor longest = std::ranges::max(stages, {}, [&](const Tensor& tensor) {
    const std::vector<Axis> domain = domain_axes(sketch.definition(tensor));
    return domain.empty() ? 0 : points(domain);
  });
  if (!sketch.definition(longest).reduction) return own_elements(sketch, group);
  if (find_reuse(sketch.definition(longest))) return tile_contraction(sketch, group);
  const RowPlan plan = plan_rows(sketch, longest, points(columns));
  if (plan.lanes == 1 && columns.empty()) return own_elements(sketch, group);
  share_rows(sketch, group, rows, columns, plan);
}

}  // namespace
}  // namespace tenter::tuning::gpu

void tenter::tuning::sketch_for_gpu(Schedule& schedule, const ir::Machine& machine, Trial& trial) {
  const gpu::Sketch sketch{schedule, machine, trial};
  inline_by_cost(schedule, gpu::kCostOfStoring);
  for (const size_t stage : std::vector(schedule->order)) {
    const Tensor tensor = schedule->stages[stage].results[0];
    gpu::prepare_operands(sketch, tensor);
    gpu::split_across_blocks(sketch, tensor);
  }
  for (const gpu::Group& group : gpu::find_groups(schedule, machine))
    gpu::schedule_group(sketch, group);
}
