// Recognises the copies that the tensor copy engine can do.
// A box is `tile[i, j] = select(inside, array[i0 + i, j0 + j], 0)`, where `inside` only says that
// the indices lie between 0 and some extents.
#include "lower/gpu/boxes.h"

#include <algorithm>

#include "analysis/reads.h"
#include "ir/arith/linear.h"
#include "ir/arith/simplify.h"
#include "ir/walk.h"
#include "lower/gpu/buffers.h"

namespace tenter::lowering {
namespace {

using namespace ir;
using namespace target;

// Takes `condition` into `extents`, if it is one side of the range of one of `indices`.
bool take_bound(const Expr& condition, const Tuple& indices, Shape& extents) {
  const std::optional<Expr> slack = condition->is_pure() ? arith::slack(condition) : std::nullopt;
  for (size_t d = 0; slack && d < indices.size(); ++d) {
    if (arith::simplify(*slack - indices[d], {}).as_int() == 0) return true;
    const Expr end = arith::simplify(*slack + indices[d] + 1, {});
    if (!analysis::is_from_sizes(end)) continue;
    extents[d] = arith::simplify(minimum(extents[d], end), {});
    return true;
  }
  return false;
}

// The sides of the box along the dimensions of `source`, if those of the tile keep their order.
std::optional<std::vector<int64_t>> sides_of(const Write& tile, const Tuple& source) {
  std::vector<int64_t> sides(source.size(), 1);
  size_t next = 0;
  for (size_t d = 0; d < tile.indices.size(); ++d) {
    const int64_t side = *tile.buffer->shape[d].as_int();
    if (side == 1) continue;
    const Expr& index = tile.indices[d];
    const auto along = index->op == Op::Variable ? dimension_along(source, index, 1) : std::nullopt;
    if (!along || *along < next) return {};
    sides[*along] = side;
    next = *along + 1;
  }
  const bool keeps_rows = next == source.size() && tile.buffer->shape.back().as_int() != 1;
  return keeps_rows ? std::optional(sides) : std::nullopt;
}

bool suits_engine(const BoxCopy& copy, const Buffer& tile, const arith::Facts& facts) {
  const int64_t bytes = copy.source->dtype.bytes();
  std::vector<int64_t> sides = copy.box;
  if (tile->swizzle_bytes != 0) sides.back() = swizzle_of(tile).span();  // a copy for each panel
  const int64_t stride = copy.box.size() > 1 ? copy.source->shape.back().as_int().value_or(0) : 0;
  const auto is_aligned = [&](int64_t count) { return count % (kBoxAlignment / bytes) == 0; };
  return sides.size() <= kMostBoxDimensions && std::ranges::max(sides) <= kLongestBoxSide &&
         is_aligned(sides.back()) && is_aligned(stride) &&
         is_aligned(facts.divisor(copy.origin.back())) &&
         std::ranges::all_of(copy.origin, [](const Expr& e) { return e->is_pure(); });
}

}  // namespace

PerfectNest::PerfectNest(const Stmt& root) : body(root) {
  while (as<For>(body) != nullptr && as<For>(body)->extent.as_int()) {
    loops.push_back(*as<For>(body));
    body = loops.back().body;
  }
}

std::optional<BoxCopy> find_box(const PerfectNest& nest, const arith::Facts& facts) {
  const auto* store = as<Store>(nest.body);
  if (store == nullptr || store->writes.size() != 1) return {};
  const Write& tile = store->writes[0];
  Expr value = tile.value;
  Tuple conditions;
  while (value->op == Op::Select && value->args[2].same_as(constant(value.dtype(), 0))) {
    std::ranges::copy(conjuncts(value->args[0]), std::back_inserter(conditions));
    value = Expr(value->args[1]);
  }
  if (value->op != Op::Load || value.dtype() == boolean || value->args.empty()) return {};
  if (!value->buffer()->strides.empty()) return {};

  Shape extents = value->buffer()->shape;
  const auto is_bound = [&](const Expr& c) { return take_bound(c, value->args, extents); };
  const auto sides = sides_of(tile, value->args);
  if (!sides || !std::ranges::all_of(conditions, is_bound)) return {};
  ExprMap<Expr> at_start;
  for (const For& loop : nest.loops) at_start.emplace(loop.variable, constant(i64, 0));
  const Tuple origin = arith::simplify(substitute(value->args, at_start), facts);
  const BoxCopy copy{value->buffer(), extents, *sides, origin, value, nothing()};
  return suits_engine(copy, tile.buffer, facts) ? std::optional(copy) : std::nullopt;
}

}  // namespace tenter::lowering
