#include "autoschedule/gpu/steps.h"

#include <algorithm>

namespace tenter::autoschedule::gpu {
namespace {

void append(std::vector<Axis>& loops, const std::vector<Axis>& more) {
  loops.insert(loops.end(), more.begin(), more.end());
}

std::vector<Axis> with_last(std::vector<Axis> loops, size_t place) {
  const auto moved = loops.begin() + static_cast<ptrdiff_t>(place);
  std::rotate(moved, moved + 1, loops.end());
  return loops;
}

// The parts of a stage's spatial axes, or of its reduce axes.
struct Parts {
  std::vector<Axis> serial = {}, rest = {}, warps = {}, threads = {}, steps = {}, adjacent = {};
  std::vector<Axis> shifts = {};  // of `adjacent`, those that slide a vector along its row
  std::optional<Axis> vector = {};
};

// Whether steps along an axis move some vector off its alignment.
bool shifts_vectors(const Nest& nest, size_t axis) {
  bool found = false;
  nest.space->for_each_access([&](const Access& access) {
    found = found || (nest.lanes() > 1 && access.strides[*nest.lane_axis] == 1 &&
                      has(access.indices.back().uses, axis));
  });
  return found;
}

Parts cut_axes(Stage stage, const std::vector<Axis>& axes, const Nest& nest, bool is_reduce) {
  std::vector<size_t> order = nest.axes(is_reduce);
  if (is_reduce && nest.is_staged && !order.empty()) {
    std::erase(order, *nest.fetch_axis());
    order.push_back(*nest.fetch_axis());
  }
  Parts parts;
  for (const size_t axis : order) {
    const Cut& cut = nest.cuts[axis];
    std::vector<int64_t> factors;
    std::vector<std::vector<Axis>*> lists{has(nest.serial, axis) ? &parts.serial : &parts.rest};
    for (const auto& [factor, list] : {std::pair{cut.steps, &parts.steps},
                                       {cut.warps, &parts.warps},
                                       {cut.threads, &parts.threads},
                                       {cut.adjacent, &parts.adjacent}}) {
      if (factor == 1) continue;
      factors.push_back(factor);
      lists.push_back(list);
    }
    const std::vector<Axis> made =
        factors.empty() ? std::vector{axes[axis]} : stage.split(axes[axis], factors);
    for (size_t part = 0; part < made.size(); ++part) lists[part]->push_back(made[part]);
    if (cut.adjacent > 1 && axis == nest.lane_axis) {
      parts.vector = made.back();
      parts.adjacent.pop_back();
    } else if (cut.adjacent > 1 && shifts_vectors(nest, axis)) {
      parts.shifts.push_back(made.back());
    }
  }
  return parts;
}

// The loops at which copies are made.
struct Places {
  std::optional<Axis> block, thread, fetch;
};

// The fused loop over tiles, and its threads. Outside a group what is left of it is the grid.
Places bind_results(Stage stage, const Parts& spatial, const Nest& nest) {
  Places places;
  std::vector<Axis> threads;
  if (!spatial.rest.empty()) places.block = fused(stage, spatial.rest);
  if (places.block && nest.repeats > 1) {
    const auto [round, repeat, thread] = stage.split(*places.block, nest.repeats, nest.spread);
    stage.unroll(repeat);
    threads.push_back(thread);
  } else if (places.block && nest.spread > 1) {
    const auto [block, thread] = stage.split(*places.block, nest.spread);
    places.block = block;
    threads.push_back(thread);
  }
  if (places.block && nest.block_width == 0) stage.bind(*places.block, Gpu::BlockX);
  append(threads, spatial.warps);
  append(threads, spatial.threads);
  if (threads.empty()) return places;

  places.thread = fused(stage, threads);
  const bool has_terms = nest.threads(true) > 1;
  if (!has_terms && nest.block_width > 0 && nest.threads(false) > nest.block_width) {
    const auto [row, column] = stage.split(*places.thread, nest.block_width);
    stage.bind(row, Gpu::ThreadY);
    places.thread = column;
  }
  stage.bind(*places.thread, has_terms && nest.has_terms_on_x() ? Gpu::ThreadY : Gpu::ThreadX);
  return places;
}

// `axes` has a loop for each axis of the nest's space, and `piece` the loop over its pieces.
Places build_loops(Schedule& schedule, const Tensor& tensor, const std::vector<Axis>& axes,
                   const Nest& nest, const std::optional<Axis>& piece = {}) {
  Stage stage = schedule[tensor];
  Parts spatial = cut_axes(stage, axes, nest, false);
  const Parts terms = cut_axes(stage, axes, nest, true);
  const std::optional<Axis> vector = spatial.vector ? spatial.vector : terms.vector;

  std::vector<Axis> order, tile;
  for (const auto& loops : {terms.steps, terms.adjacent, spatial.steps, spatial.adjacent})
    append(tile, loops);
  if (piece) spatial.rest.insert(spatial.rest.begin(), *piece);
  for (const auto& loops : {spatial.serial, spatial.rest, spatial.warps, spatial.threads,
                            terms.threads, terms.rest, tile})
    append(order, loops);
  if (vector) order.push_back(*vector);
  move_inside(stage, order);

  Places places = bind_results(stage, spatial, nest);
  if (!terms.threads.empty())
    stage.bind(fused(stage, terms.threads), nest.has_terms_on_x() ? Gpu::ThreadX : Gpu::ThreadY);
  places.fetch = terms.rest.empty() ? places.block : terms.rest.back();

  // Code for a vector is chosen before NVRTC unrolls, so its offset must be known by then.
  for (const auto& shifts : {spatial.shifts, terms.shifts}) {
    for (const Axis& loop : shifts) stage.unroll(loop);
  }
  int64_t statements = 1;
  for (const Cut& cut : nest.cuts) statements *= cut.own();
  if (!tile.empty()) stage.auto_unroll(tile[0], statements);
  if (spatial.vector) stage.vectorize(*spatial.vector);
  if (terms.vector) stage.vectorize_reduce(*terms.vector);
  block_if_long(schedule, tensor, terms_in_block(nest));
  return places;
}

// The threads of a block fill a copy together.
void fetch_together(Stage tile, const Copy& copy, int64_t threads) {
  const std::vector<Axis> axes = tile.axes();
  if (copy.stored_along + 1 < axes.size()) tile.store_as(with_last(axes, copy.stored_along));
  if (copy.padding > 0) tile.pad_rows(copy.padding);
  std::vector<Axis> loops = with_last(axes, copy.fetched_along);
  move_inside(tile, loops);
  if (copy.lanes > 1) {
    const auto [vectors, lane] = tile.split(loops.back(), copy.lanes);
    loops.back() = vectors;
    tile.vectorize(lane);
  }
  const auto [round, thread] = tile.split(fused(tile, loops), threads);
  tile.bind(thread, Gpu::ThreadX).auto_unroll(round, kMostUnrolledFetches);
}

void add_copies(Schedule& schedule, const Tensor& tensor, const Nest& nest, const Places& places,
                const Readers& readers, const Multiprocessor& chip) {
  const std::optional<size_t> fetch_axis = nest.fetch_axis();
  for (const Copy& copy : nest.copies) {
    const Tensor source = nest.space->operands[copy.operand].access.tensor;
    const Scope scope = nest.is_staged ? Scope::Shared : Scope::Local;
    const bool is_map = nest.space->is_map();
    Stage tile = schedule[schedule.cache_read(source, scope,
                                              is_map ? readers(source) : std::vector{tensor})];
    if (!nest.is_staged) {
      const std::vector<Axis> axes = tile.axes();
      tile.compute_at(schedule[tensor], places.thread ? *places.thread : places.block.value())
          .vectorize(axes[copy.fetched_along])
          .auto_unroll(axes[0], static_cast<int64_t>(copy.elements()));
      continue;
    }
    fetch_together(tile.compute_at(schedule[tensor], places.fetch.value()), copy,
                   nest.threads(false));
    const int64_t depth =
        fetch_axis ? pipeline_depth(nest.copied_bytes(), nest.trips(*fetch_axis), chip) : 1;
    if (depth > 1) tile.pipeline(depth);
  }
}

// A space's reshapes of its spatial axes, and those of its reduce axes as a list of their own.
std::array<std::vector<Reshape>, 2> by_kind(const std::vector<Reshape>& steps, size_t spatial) {
  std::array<std::vector<Reshape>, 2> lists;
  for (Reshape step : steps) {
    const bool is_fuse = step.kind == Reshape::Kind::Fuse;
    if (step.axis < spatial) {
      spatial = is_fuse ? spatial - 1 : spatial + 1;
      lists[0].push_back(step);
      continue;
    }
    step.axis -= spatial;
    if (is_fuse) step.other -= spatial;
    lists[1].push_back(step);
  }
  return lists;
}

}  // namespace

std::vector<Axis> move_inside(Stage stage, const std::vector<Axis>& inner) {
  std::vector<Axis> outer = all_but(stage.loops(), inner);
  const std::vector<Axis> order = concatenated(outer, inner);
  if (!std::ranges::equal(order, stage.loops(), ir::ByIdentity())) stage.reorder(order);
  return outer;
}

void take_steps(Schedule& schedule, size_t stage, const Nest& nest, const Readers& readers,
                const Multiprocessor& chip) {
  const Tensor whole = schedule->stages[stage].results[0];
  const std::vector<Axis> spatial = schedule[whole].axes();
  const auto [of_spatial, of_terms] = by_kind(nest.space->reshapes, spatial.size());
  std::vector<Axis> terms = reshape(schedule, whole, schedule[whole].reduce_axes(), of_terms).axes;
  Tensor tensor = whole;
  std::optional<Axis> piece;
  if (nest.piece_axis) {
    Axis& cut = terms[*nest.piece_axis - nest.axes(false).size()];
    const auto parts = schedule[whole].split(cut, nest.piece);
    piece = parts[0];
    cut = parts[1];
    tensor = schedule.rfactor(whole, *piece);
  }
  std::vector<Axis> axes = reshape(schedule, tensor, spatial, of_spatial).axes;
  append(axes, terms);
  add_copies(schedule, tensor, nest, build_loops(schedule, tensor, axes, nest, piece), readers,
             chip);
  schedule->expected.push_back({{stage}, nest.price.cycles, nest.price.bound});
  if (piece) schedule_plainly(schedule, whole, chip);
}

void take_steps(Schedule& schedule, const std::vector<size_t>& stages, const GroupPlan& plan) {
  Stage root = schedule[schedule->stages[stages[0]].results[0]];
  std::vector<Axis> inner = root.loops(), outer;
  for (size_t d = 0; d < plan.tile.size(); ++d) {
    const bool is_last_chance = outer.empty() && d + 1 == plan.tile.size();
    if (plan.tile[d] == 0 && !is_last_chance) continue;
    // Even a single block needs a loop to attach the members to.
    const auto parts =
        plan.tile[d] > 0 ? root.split(inner[d], plan.tile[d]) : root.split_parts(inner[d], 1);
    outer.push_back(parts[0]);
    inner[d] = parts[1];
  }
  move_inside(root, inner);
  const Axis block = fused(root, outer);
  root.bind(block, Gpu::BlockX);
  for (size_t s = 0; s < stages.size(); ++s) {
    const Tensor tensor = schedule->stages[stages[s]].results[0];
    if (s > 0) inner = schedule[tensor].set_scope(Scope::Shared).compute_at(root, block).loops();
    const Nest& nest = plan.nests[s];
    build_loops(schedule, tensor, reshape(schedule, tensor, inner, nest.space->reshapes).axes,
                nest);
  }
  schedule->expected.push_back({stages, plan.price.cycles, plan.price.bound});
}

void schedule_plainly(Schedule& schedule, const Tensor& tensor, const Multiprocessor& chip) {
  const Space space = plain_space(*schedule.operator->(), schedule->stage_index.at(tensor));
  std::vector<Axis> axes = schedule[tensor].axes();
  append(axes, schedule[tensor].reduce_axes());
  build_loops(schedule, tensor, axes, best_nests({with_operands(space)}, {chip})[0]);
}

}  // namespace tenter::autoschedule::gpu
