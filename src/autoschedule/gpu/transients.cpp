// Transients on a GPU, where not even one row of attention's scores fits on the chip. Each sink is
// a kernel that walks along its rows, and at each step computes a tile of the transient again, in
// shared memory.
#include "autoschedule/transients.h"

#include <algorithm>
#include <map>

#include "analysis/contraction.h"
#include "autoschedule/gpu/steps.h"
#include "autoschedule/sketch.h"
#include "ir/walk.h"
#include "target/gpu.h"

namespace tenter::autoschedule::gpu {
namespace {

// The side of a transient's tile: four warps of one matrix instruction's rows each.
constexpr int64_t kTileSide = 4 * target::kMatrixTile;
// A block's sums span this many columns at most, which leaves registers for the transient's.
constexpr int64_t kMostColumns = 128;

const Definition& definition_of(const Schedule& schedule, const Tensor& tensor) {
  return schedule->stage_of(tensor)->definition;
}

// Whether a matrix unit takes the product that `definition` is, with these two sides.
bool suits_matrix_unit(const Definition& definition, const Axis& row, const Axis& column,
                       const Machine& machine) {
  const Contraction product = find_contraction(definition).value();
  const target::MatrixUnit* unit = product.matrix_unit();
  const ir::Domain& terms = definition.reduction()->domain.back();
  const auto lies_in_rows = [&](const Expr& read) {
    const Axis& side = ir::uses(read, row) ? row : column;
    const auto along = plain_dimension(read, terms.axis), across = plain_dimension(read, side);
    return along && across && std::max(*along, *across) + 1 == read->args.size() &&
           estimate(read->tensor().shape()[*along]) >= target::kMatrixTile;
  };
  return unit != nullptr && machine.compute_capability >= unit->compute_capability &&
         has_terms_by_blocks(definition, kTileSide) && terms.begin.as_int() == 0 &&
         product.operands[0]->tensor() != product.operands[1]->tensor() &&
         std::ranges::all_of(product.operands, lies_in_rows) &&
         std::min(points({row}), points({column})) >= target::kMatrixTile;
}

// The kernel of one sink.
class SinkKernel {
 public:
  SinkKernel(Schedule& schedule, const Sink& sink, bool on_matrix_unit)
      : schedule_(schedule),
        sink_(sink),
        tensor_(schedule->stages[sink.stage].results[0]),
        on_matrix_unit_(on_matrix_unit),
        threads_x_(on_matrix_unit ? target::kWarp : target::kMatrixTile),
        threads_y_(on_matrix_unit ? kTileSide / target::kMatrixTile : target::kMatrixTile) {}

  // Schedules the sink, and returns the stage that fills its tile of the transient.
  Tensor walk_rows() {
    const ir::Domain terms = definition_of(schedule_, tensor_).reduction()->domain.back();
    if (ir::uses(terms.begin, definition_of(schedule_, tensor_).axes[sink_.row]) && !sink_.other)
      schedule_[tensor_].rebase(terms.axis);
    const Tensor reader = sink_.other ? schedule_.cache_write(tensor_, Scope::Local) : tensor_;
    const Axis step = sink_.other ? multiply_rows(reader) : fold_rows();
    Tensor tile = schedule_.cache_read(sink_.read->tensor(), Scope::Shared, {reader});
    schedule_[tile].compute_at(schedule_[reader], step);
    if (!on_matrix_unit_ || !sink_.other) schedule_[tile].pad_rows(on_matrix_unit_ ? 2 : 1);
    return tile;
  }

  // Computes `products`, which `tile` reads element by element, in registers.
  void fill(const Tensor& tile, const std::vector<Tensor>& products) {
    const std::vector<Axis> axes = schedule_[tile].axes();
    const Axis place = share_tile(schedule_[tile], axes.end()[-2], axes.back(), kTileSide).back();
    for (const Tensor& product : products) {
      const Definition definition = definition_of(schedule_, product);
      schedule_[product].set_scope(Scope::Local).compute_at(schedule_[tile], place);
      const Axis step = take_terms(product, definition.axes.size() - 2, on_matrix_unit_ ? 64 : 32);
      const auto [left, right] = find_contraction(definition).value().operands;
      if (left->tensor() == right->tensor()) continue;  // one box would have to hold both parts
      for (const Expr& operand : {left, right}) fetch(operand->tensor(), product, step);
    }
  }

 private:
  // Shares a tile of a map among the warps, or the threads. Returns the loops around one's part.
  std::vector<Axis> share_tile(Stage map, const Axis& row, const Axis& column,
                               int64_t width) const {
    const auto [rows, y, own_rows] = map.split(row, threads_y_, kTileSide / threads_y_);
    std::vector<Axis> around;
    if (on_matrix_unit_) {
      around = move_inside(map, {y, own_rows, map.split(column, width)[1]});
      around.push_back(y);
    } else {
      const auto [columns, x, own_columns] = map.split(column, threads_x_, width / threads_x_);
      around = move_inside(map, {y, x, own_rows, own_columns});
      around.insert(around.end(), {y, x});
      map.bind(x, Gpu::ThreadX).unroll(own_rows).unroll(own_columns);
    }
    map.bind(y, Gpu::ThreadY);
    return around;
  }

  // Gives a product in registers its loops, and returns the one over its fetches.
  Axis take_terms(const Tensor& product, size_t row_dimension, int64_t terms) {
    Stage stage = schedule_[product];
    const Axis row = stage.axes()[row_dimension], column = stage.axes().back();
    const auto [step, term] = stage.split(stage.reduce_axes().back(), terms);
    const std::vector<Axis> others = all_but(stage.axes(), {row, column});
    std::vector<Axis> inner = all_but(all_but(stage.loops(), others), {row, column, term});
    if (on_matrix_unit_) {
      inner.insert(inner.end(), {row, column, term});
      move_inside(stage, inner);
      stage.tensorize(row, column, term);
    } else {
      inner.insert(inner.end(), {term, row, column});
      move_inside(stage, inner);
      stage.unroll(row).unroll(column);
    }
    return step;
  }

  void fetch(const Tensor& operand, const Tensor& product, const Axis& step) {
    Stage tile = schedule_[schedule_.cache_read(operand, Scope::Shared, {product})];
    const int64_t lanes = on_matrix_unit_ ? target::vector_lanes(operand.dtype()) : 1;
    const auto [turn, y, x, lane] =
        tile.split(fused(tile, tile.loops()), threads_y_, threads_x_, lanes);
    tile.compute_at(schedule_[product], step).bind(y, Gpu::ThreadY).bind(x, Gpu::ThreadX);
    on_matrix_unit_ ? tile.vectorize(lane) : tile.pad_rows(1);
  }

  // A sink that is a product keeps its sums in registers.
  Axis multiply_rows(const Tensor& sums) {
    Stage root = schedule_[tensor_];
    const std::vector<Axis> axes = root.axes();
    const int64_t tiles = (points({axes.back()}) - 1) / target::kMatrixTile + 1;
    std::vector<Axis> blocks = share_tile(root, axes[sink_.row], axes.back(),
                                          std::min(tiles * target::kMatrixTile, kMostColumns));
    schedule_[sums].compute_at(root, blocks.back());
    blocks.erase(blocks.end() - (on_matrix_unit_ ? 1 : 2), blocks.end());
    root.bind(fused(root, blocks), Gpu::BlockX);
    const Axis step = take_terms(sums, sink_.row, kTileSide);
    fetch(sink_.other.value()->tensor(), sums, step);
    if (!on_matrix_unit_) block_if_long(schedule_, sums, 16 * kTermsInBlock);
    return step;
  }

  // In any other, the threads along x share each row's terms, and combine them at the end.
  Axis fold_rows() {
    Stage root = schedule_[tensor_];
    const auto [rows, y, own_rows] =
        root.split(root.axes()[sink_.row], threads_y_, kTileSide / threads_y_);
    std::vector<Axis> inner = root.reduce_axes();
    const auto [step, turn, x] = root.split(inner.back(), kTileSide / threads_x_, threads_x_);
    inner.back() = step;
    inner.insert(inner.begin(), y);
    inner.insert(inner.end(), {turn, x, own_rows});
    root.bind(fused(root, move_inside(root, inner)), Gpu::BlockX);
    root.bind(y, Gpu::ThreadY).bind(x, Gpu::ThreadX).unroll(own_rows);
    block_if_long(schedule_, tensor_);
    return step;
  }

  Schedule& schedule_;
  const Sink& sink_;
  Tensor tensor_;
  bool on_matrix_unit_;
  int64_t threads_x_, threads_y_;
};

// The stages that may be scheduled here, and those of a sink only if all of them may.
std::vector<bool> stages_to_tile(const scheduling::State& state) {
  const Freedoms freedoms(state);
  std::vector<bool> is_free;
  for (size_t s = 0; s < state.stages.size(); ++s) is_free.push_back(freedoms.may_move(s));
  const Transients all(state);
  for (const Sink& sink : all.sinks()) {
    const Definition& definition = state.stages[sink.stage].definition;
    bool is_worth_it = !sink.other || estimate(definition.shape.back()) <= kMostTransientDepth;
    for (const size_t s : all.needed_by(sink)) {
      if (state.stages[s].definition.reduction() && !all.is_large(s)) is_worth_it = false;
    }
    if (!is_worth_it) is_free[sink.stage] = false;
  }
  return is_free;
}

}  // namespace

void tile_transients(Schedule& schedule, const Machine& machine) {
  const scheduling::State& state = *schedule.operator->();
  const std::vector<bool> is_free = stages_to_tile(state);
  const Transients transients(state, [&](size_t s) { return is_free[s]; });
  struct Job {
    Sink sink;
    std::vector<Tensor> products = {};
    bool on_matrix_unit = true;
  };
  std::vector<Job> jobs;
  std::map<size_t, int> users;
  for (const Sink& sink : transients.sinks()) {
    const std::vector<size_t> needed = transients.needed_by(sink);
    Job job{sink};
    const Definition& own = state.stages[sink.stage].definition;
    if (sink.other)
      job.on_matrix_unit = suits_matrix_unit(own, own.axes[sink.row], own.axes.back(), machine);
    for (const size_t s : needed) {
      const Definition& product = state.stages[s].definition;
      ++users[s];
      if (!product.reduction()) continue;
      job.products.push_back(state.stages[s].results[0]);
      job.on_matrix_unit = job.on_matrix_unit && suits_matrix_unit(product, product.axes.end()[-2],
                                                                   product.axes.back(), machine);
    }
    if (!job.products.empty()) jobs.push_back(job);
  }
  for (const auto& [s, count] : users) {
    if (!state.stages[s].definition.reduction())
      schedule[state.stages[s].results[0]].compute_inline();
  }
  for (Job& job : jobs) {
    SinkKernel kernel(schedule, job.sink, job.on_matrix_unit);
    const Tensor tile = kernel.walk_rows();
    for (Tensor& product : job.products) {
      if (--users[state.stage_index.at(product)] > 0) product = schedule.recompute(product, {tile});
    }
    kernel.fill(tile, job.products);
  }
}

}  // namespace tenter::autoschedule::gpu
