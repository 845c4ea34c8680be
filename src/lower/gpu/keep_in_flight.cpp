// Leaves each instruction of a warpgroup in an InFlight, which takes in every loop and turn around
// it that does nothing else. So the unit has the next step's work before it ends this one's.
#include <algorithm>

#include "ir/stmt_walk.h"
#include "lower/gpu/passes.h"

namespace tenter::lowering {
namespace {

using namespace ir;

// The one child that the block's threads run, if they do nothing else in `stmt`.
const Stmt* only_work(const Stmt& stmt) {
  if (const auto* loop = as<For>(stmt)) return &loop->body;
  if (const auto* produce = as<Produce>(stmt)) return &produce->body;
  if (const auto* allocate = as<Allocate>(stmt)) return &allocate->body;
  if (const auto* turn = as<Handover>(stmt)) return &turn->use;
  const auto* branch = as<If>(stmt);
  return branch != nullptr && is_nothing(branch->otherwise) ? &branch->then : nullptr;
}

Stmt widen_flight(const Stmt& stmt) {
  if (const auto* op = as<WarpOp>(stmt); op && op->unit && op->unit->is_wgmma())
    return make(InFlight{op->operands[0]->buffer(), stmt});
  const Stmt* work = only_work(stmt);
  const InFlight* flight = work != nullptr ? as<InFlight>(*work) : nullptr;
  if (flight == nullptr) return stmt;
  const auto* allocate = as<Allocate>(stmt);
  if (allocate != nullptr && std::ranges::count(allocate->buffers, flight->sums) > 0) return stmt;
  const auto unwrap = [&](const Stmt& child) {
    return child.same_as(*work) ? flight->body : child;
  };
  return make(InFlight{flight->sums, map_children(stmt, unwrap)});
}

}  // namespace

Function keep_in_flight(const Function& function, const Machine& /*machine*/) {
  return with_body(function, rewrite(function->body, widen_flight));
}

}  // namespace tenter::lowering
