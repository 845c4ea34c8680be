// Products on the matrix units: a block has up to 2 x 2 warps, each of which multiplies a tile of
// operands in shared memory. A warpgroup's units and the copy engine are left for users to ask for.
#include <algorithm>

#include "analysis/contraction.h"
#include "autoschedule/gpu/steps.h"
#include "autoschedule/sort_by.h"
#include "ir/limits.h"
#include "ir/walk.h"
#include "schedule/primitives.h"

namespace tenter::autoschedule::gpu {
namespace {

using target::kMatrixTile;

// A contraction, by the places of its axes in its plain space.
struct MatrixProduct {
  Space space;
  std::array<Expr, 2> reads;
  std::array<size_t, 2> sides;  // the spatial axis that each operand alone varies with
  size_t term;
};

struct MatrixPlan {
  std::array<int64_t, 2> warps, tile;  // along each side
  int64_t terms;                       // for one fetch
  int64_t pieces;                      // of the term, for blocks of their own
  int64_t depth = 1;
  Price price = {};
};

// Whether this chip has an instruction for it, and each operand can have a tile of its own.
bool fits_matrix_unit(const Contraction& product, const std::vector<Copyable>& copyable,
                      const Machine& machine) {
  const target::MatrixUnit* unit = product.matrix_unit();
  const auto has_box = [&](const Expr& read) {
    const auto found = std::ranges::find(copyable, read->tensor(), &Copyable::tensor);
    return found != copyable.end() && found->exact == 0;
  };
  return unit != nullptr && unit->input.is_float() &&
         machine.compute_capability >= unit->compute_capability && product.is_rectangular &&
         product.operands[0]->tensor() != product.operands[1]->tensor() &&
         std::ranges::all_of(product.operands, has_box);
}

// Takes the longest axis of each kind, the innermost on a tie, if it is as long as an instruction.
std::optional<MatrixProduct> find_product(const scheduling::State& state, size_t stage,
                                          const Contraction& contraction) {
  const Definition& definition = state.stages[stage].definition;
  MatrixProduct product{plain_space(state, stage), contraction.operands, {}, 0};
  std::vector<Axis> axes = definition.axes;
  for (const Axis& axis : domain_axes(definition)) axes.push_back(axis);
  AxisSet uneven = 0;
  for (const Operand& operand : product.space.operands) uneven |= operand.access.uneven;
  const auto longest = [&](const std::function<bool(size_t)>& suits) {
    std::optional<size_t> best;
    for (size_t a = 0; a < axes.size(); ++a) {
      const double least = best ? product.space.axes[*best].count : kMatrixTile;
      if (suits(a) && !has(uneven, a) && product.space.axes[a].count >= least) best = a;
    }
    return best;
  };
  const size_t rank = definition.axes.size();
  const auto left = longest([&](size_t a) { return contraction.rows.contains(axes[a]); });
  const auto right = longest([&](size_t a) { return contraction.columns.contains(axes[a]); });
  const auto term = longest([&](size_t a) {
    return a >= rank && definition.reduction()->domain[a - rank].begin.as_int() == 0 &&
           plain_dimension(product.reads[0], axes[a]) && plain_dimension(product.reads[1], axes[a]);
  });
  if (!left || !right || !term || product.space.operands.size() != 2) return {};
  product.sides = {*left, *right};
  product.term = *term;
  return product;
}

void set_price(MatrixPlan& plan, const MatrixProduct& product, const Multiprocessor& chip) {
  constexpr double kLine = target::kGpuLineBytes, kFmasOfInstruction = 16 * 8 * 16;
  const Space& space = product.space;
  const auto rows = static_cast<double>(plan.tile[0]), columns = static_cast<double>(plan.tile[1]);
  const auto warps = static_cast<double>(plan.warps[0] * plan.warps[1]);
  const auto terms = static_cast<double>(plan.terms), pieces = static_cast<double>(plan.pieces);
  std::vector<double> sizes(space.axes.size(), 1);
  for (size_t o = 0; o < 2; ++o)
    sizes[product.sides[o]] = static_cast<double>(plan.warps[o] * plan.tile[o]);
  sizes[product.term] = terms;
  double blocks = pieces, trips = 1 / pieces, bytes = 0, fetched = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    (space.axes[axis].is_reduce ? trips : blocks) *=
        std::ceil(space.axes[axis].count / sizes[axis]);
  for (const Operand& operand : space.operands) {
    double box = operand.access.element_bytes;
    for (const Index& index : operand.access.indices) box *= index.span(sizes);
    bytes += box;
    fetched += bytes_in_lines(operand.access.footprint(sizes), target::kSectorBytes);
  }
  if (bytes > kSharedBudget) return;
  plan.depth =
      pipeline_depth(bytes, std::ceil(space.axes[product.term].count / terms) / pieces, chip);

  // Each trip, the block stores its operands, and each warp loads its own part of them.
  const double moved =
      bytes + warps * (rows + columns) * terms * space.operands[0].access.element_bytes;
  const double sums = warps * rows * columns, sum_bytes = space.results[0].element_bytes;
  Block block{.threads = warps * kWarp, .shared_bytes = static_cast<double>(plan.depth) * bytes};
  block.registers =
      kAddressRegisters + (rows * columns + 2 * (rows + columns) * kMatrixTile / 2) / kWarp;
  block.matrix_fmas = trips * sums * terms;
  block.wavefronts = (trips * (moved + fetched) + sums * sum_bytes) / kLine;
  block.instructions = block.matrix_fmas / kFmasOfInstruction + block.wavefronts;
  block.l2_bytes = trips * fetched + sums * sum_bytes;
  block.latency = block.instructions / warps * chip.cycles_per_instruction +
                  trips * chip.barrier_cycles +
                  std::ceil(trips / static_cast<double>(plan.depth)) * chip.memory_cycles;
  plan.price = price_of_launch(block, blocks, memory_bytes({&space}, {chip}), chip);
  if (plan.pieces > 1)
    plan.price.cycles += price_of_handover(pieces * space.results[0].tensor_bytes, chip);
}

std::vector<MatrixPlan> matrix_plans(const MatrixProduct& product, const Multiprocessor& chip) {
  constexpr size_t kPlansToKeep = 12;
  constexpr int64_t kWidestTile = 64, kMostPieces = 256;
  // Each side's tile and warps, as far as the first that covers it.
  std::array<std::vector<std::array<int64_t, 2>>, 2> sides;
  for (size_t o = 0; o < 2; ++o) {
    const double count = product.space.axes[product.sides[o]].count;
    for (int64_t tile = kWidestTile; tile >= kMatrixTile; tile /= 2) {
      const auto length = static_cast<double>(tile);
      if (length < 2 * count) sides[o].push_back({tile, count > length ? 2 : 1});
    }
  }
  const Extent& term = product.space.axes[product.term];
  const auto length = static_cast<int64_t>(term.count);
  const bool may_take_pieces =
      term.is_constant && product.space.results[0].indices.size() < ir::kMaxRank;
  std::vector<MatrixPlan> plans;
  const auto add = [&](MatrixPlan plan) {
    // A piece with a ragged end would need a guard, which a matrix unit has not.
    do {
      set_price(plan, product, chip);
      if (!std::isinf(plan.price.cycles)) plans.push_back(plan);
      plan.pieces *= 2;
    } while (may_take_pieces && plan.pieces <= kMostPieces &&
             length % (plan.pieces * plan.terms) == 0);
  };
  for (const auto& [rows, row_warps] : sides[0]) {
    for (const auto& [columns, column_warps] : sides[1]) {
      for (int64_t terms = kWidestTile; terms >= kMatrixTile; terms /= 2) {
        if (terms < 2 * length) add({{row_warps, column_warps}, {rows, columns}, terms, 1});
      }
    }
  }
  keep_least(plans, kPlansToKeep, [](const MatrixPlan& plan) { return plan.price.cycles; });
  return plans;
}

// A map that writes the sums out, and its axis for each of their dimensions.
struct Writer {
  size_t stage;
  std::vector<Axis> axes;
};

// The product's only reader, if that reads each element once and at plain indices.
std::optional<Writer> find_epilogue(const scheduling::State& state, const Dataflow& flow,
                                    const Freedoms& freedoms, size_t stage) {
  const scheduling::StageState& sums = state.stages[stage];
  if (sums.is_output || !freedoms.may_move(stage) || flow.readers[stage].size() != 1) return {};
  Writer writer{flow.readers[stage][0], {}};
  const Definition& map = flow.definitions[writer.stage].value();
  if (!freedoms.may_schedule(writer.stage) || !map.is<ir::Map>() || has_inner_reduction(map) ||
      work_on_loops(state, state.stages[writer.stage]) ||
      estimate(map.shape) != estimate(sums.definition.shape))
    return {};
  Tuple reads = reads_in(map);
  std::erase_if(reads, [&](const Expr& read) { return read->tensor() != sums.results[0]; });
  if (reads.size() != 1) return {};
  for (size_t d = 0; d < reads[0]->args.size(); ++d) {
    const Expr& extent = sums.definition.shape[d];
    const auto axis = std::ranges::find_if(map.axes, [&](const Axis& own) {
      return plain_dimension(reads[0], own) == d && own.extent().same_as(extent);
    });
    if (axis == map.axes.end() && extent.as_int() != 1) return {};
    writer.axes.push_back(axis == map.axes.end() ? sums.definition.axes[d] : *axis);
  }
  return writer;
}

// Binds the loops that write the results, and returns the innermost one over warps.
Axis bind_warps(Stage root, const Axis& row, const Axis& column, const MatrixPlan& plan) {
  const auto rows = root.split(row, plan.warps[0], plan.tile[0]);
  const auto columns = root.split(column, plan.warps[1], plan.tile[1]);
  const std::vector<Axis> blocks = move_inside(root, {rows[1], columns[1], rows[2], columns[2]});
  root.bind(fused(root, blocks), Gpu::BlockX)
      .bind(rows[1], Gpu::ThreadZ)
      .bind(columns[1], Gpu::ThreadY);
  return columns[1];
}

// Fragments are loaded from rows that run along the term or along the operand's side.
void fetch_for_warps(Stage tile, const Expr& read, const Axis& side, const Axis& term,
                     const MatrixPlan& plan) {
  std::vector<Axis> layout = tile.axes();
  const bool is_laid_out =
      read->args.back().same_as(term) || plain_dimension(read, side) == layout.size() - 1;
  if (!is_laid_out) {
    const auto along = layout.begin() + static_cast<ptrdiff_t>(plain_dimension(read, term).value());
    std::rotate(along, along + 1, layout.end());
    tile.store_as(layout);
  }
  const auto [turn, z, y, x, lane] =
      tile.split(fused(tile, tile.loops()), plan.warps[0], plan.warps[1], kWarp,
                 is_laid_out ? target::vector_lanes(read.dtype()) : 1);
  tile.bind(z, Gpu::ThreadZ)
      .bind(y, Gpu::ThreadY)
      .bind(x, Gpu::ThreadX)
      .vectorize(lane)
      .auto_unroll(turn, kMostUnrolledFetches);
}

// An operand whose rows do not start at multiples of 16 bytes is fetched an element at a time. If
// it is fetched often, a copy with padded rows pays.
Tensor with_aligned_rows(Schedule& schedule, const Tensor& operand, const Tensor& reader,
                         double terms, const Multiprocessor& chip) {
  constexpr double kManyUses = 512;
  const int64_t line = target::kGpuLineBytes / operand.dtype().bytes();
  const int64_t row = operand.shape().size() > 1 ? operand.shape().back().as_int().value_or(0) : 0;
  if (row % target::vector_lanes(operand.dtype()) == 0 || row < line ||
      terms < kManyUses * estimate(operand.shape()))
    return operand;
  const Tensor copy = schedule.cache_read(operand, Scope::Global, {reader});
  schedule[copy].pad_rows(line - row % line);
  schedule_plainly(schedule, copy, chip);
  return copy;
}

void take_matrix_steps(Schedule& schedule, size_t stage, const MatrixProduct& product,
                       const MatrixPlan& plan, const std::optional<Writer>& epilogue,
                       const Multiprocessor& chip) {
  const Definition definition = schedule->stages[stage].definition;
  const Tensor whole = schedule->stages[stage].results[0];
  const Axis whole_term = domain_axes(definition)[product.term - definition.axes.size()];
  Tensor sums = whole;
  Axis terms = whole_term;
  if (plan.pieces > 1) {
    const auto parts = schedule[whole].split(terms, points({terms}) / plan.pieces);
    sums = schedule.rfactor(whole, parts[0]);
    terms = parts[1];
    schedule_plainly(schedule, whole, chip);
  }
  const Stage root = schedule[epilogue ? schedule->stages[epilogue->stage].results[0] : sums];
  if (!epilogue) sums = schedule.cache_write(sums, Scope::Local);
  const std::vector<Axis>& written = epilogue ? epilogue->axes : definition.axes;
  const Axis warp = bind_warps(root, written[product.sides[0]], written[product.sides[1]], plan);

  Stage tile = schedule[sums].set_scope(Scope::Local).compute_at(root, warp);
  const auto [step, term] = tile.split(terms, plan.terms);
  const std::array sides{definition.axes[product.sides[0]], definition.axes[product.sides[1]]};
  move_inside(tile, {step, sides[0], sides[1], term});
  tile.tensorize(sides[0], sides[1], term);
  for (size_t o = 0; o < 2; ++o) {
    const Tensor operand =
        with_aligned_rows(schedule, product.reads[o]->tensor(), sums, iterations(definition), chip);
    Stage copy = schedule[schedule.cache_read(operand, Scope::Shared, {sums})];
    fetch_for_warps(copy, product.reads[o], sides[o], whole_term, plan);
    copy.compute_at(tile, step);
    if (plan.depth > 1) copy.pipeline(plan.depth);
  }
}

}  // namespace

void use_matrix_units(Schedule& schedule, const Freedoms& freedoms, const Machine& machine,
                      Trial& trial) {
  const scheduling::State& state = *schedule.operator->();
  const Multiprocessor chip = target::multiprocessor_of(machine);
  const Dataflow flow(state);
  const Boxes boxes(state, flow);
  for (const size_t stage : std::vector(state.order)) {
    const Definition& definition = state.stages[stage].definition;
    if (!flow.definitions[stage] || !freedoms.may_schedule(stage) || definition.epilogue() ||
        state.stages[stage].loops.size() >= kMostAxes)
      continue;
    const std::optional<Contraction> contraction = find_contraction(definition);
    if (!contraction || !fits_matrix_unit(*contraction, boxes.copyable(stage), machine)) continue;
    const std::optional<MatrixProduct> product = find_product(state, stage, *contraction);
    const std::vector<MatrixPlan> plans =
        product ? matrix_plans(*product, chip) : std::vector<MatrixPlan>();
    if (plans.empty()) continue;
    const KernelScope kernel(state, {stage});
    const MatrixPlan& plan = pick(plans, trial, stage, "warps");
    const auto epilogue =
        plan.pieces == 1 ? find_epilogue(state, flow, freedoms, stage) : std::nullopt;
    take_matrix_steps(schedule, stage, *product, plan, epilogue, chip);
    std::vector<size_t> stages{stage};
    if (epilogue) stages.insert(stages.begin(), epilogue->stage);
    schedule->expected.push_back({stages, plan.price.cycles, plan.price.bound});
  }
}

}  // namespace tenter::autoschedule::gpu
