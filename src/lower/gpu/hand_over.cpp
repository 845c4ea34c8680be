// Leaves the stages of each bulk pipeline as the `fill` of a Handover, with their loops shared
// among the loader's threads. Those that are boxes of an array are offered to the copy engine.
#include <algorithm>
#include <numeric>
#include <ranges>

#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/gpu/boxes.h"
#include "lower/gpu/buffers.h"
#include "lower/gpu/passes.h"
#include "lower/pass_helpers.h"
#include "support/errors.h"

namespace tenter::lowering {
namespace {

using namespace ir;

// The threads take neighbouring runs of up to 16 bytes, turn by turn.
Stmt among_loaders(const PerfectNest& nest, const Var& thread) {
  const auto* store = as<Store>(nest.body);
  int64_t lanes = 1;
  if (store != nullptr && !nest.loops.empty()) {
    lanes = std::gcd(*nest.loops.back().extent.as_int(),
                     target::vector_lanes(store->writes[0].buffer->dtype));
  }
  const Var turn("turn"), lane("lane");
  const Expr run = turn * target::kWarpgroup + thread;
  ExprMap<Expr> values;
  int64_t runs = 1;
  for (const For& loop : nest.loops | std::views::reverse) {
    const bool is_last = values.empty();
    const int64_t extent = *loop.extent.as_int() / (is_last ? lanes : 1);
    const Expr digit = run / runs % extent;
    values.emplace(loop.variable, is_last ? digit * lanes + lane : digit);
    runs *= extent;
  }
  const Stmt one_run = make(For{lane, lanes, substitute(nest.body, values),
                                lanes > 1 ? LoopKind::Vector : LoopKind::Serial});
  return loop(turn, round_up(runs, target::kWarpgroup) / target::kWarpgroup,
              when(run < runs, one_run));
}

// `depth` slots like `buffer`. The engine starts a box only on a line of 128 bytes.
Buffer ring_of(const Buffer& buffer, int64_t depth, bool is_box) {
  Shape shape = buffer->shape;
  if (is_box && buffer->swizzle_bytes == 0) {
    const int64_t step =
        *product({shape.begin() + 1, shape.end()}).as_int() * buffer->dtype.bytes();
    shape[0] = round_up(*shape[0].as_int(),
                        target::kSharedAlignment / std::gcd(step, target::kSharedAlignment));
  }
  return reshaped(buffer, prepend(depth, shape));
}

class HandoverBuilder {
 public:
  HandoverBuilder(const Stmt& kernel, const Machine& machine)
      : machine_(machine), written_(accesses(kernel).written) {}

  Stmt convert(const Stmt& stmt, const arith::Facts& facts) const {
    const Stmt result = arith::map_children(
        stmt, facts, [&](const Stmt& child, const arith::Facts& f) { return convert(child, f); });
    if (const auto* allocate = as<Allocate>(result))
      return with_loader(*allocate, facts).value_or(result);
    if (result.same_as(stmt)) return result;
    // The loader follows the loops and branches around a turn.
    for (const Expr& read : find_all(expressions(result), Op::Load)) {
      if (is_late(read->buffer()) && contains<Handover>(result)) reject_late(read->buffer());
    }
    return result;
  }

 private:
  // Whether the kernel writes `buffer`, so that the loader could read it too early.
  bool is_late(const Buffer& buffer) const { return std::ranges::count(written_, buffer) > 0; }

  [[noreturn]] static void reject_late(const Buffer& buffer) {
    refuse<ScheduleError>(
        "pipeline_bulk: the loader runs ahead of the block's threads, so it cannot depend on {0}, "
        "which they compute. Inline {0}, compute it at the root, or use pipeline.",
        buffer->name);
  }

  void check(const Produce& fill) const {
    if (machine_.compute_capability < target::kFirstWithCopyEngine) {
      refuse<ScheduleError>(
          "pipeline_bulk in stage {}: {} has no tensor copy engine. Compile for sm_{} or later, or "
          "use pipeline.",
          fill.stage, machine_.name, target::kFirstWithCopyEngine);
    }
    const std::vector<Buffer> own = allocated_in(fill.body);
    for (const Buffer& input : accesses(fill.body).read) {
      if (is_late(input) && std::ranges::count(own, input) == 0) reject_late(input);
    }
  }

  // Whether `stmt` is a stage of an ordinary pipeline, which is to stay where `pipeline` finds it.
  static bool runs_ahead_itself(const Stmt& stmt, const Allocate& allocate) {
    const auto is_here = [&](const Buffer& b) {
      return std::ranges::count(allocate.buffers, b) > 0;
    };
    return as<Produce>(stmt) != nullptr && as<Produce>(stmt)->depth > 1 &&
           std::ranges::none_of(accesses(stmt).read, is_here);
  }

  // The stages that are computed at one loop share a turn, and the largest of their depths.
  std::optional<Stmt> with_loader(Allocate allocate, const arith::Facts& facts) const {
    std::vector<Stmt> stages, before, rest;
    int64_t depth = 1;
    for (const Stmt& stmt : statements_of(allocate.body)) {
      const auto* produce = as<Produce>(stmt);
      const bool is_bulk = produce != nullptr && produce->is_bulk;
      if (is_bulk) depth = std::max(depth, produce->depth);
      (is_bulk ? stages : runs_ahead_itself(stmt, allocate) ? before : rest).push_back(stmt);
    }
    if (stages.empty()) return {};

    const Buffer barriers = make_buffer({"barriers", {2, depth}, u64, Scope::Shared});
    Handover turn{{}, barriers, Var("slot"), Var("loader"), nothing(), sequence(rest)};
    for (const Stmt& stage : stages) add_fill(turn, stage, allocate.buffers, facts);
    allocate.buffers.push_back(barriers);
    before.push_back(make(std::move(turn)));
    allocate.body = sequence(before);
    return make(std::move(allocate));
  }

  void add_fill(Handover& turn, const Stmt& stage, std::vector<Buffer>& allocated,
                const arith::Facts& facts) const {
    const Produce& produce = *as<Produce>(stage);
    check(produce);
    const Stmt copies = with_async_copies(stage);
    const PerfectNest nest(as<Produce>(copies)->body);
    std::optional<BoxCopy> box = find_box(nest, facts);
    Stmt fill = among_loaders(nest, turn.thread);
    if (box) {
      const Buffer& tile = produce.results[0];
      box->slot = load(tile, Tuple(tile->shape.size(), constant(i64, 0)));
      box->body = fill;
      fill = make(*box);
    }
    for (const Buffer& buffer : produce.results) {
      const Buffer& ring = turn.rings.emplace_back(ring_of(buffer, turn.depth(), box.has_value()));
      const auto in_slot = [&](Tuple at) { return prepend(turn.slot, std::move(at)); };
      fill = relayout(fill, buffer, ring, in_slot);
      turn.use = relayout(turn.use, buffer, ring, in_slot);
      std::ranges::replace(allocated, buffer, ring);
    }
    turn.fill = sequence({turn.fill, fill});
  }

  const Machine& machine_;
  std::vector<Buffer> written_;
};

}  // namespace

Function hand_over(const Function& function, const Machine& machine) {
  const arith::Facts facts = facts_of(function);
  return map_kernels(function, [&](const Stmt& kernel, const std::string&) {
    return HandoverBuilder(kernel, machine).convert(kernel, facts);
  });
}

}  // namespace tenter::lowering
