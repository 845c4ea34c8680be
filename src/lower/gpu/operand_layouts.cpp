// A warp reads rows whose chunks are permuted. A warpgroup and the copy engine need the panels of
// target::Swizzle, which a warp can read too.
#include "lower/gpu/operand_layouts.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "ir/arith/linear.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/gpu/buffers.h"

namespace tenter::lowering {
namespace {

using namespace ir;
using namespace target;

// Permutes the 16-byte chunks of each row, so that the rows of a square lie in different banks.
Stmt with_permuted_chunks(const Stmt& kernel, const Buffer& buffer, Shape shape) {
  const int64_t lanes = vector_lanes(buffer->dtype);
  const int64_t width = round_up(shape.back().as_int().value(), lanes);
  const int64_t period = std::gcd(width / lanes, kSwizzleRows);
  shape.back() = width;
  return relayout(kernel, buffer, reshaped(buffer, shape), [&](Tuple at) {
    Expr row = 0;
    for (size_t d = 0; d + 1 < at.size(); ++d) row = row * shape[d] + at[d];
    const Expr chunk = at.back() / lanes, key = row / (kSwizzleRows / period) % period;
    const Expr moved = period == 1 ? chunk : chunk / period * period + (chunk % period ^ key);
    at.back() = moved * lanes + at.back() % lanes;
    return at;
  });
}

// The dimension along which neighbouring rows lie, in a shape of rank 2 or more.
size_t row_dimension(const Shape& shape) {
  size_t d = shape.size() - 2;
  while (d > 0 && shape[d].as_int() == 1) --d;
  return d;
}

Stmt in_panels(const Stmt& kernel, const Buffer& buffer, Shape shape, int64_t widest) {
  const int64_t bytes = buffer->dtype.bytes();
  const int64_t width = round_up(*shape.back().as_int() * bytes, kNarrowestSwizzle);
  shape.back() = width / bytes;
  Expr& rows = shape[row_dimension(shape)];
  rows = round_up(*rows.as_int(), kSwizzleRows);
  const Buffer swizzled = make_buffer({.name = buffer->name,
                                       .shape = shape,
                                       .dtype = buffer->dtype,
                                       .scope = Scope::Shared,
                                       .swizzle_bytes = std::gcd(width, widest)});
  return relayout(kernel, buffer, swizzled, std::identity());
}

// Grows `shape` to hold all that `factor` reads. False if that is not known.
bool grow_to_hold(Shape& shape, const Expr& factor, const arith::Facts& facts) {
  for (size_t d = 0; d < shape.size(); ++d) {
    const Expr& index = factor->args[d];
    if (const auto most = facts.highest(index); most && shape[d].as_int())
      shape[d] = maximum(shape[d], *most + 1);
    if (index->reads_memory() || !facts.proves(index >= 0) || !facts.proves(index < shape[d]))
      return false;
  }
  return true;
}

}  // namespace

OperandLayouts::OperandLayouts(const Stmt& kernel) {
  visit(kernel, [&](const Stmt& stmt) {
    if (const auto* produce = as<Produce>(stmt); produce != nullptr && produce->is_bulk)
      std::ranges::copy(produce->results, std::back_inserter(bulk_));
    return true;
  });
}

OperandLayouts::Operand& OperandLayouts::operand_of(const Buffer& buffer) {
  const auto known = std::ranges::find(operands_, buffer, &Operand::buffer);
  return known != operands_.end() ? *known : operands_.emplace_back(Operand{buffer, buffer->shape});
}

std::optional<std::string> OperandLayouts::note(const MatrixUnit& unit, const Expr& factor,
                                                const For& side, const For& depth,
                                                const arith::Facts& facts) {
  const Buffer& buffer = factor->buffer();
  const Tuple& at = factor->args;
  const bool is_transposed = at.empty() || !uses(at.back(), depth.variable);
  const For &along = is_transposed ? side : depth, &down = is_transposed ? depth : side;
  const int64_t run = unit.is_wgmma() ? kMatrixTile : vector_lanes(unit.input);
  Operand& operand = operand_of(buffer);
  if (dimension_along(at, along.variable, run) != at.size() - 1 || !buffer->shape.back().as_int() ||
      !grow_to_hold(operand.shape, factor, facts)) {
    return fmt::format(
        "{} must be read in aligned runs of {}, along {} or {}, from rows of constant length. "
        "Attach it at a split of the reduce axis, and make one of the two its last dimension "
        "with store_as.",
        buffer->name, run, side.variable.name(), depth.variable.name());
  }

  const bool is_matrix = at.size() >= 2 && product(operand.shape).as_int();
  if (is_matrix && (unit.is_wgmma() || std::ranges::count(bulk_, buffer) > 0))
    operand.panel_bytes = std::gcd(operand.panel_bytes, kWidestSwizzle);
  if (!unit.is_wgmma()) return {};
  if (!is_matrix ||
      dimension_along(at, down.variable, kSwizzleRows) != row_dimension(operand.shape)) {
    return fmt::format(
        "a warpgroup reads neighbouring rows of {}, from a multiple of {} on, along {}. Attach it "
        "right around the tile. If its rows have a stride, gather them in a stage of their own.",
        buffer->name, kSwizzleRows, down.variable.name());
  }
  const size_t terms = is_transposed ? row_dimension(operand.shape) : at.size() - 1;
  if (!operand.shape[terms].same_as(buffer->shape[terms])) {
    return fmt::format(
        "a warpgroup would sum terms past the end of {}, which nothing sets to zero. Give it a "
        "cache that only this tile reads.",
        buffer->name);
  }
  if (is_transposed) {  // the tile must be made of whole panels
    const int64_t start = arith::Facts().divisor(arith::affine_in(at.back(), along.variable)->rest);
    const int64_t elements = std::gcd(start, *along.extent.as_int());
    operand.panel_bytes = std::gcd(operand.panel_bytes, elements * unit.input.bytes());
  }
  return {};
}

Stmt OperandLayouts::apply(Stmt kernel) const {
  for (const auto& [buffer, shape, panel_bytes] : operands_) {
    kernel = panel_bytes == 0 ? with_permuted_chunks(kernel, buffer, shape)
                              : in_panels(kernel, buffer, shape, panel_bytes);
  }
  return kernel;
}

}  // namespace tenter::lowering
