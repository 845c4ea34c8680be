// A block has up to 2 x 2 warps, each of which multiplies a tile of operands in shared memory.
#include <algorithm>

#include "analysis/contraction.h"
#include "autoschedule/gpu/common.h"
#include "autoschedule/gpu/kernels.h"

namespace tenter::autoschedule::gpu {
namespace {

constexpr int64_t kHalvesInVector = target::vector_lanes(f16);

// Whether this chip has an instruction for it, and each operand can have a tile of its own.
bool fits_matrix_unit(const Contraction& product, const Machine& machine) {
  const target::MatrixUnit* unit = product.matrix_unit();
  return unit != nullptr && unit->input.is_float() &&
         machine.compute_capability >= unit->compute_capability && product.is_rectangular &&
         product.operands[0]->tensor() != product.operands[1]->tensor();
}

// The longest of `axes` that `suits`, the innermost on a tie, if it is as long as an instruction.
std::optional<size_t> longest_of(const std::vector<Axis>& axes,
                                 const std::function<bool(const Axis&)>& suits) {
  std::optional<size_t> best;
  for (size_t a = 0; a < axes.size(); ++a) {
    if (suits(axes[a]) && points({axes[a]}) >= (best ? points({axes[*best]}) : target::kMatrixTile))
      best = a;
  }
  return best;
}

struct MatrixPlan {
  std::array<size_t, 2> sides;  // the spatial axis that each operand alone varies with
  size_t term;                  // among the reduce axes
  std::array<int64_t, 2> warps = {}, tile = {};
  int64_t terms = 0;  // for one fetch
};

std::optional<MatrixPlan> plan_matrix(const Sketch& sketch, const Tensor& sums,
                                      const Contraction& product) {
  const Definition definition = sketch.definition(sums);
  const std::vector<Axis> domain = domain_axes(definition);
  const auto& reads = product.operands;
  const auto longest_in = [&](const ir::ExprSet& side) {
    return longest_of(definition.axes, [&](const Axis& axis) { return side.contains(axis); });
  };
  const auto term = longest_of(domain, [&](const Axis& axis) {
    return plain_dimension(reads[0], axis) && plain_dimension(reads[1], axis);
  });
  const auto left = longest_in(product.rows), right = longest_in(product.columns);
  if (!left || !right || !term || definition.reduction()->domain[*term].begin.as_int() != 0)
    return {};

  MatrixPlan plan{{*left, *right}, *term};
  const bool fills_chip =
      points(definition.axes) >= sketch.machine.multiprocessors * int64_t{128} * 128;
  const int64_t side = sketch.knob(sums, "warp_tile", fills_chip ? 64 : 32, {16, 32, 64});
  for (size_t o = 0; o < 2; ++o) {
    const int64_t extent = points({definition.axes[plan.sides[o]]});
    plan.tile[o] = std::min(side, round_up_to_power(extent));
    plan.warps[o] = extent > plan.tile[o] ? 2 : 1;
  }
  plan.terms =
      std::min(sketch.knob(sums, "terms", 64, {32}), round_up_to_power(points({domain[*term]})));
  return plan;
}

// Binds the loops that write the results, and returns the innermost one over warps.
Axis bind_warps(Stage root, const std::vector<Axis>& axes, const MatrixPlan& plan) {
  const auto rows = root.split(axes[plan.sides[0]], plan.warps[0], plan.tile[0]);
  const auto columns = root.split(axes[plan.sides[1]], plan.warps[1], plan.tile[1]);
  const std::vector<Axis> inner{rows[1], columns[1], rows[2], columns[2]};
  const std::vector<Axis> blocks = move_inside(root, inner);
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
                 is_laid_out ? kHalvesInVector : 1);
  tile.bind(z, Gpu::ThreadZ)
      .bind(y, Gpu::ThreadY)
      .bind(x, Gpu::ThreadX)
      .vectorize(lane)
      .auto_unroll(turn, 16);
}

}  // namespace

bool use_matrix_units(const Sketch& sketch, Stage root, const std::vector<Axis>& axes,
                      const Tensor& sums) {
  const Definition definition = sketch.definition(sums);
  const std::optional<Contraction> contraction = find_contraction(definition);
  if (!contraction || !fits_matrix_unit(*contraction, sketch.machine)) return false;
  const auto plan = plan_matrix(sketch, sums, *contraction);
  if (!plan) return false;
  const auto& reads = contraction->operands;

  const Reuse reuse = find_reuse(definition).value();
  std::vector<int64_t> block(reuse.sides.size() + reuse.steps.size(), 1);
  block[reuse.sides.size() + plan->term] = plan->terms;
  for (size_t s = 0; s < reuse.sides.size(); ++s) {
    if (reuse.sides[s].is_quotient) return false;
    for (size_t o = 0; o < 2; ++o) {
      if (reuse.sides[s].axis == plan->sides[o]) block[s] = plan->warps[o] * plan->tile[o];
    }
  }
  const double bytes = reuse.operands[0].bytes(block) + reuse.operands[1].bytes(block);
  if (bytes > kSharedBudget) return false;

  Stage product =
      sketch.s[sums].set_scope(Scope::Local).compute_at(root, bind_warps(root, axes, *plan));
  const Axis whole = domain_axes(definition)[plan->term];
  const auto [step, term] = product.split(whole, plan->terms);
  const Axis &row = definition.axes[plan->sides[0]], &column = definition.axes[plan->sides[1]];
  move_inside(product, {step, row, column, term});
  product.tensorize(row, column, term);
  for (size_t o = 0; o < 2; ++o) {
    Stage tile = sketch.s[sketch.s.cache_read(reads[o]->tensor(), Scope::Shared, {sums})];
    fetch_for_warps(tile, reads[o], o == 0 ? row : column, whole, *plan);
    fetch_ahead(sketch, tile.compute_at(product, step), step, bytes);
  }
  return true;
}

}  // namespace tenter::autoschedule::gpu
