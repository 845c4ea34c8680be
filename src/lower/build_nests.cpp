// Leaves each root stage as a Produce, in order, with its attached stages nested inside.
#include <algorithm>
#include <ranges>

#include "ir/state.h"
#include "ir/walk.h"
#include "lower/nest_builder.h"
#include "lower/scans.h"

namespace tenter::lowering {
namespace {

using ir::LoopKind;
using ir::Stmt;

// An unwanted element that is in the buffer gets a zero: a masked load is cheap and a masked store
// is not, and a padded tile that reads it then meets no slow denormal.
Stmt build_map(NestBuilder& builder) {
  const Nest& nest = builder.nest;
  builder.defers_clips = true;
  return builder.loops(builder.levels(0, nest.loops.size()), nest.guards, [&](Guards tails) {
    Guards clips = tails;
    std::erase_if(clips, [](const Guard& guard) { return guard.kind != Guard::Kind::Clip; });
    std::erase_if(tails, [](const Guard& guard) { return guard.kind == Guard::Kind::Clip; });
    Tuple values = nest.needed(nest.definition.values());
    for (Expr& value : values)
      value = select(all_hold(clips), value, ir::constant(value.dtype(), 0));
    return builder.store(nest.needed(nest.buffers), nest.address(nest.element), values, tails);
  });
}

// Loops over the elements of `shape` that no schedule has a say in. `kind` is that of the outer
// one, and `store` gets an element and its place in row-major order.
Stmt sweep(const Shape& shape, LoopKind kind,
           const std::function<Stmt(const Tuple&, const Expr&)>& store) {
  const bool is_on_gpu = kind == LoopKind::Bound;
  if (shape.empty() && !is_on_gpu) return store({}, ir::constant(i64, 0));
  const int64_t width = is_on_gpu ? 256 : 16;
  const Var outer = ir::make_variable("fill.outer"), inner = ir::make_variable("fill.inner");
  const Expr count = ir::product(shape), place = outer * width + inner;

  Expr flat = place;
  Tuple element = shape;
  for (size_t d = element.size(); d-- > 0; flat = flat / shape[d])
    element[d] = d == 0 ? flat : flat % shape[d];
  const Stmt lanes = ir::make(
      ir::For{inner, ir::constant(i64, width), ir::when(place < count, store(element, place)),
              is_on_gpu ? LoopKind::Bound : LoopKind::Vector, Gpu::ThreadX});
  return ir::make(
      ir::For{outer, ir::ceil_div(count, ir::constant(i64, width)), lanes, kind, Gpu::BlockX});
}

// Stores a scatter's init, in loops of its own, since the stage's loops are not over its result.
Stmt fill_scatter(const NestBuilder& builder) {
  const Nest& nest = builder.nest;
  if (nest.starts_filled) return ir::nothing();
  const ir::Reduction& updates = *nest.definition.reduction();
  const auto fill = [&](const Tuple& element, const Expr&) {
    ir::ExprMap<Expr> at;
    for (size_t d = 0; d < element.size(); ++d) at.emplace(nest.definition.axes[d], element[d]);
    const Tuple& start = updates.init.empty() ? updates.combiner.identity : updates.init;
    return builder.store(nest.buffers, nest.address(element), ir::substitute(start, at), {});
  };
  const bool is_on_gpu = !nest.parent && nest.has_loop(LoopKind::Bound);
  return sweep(nest.box, is_on_gpu ? LoopKind::Bound : LoopKind::Serial, fill);
}

// Copies the value of an output in place to its input, on the kind of threads that computed it.
Stmt copy_into_place(const Plan& plan, const Tensor& output) {
  const Tensor value = ir::value_of(output);
  const ir::Buffer &from = plan.arguments.at(value), &to = plan.arguments.at(*output->overwrites);
  const Nest& root = plan.root_of(*plan.producer_of(value));
  const auto is_on_gpu = [](const auto& nest) { return nest && nest->has_loop(LoopKind::Bound); };
  const LoopKind kind = std::ranges::any_of(plan.nests, is_on_gpu) ? LoopKind::Bound
                        : root.has_loop(LoopKind::Parallel)        ? LoopKind::Parallel
                                                                   : LoopKind::Serial;
  const auto copy = [&](const Tuple& element, const Expr& place) {
    const Tuple at = element.empty() ? element : Tuple{place};
    return ir::make(ir::Store{{{to, at, ir::load(from, at)}}});
  };
  return ir::make(ir::Produce{output.name(), {}, {to}, sweep(to.shape(), kind, copy)});
}

Stmt update_scatter(const NestBuilder& builder) {
  const Nest& nest = builder.nest;
  const ir::Reduction& updates = *nest.definition.reduction();
  const bool atomic = std::ranges::any_of(nest.loops, [](const Loop& loop) {
    return loop.is_bound() && !loop.is_virtual() && loop.axis->is_reduce();
  });
  const Tuple address = nest.address(nest.element);
  return builder.loops(builder.levels(0, nest.loops.size()), nest.guards, [&](Guards guards) {
    guards.push_back({Guard::Kind::Reduce, updates.where, 0});
    return builder.store(nest.buffers, address,
                         updates.combiner(loads_at(nest.buffers, address), updates.sources), guards,
                         {.atomic = atomic, .accumulates = true});
  });
}

}  // namespace

Stmt build_nest(const Plan& plan, const Nest& nest) {
  NestBuilder builder(plan, nest);
  const auto produce = [&](const std::vector<ir::Buffer>& results, const Stmt& body) {
    const scheduling::StageState& stage = *nest.stage;
    return ir::make(ir::Produce{stage.name, stage.attrs, results, body, stage.pipeline_depth,
                                stage.is_bulk, stage.on_warpgroup, stage.persistence});
  };
  const std::vector<ir::Buffer> needed = nest.needed(nest.buffers);
  return match(
      nest.definition, [&](const ir::Map&) { return produce(needed, build_map(builder)); },
      [&](const ir::Reduce& reduce) {
        if (reduce.carry) return produce(needed, build_prefix(builder));
        if (reduce.epilogue) return produce(needed, build_with_epilogue(builder));
        std::vector<ir::Buffer> stored;
        const Stmt loops = build_reduction(builder, stored);
        return produce(stored, loops);
      },
      [&](const ir::Scan&) { return build_state(builder); },
      [&](const ir::Scatter&) {
        return ir::sequence({produce(nest.buffers, fill_scatter(builder)),
                             produce(nest.buffers, update_scatter(builder))});
      });
}

std::vector<ir::Buffer> buffers_for(const Plan& plan, const Nest& nest, const Stmt& built) {
  if (nest.is_follower) return {};
  if (nest.definition.is<ir::Scan>()) return results_of_scan(nest, plan);
  const auto* produce = ir::as<ir::Produce>(built);
  return produce != nullptr ? produce->results : nest.buffers;
}

Stmt build_nests(const Plan& plan) {
  std::unordered_set<ir::Buffer> placed;
  for (const ir::Buffer& buffer : plan.arguments | std::views::values) {
    if (!plan.scratch.contains(buffer)) placed.insert(buffer);
  }
  std::vector<Stmt> statements;
  std::vector<ir::Buffer> temporaries;
  for (const size_t stage : plan.order) {
    const auto& nest = plan.nests[stage];
    if (!nest || nest->parent) continue;
    statements.push_back(build_nest(plan, *nest));
    for (const ir::Buffer& buffer : buffers_for(plan, *nest, statements.back())) {
      if (placed.insert(buffer).second) temporaries.push_back(buffer);
    }
  }
  for (const Tensor& output : plan.copied) statements.push_back(copy_into_place(plan, output));
  const Stmt body = ir::sequence(statements);
  return temporaries.empty() ? body : ir::make(ir::Allocate{temporaries, body});
}

}  // namespace tenter::lowering
