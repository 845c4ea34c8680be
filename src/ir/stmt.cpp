// Making buffers, statements and functions.
#include "ir/stmt.h"

#include <algorithm>

#include "ir/lifetime.h"
#include "ir/limits.h"
#include "ir/stmt_walk.h"
#include "ir/typing.h"
#include "support/errors.h"

namespace tenter::ir {
namespace {

void give_types(Tuple& values) {
  for (Expr& value : values) value = typed(value);
}

// Each tidies a node in place, and gives the simpler statement that stands for it, if there is one.
struct Tidy {
  using Simpler = std::optional<Stmt>;
  static Simpler nothing_if(bool idle) { return idle ? Simpler(nothing()) : std::nullopt; }

  Simpler operator()(Store& store) const {
    for (auto& [buffer, indices, value] : store.writes) {
      give_types(indices);
      if (is_literal(value)) value = literal_as(value, buffer.dtype());
    }
    return nothing_if(store.writes.empty());
  }
  Simpler operator()(For& loop) const {
    loop.extent = typed(loop.extent);
    return nothing_if(is_nothing(loop.body) || loop.extent.as_int().value_or(1) <= 0);
  }
  Simpler operator()(If& branch) const {
    if (is_true(branch.condition)) return branch.then;
    if (is_false(branch.condition)) return branch.otherwise;
    return nothing_if(is_nothing(branch.then) && is_nothing(branch.otherwise));
  }
  Simpler operator()(Block& block) const {
    std::vector<Stmt> flat;
    for (Stmt& stmt : block.statements) {
      if (const auto* inner = as<Block>(stmt)) {
        flat.insert(flat.end(), inner->statements.begin(), inner->statements.end());
      } else {
        flat.push_back(std::move(stmt));
      }
    }
    if (flat.size() == 1) return flat[0];
    block.statements = std::move(flat);
    return {};
  }
  Simpler operator()(Allocate& allocate) const {
    if (allocate.buffers.empty()) return allocate.body;
    if (allocate.arena) {
      allocate.arena->bytes = typed(allocate.arena->bytes);
      give_types(allocate.arena->offsets);
    }
    return nothing_if(is_nothing(allocate.body));
  }
  Simpler operator()(Produce& produce) const { return nothing_if(is_nothing(produce.body)); }
  Simpler operator()(Check& check) const { return nothing_if(is_true(check.holds)); }
  Simpler operator()(Prefetch& prefetch) const {
    give_types(prefetch.indices);
    return {};
  }
  Simpler operator()(AllReduce&) const { return {}; }
  Simpler operator()(Barrier&) const { return {}; }
  Simpler operator()(WarpOp&) const { return {}; }
  Simpler operator()(MatrixOp&) const { return {}; }
  Simpler operator()(InFlight& flight) const { return nothing_if(is_nothing(flight.body)); }
  Simpler operator()(Handover& turn) const { return nothing_if(is_nothing(turn.use)); }
  Simpler operator()(BoxCopy&) const { return {}; }
  Simpler operator()(Launch& launch) const {
    give_types(launch.grid);
    return nothing_if(is_nothing(launch.body));
  }
};

}  // namespace

Buffer make_buffer(BufferNode node) {
  give_types(node.shape);
  node.serial = next_serial();
  return Buffer(std::make_shared<const BufferNode>(std::move(node)));
}

target::Swizzle swizzle_of(const Buffer& buffer) {
  const Shape rows(buffer->shape.begin(), buffer->shape.end() - 1);
  return {buffer->swizzle_bytes, buffer->dtype.bytes(), product(rows).as_int().value()};
}

Expr strided_offset(const Buffer& buffer, const Tuple& indices) {
  Expr first = constant(i64, 0), onwards = first;
  for (size_t d = 0; d < buffer->strides.size(); ++d) {
    first = first - (buffer->shape[d] - 1) * minimum(buffer->strides[d], 0);
    onwards = onwards + indices[d] * buffer->strides[d];
  }
  return first + onwards;
}

Expr strided_span(const Buffer& buffer) {
  Expr span = constant(i64, 1);
  for (size_t d = 0; d < buffer->strides.size(); ++d)
    span = span + (buffer->shape[d] - 1) * maximum(buffer->strides[d], -buffer->strides[d]);
  return span;
}

Tuple point_in_bands(const Expr& number, const Shape& grid, int64_t band) {
  const Expr plane = grid[0] * grid[1], in_plane = number % plane;
  const Expr top = in_plane / (grid[0] * band) * band, in_band = in_plane % (grid[0] * band);
  const Expr height = minimum(grid[1] - top, band);
  return {in_band / height, top + in_band % height, number / plane};
}

Stmt make(StmtNode::Variant node) {
  if (auto simpler = std::visit(Tidy(), node)) return *simpler;
  const std::shared_ptr<StmtNode> made(new StmtNode{std::move(node), 1}, delete_in_turn<StmtNode>);
  for (const Stmt& child : children(Stmt(made)))
    made->depth = std::max(made->depth, child->depth + 1);
  if (made->depth > kMaxDepth) {
    refuse<DefinitionError>(
        "statements nest more than {} deep. Divide the program among several kernels.", kMaxDepth);
  }
  return Stmt(made);
}

Stmt nothing() {
  static const Stmt empty = make(Block{});
  return empty;
}

bool is_nothing(const Stmt& stmt) {
  const auto* block = as<Block>(stmt);
  return block != nullptr && block->statements.empty();
}

Function make_function(FunctionNode node) {
  return Function(std::make_shared<const FunctionNode>(std::move(node)));
}

Function with_body(const Function& function, Stmt body) {
  FunctionNode node = *function.operator->();
  node.body = std::move(body);
  return make_function(std::move(node));
}

}  // namespace tenter::ir
