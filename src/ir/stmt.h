// The loop IR, whole. Statements are immutable; `stmt->node` is the variant.
#pragma once

#include <array>

#include "ir/reduction.h"
#include "target/copy_engine.h"
#include "target/matrix_unit.h"
#include "tenter/array.h"
#include "tenter/loop_kinds.h"

namespace tenter::ir {

/// What stands behind a Buffer: row-major memory. A buffer has identity, as a variable has.
struct BufferNode {
  std::string name;
  Shape shape;
  DType dtype;
  Scope scope = Scope::Global;
  bool is_streamed = false;   ///< whole vectors get non-temporal stores
  int64_t swizzle_bytes = 0;  ///< if not 0, it is laid out by `swizzle_of`, not row by row
  uint64_t serial = 0;        ///< order of creation; set by `make_buffer`
  /// Of an input that need not be dense: one of the function's sizes for each dimension.
  std::vector<Var> strides = {};
  bool is_in_place = false;  ///< an output that starts with the caller's elements
};
/// A new buffer.
Buffer make_buffer(BufferNode node);
/// The layout of a swizzled buffer: its last dimension is the columns, and the rest are the rows.
target::Swizzle swizzle_of(const Buffer& buffer);
/// How far past its lowest element a strided buffer has the one at `indices`. A call gives the
/// address of the lowest, so this is never negative.
Expr strided_offset(const Buffer& buffer, const Tuple& indices);
/// How many elements there are from its lowest to its highest, unless it is empty.
Expr strided_span(const Buffer& buffer);

/// One element assigned. One index, on a buffer of any rank, is a flat offset in elements.
struct Write {
  Buffer buffer;
  std::vector<Expr> indices;
  Expr value;
};

/// Evaluates every index and value, then writes them all.
struct Store {
  std::vector<Write> writes = {};
  bool atomic = false;  ///< one write, whose value loads its own element: other threads may too
  bool async = false;  ///< one write, a copy from Global to Shared, which a later Barrier waits for
  bool accumulates = false;  ///< one step of a reduction or a scatter, into what it writes
};

/// How a loop's iterations are run. Running them in order always gives the same result.
enum class LoopKind : uint8_t {
  Serial,
  Parallel,    ///< on CPU threads; no iteration touches what another writes
  Vector,      ///< as Parallel, in lanes; a constant extent, and no loop or allocation inside
  Unrolled,    ///< a constant extent; expanded by a pass
  UnrollHint,  ///< as Unrolled, but left to NVRTC in CUDA code
  Bound,       ///< on the GPU index `binding`
  Matrix,      ///< the rows, columns or terms of a tile for a matrix unit
};

/// Runs `body` for `variable` in [0, extent). The extent is evaluated once, and may be negative.
struct For {
  Var variable;
  Expr extent;
  Stmt body;
  LoopKind kind = LoopKind::Serial;
  Gpu binding = Gpu::Virtual;  ///< for a Bound loop
};

/// A branch. An arm that does nothing is an empty Block.
struct If {
  Expr condition;
  Stmt then, otherwise;
};

/// Statements in order. `sequence` flattens nested blocks.
struct Block {
  std::vector<Stmt> statements;
};

/// Where the buffers of an Allocate lie in one piece of memory. They overlap if never live at once.
struct Arena {
  Expr bytes;
  std::vector<Expr> offsets;  ///< in bytes, one for each buffer
};

/// Gives `buffers` unwritten memory while `body` runs. Disjoint statements may allocate one buffer.
struct Allocate {
  std::vector<Buffer> buffers;
  Stmt body;
  std::optional<Arena> arena = {};  ///< set by plan_storage; with none, on the stack
};

/// A launch of at most `blocks` blocks, which take the points of its grid in turn.
struct Persistence {
  int64_t band;    ///< see `point_in_bands`
  int64_t blocks;  ///< before `form_launches`, 0 stands for one on each multiprocessor
};
/// The x, y and z of point `number` of `grid`. It is walked in bands of `band` along y: each band
/// along x, and y fastest.
Tuple point_in_bands(const Expr& number, const Shape& grid, int64_t band);

/// Marks the nest that computes a stage. Stages attached to it are nested inside.
struct Produce {
  std::string stage;
  Attrs attrs;
  std::vector<Buffer> results;
  Stmt body;
  int64_t depth = 1;     ///< how many iterations of the enclosing loop may hold its results at once
  bool is_bulk = false;  ///< it is to be the `fill` of a Handover
  bool on_warpgroup = false;                    ///< its Matrix loops are for a warpgroup's unit
  std::optional<Persistence> persistence = {};  ///< of the launch that it is to be
};

/// Where `holds` is false, makes the call throw `message` as an ArgumentError. The kernel goes on.
struct Check {
  Expr holds;
  std::string message;  ///< a format for `values`; see bad_index.h
  Tuple values = {};    ///< needed only where it fails
};

/// Asks for an element's cache line. The indices may be out of range.
struct Prefetch {
  Buffer buffer;
  std::vector<Expr> indices;
};

/// Within a Launch, combines each element of the Local `buffers` across the threads that differ
/// only in the indices `across`, and gives them all the result. Every thread of the block must
/// reach it. Outside a Launch the bound loops run in order on one copy, so it does nothing.
struct AllReduce {
  std::vector<Buffer> buffers;
  Combiner combiner;
  std::vector<Gpu> across;
};

/// Waits for every thread of the block, and orders their accesses.
struct Barrier {
  /// If set, it also closes a batch of `async` stores, and waits for all but this many batches.
  std::optional<int64_t> batches_left = {};
};

/// An instruction that a warp or a warpgroup runs as one. Every thread of the block must reach
/// it. Each operand is a Load that names the first of a run of elements; the first run is written.
struct WarpOp {
  enum class Kind : uint8_t {
    /// Lanes 8s to 8s + 7 name the rows of square s, which is 8 rows of 16 Shared bytes. Lane l
    /// gets 4 bytes of each square: from byte 4 (l % 4) of row l / 4.
    Load,
    LoadTransposed,  ///< the same, from the transpose of each square of 16-bit elements
    MultiplyAdd,     ///< `unit` on its fragments c, a and b
  };
  Kind kind;
  Tuple operands;
  const target::MatrixUnit* unit = nullptr;
  /// For a warpgroup's unit, a and b name the corners of matrices in swizzled buffers.
  int64_t columns = 0;
  std::array<bool, 2> is_transposed = {};  ///< whether the terms of a, and of b, run down the rows
};

/// Instructions of a CPU's matrix unit, on fragments that lie as its CpuShape says.
struct MatrixOp {
  enum class Kind : uint8_t {
    Clear,        ///< sets each of `results` to 0
    MultiplyAdd,  ///< adds the product of each of `left` and each of `right`, row by row
    Copy,         ///< stores the one tile of sums in `left`
  };
  /// A fragment. Only a tile's `pitch` may leave gaps, and that of its sums only in a Copy.
  struct Operand {
    Expr first;  ///< a Load of its first element, by a flat index
    Expr pitch;  ///< the elements from one row or line to the next
  };
  Kind kind;
  const target::MatrixUnit* unit;
  std::vector<Operand> results, left = {}, right = {};
};

/// Runs `body`, then waits for the warpgroup's instructions in it. Only they touch `sums`.
struct InFlight {
  Buffer sums;
  Stmt body;
};

/// One turn of a ring of Shared buffers. The block's loader, a warpgroup of its own, runs `fill`;
/// then the block's threads run `use`, which only reads the ring. In both, `slot` counts the turns
/// so far, modulo the depth, so the loader may run that many turns ahead. The loops and branches
/// around it are the same for every thread, and `fill` reads nothing that the launch writes.
struct Handover {
  std::vector<Buffer> rings;  ///< the first dimension of each is the depth
  Buffer barriers;            ///< u64[2, depth]: whether each slot is full, and whether it is free
  Var slot, thread;           ///< `thread` is the loader's, for `fill` alone
  Stmt fill, use;

  /// The number of slots.
  int64_t depth() const { return *barriers->shape[1].as_int(); }
};

/// In a `fill`: `body`, which copies a box of `source` to a slot, with zeros outside `extents`.
/// The copy engine does the same in its place, if it can take the array of the call.
struct BoxCopy {
  Buffer source;
  Shape extents;             ///< from sizes alone, and within the shape of `source`
  std::vector<int64_t> box;  ///< along each dimension of `source`
  Tuple origin;              ///< the first element of the box
  Expr slot;                 ///< a Load of the first element of the slot
  Stmt body;
};

/// One GPU kernel: every thread of every block runs `body`, which has no Bound loop.
/// A Shared buffer allocated inside has one copy for each block, and a Local one for each thread.
struct Launch {
  std::string name;
  std::vector<Var> block_index, thread_index;  ///< x, y and z
  Shape grid;                                  ///< blocks along x, y and z, from sizes alone
  std::array<int64_t, 3> threads;              ///< apart from a loader's
  Stmt body;
  std::optional<Persistence> persistence = {};
};

/// What stands behind a Stmt.
struct StmtNode {
  using Variant = std::variant<Store, For, If, Block, Allocate, Produce, Check, Prefetch, AllReduce,
                               Barrier, WarpOp, MatrixOp, InFlight, Handover, BoxCopy, Launch>;
  Variant node;
  uint32_t depth;
};

/// A statement from its node. Drops what does nothing, such as a loop with an empty body or the
/// dead arm of a branch on a constant.
Stmt make(StmtNode::Variant node);
/// The statement that does nothing.
Stmt nothing();
/// Whether `stmt` is that one.
bool is_nothing(const Stmt& stmt);

/// The node of `stmt` if it is a `T`, else null.
template <class T>
const T* as(const Stmt& stmt) {
  return std::get_if<T>(&stmt->node);
}

/// Calls the one of `cases` that takes the node of `stmt`.
template <class... Cases>
decltype(auto) match(const Stmt& stmt, Cases... cases) {
  return std::visit(Overloaded<Cases...>{std::move(cases)...}, stmt->node);
}

/// A condition on sizes alone, which the caller checks before anything runs.
struct Requirement {
  Expr holds;
  std::string message;
};

/// A parameter of a function.
struct Parameter {
  Buffer buffer;
  bool is_output;  ///< the kernel may write it
};

/// The buffers that a function only reads, and that no call passes. Their shapes have no sizes.
/// The passes change only a function's body; constants.h makes functions that a back end can take.
struct Constants {
  /// One that was made by `constant`.
  struct Given {
    Buffer buffer;
    std::optional<Array> elements;
    bool is_held;  ///< whether the body reads it, and not just the setup
  };
  std::vector<Given> given = {};
  std::vector<Buffer> computed = {};
  Stmt setup = {};  ///< writes those from the given ones, once, before any call

  /// Whether there are none.
  bool empty() const { return given.empty() && computed.empty(); }
};

/// What stands behind a Function.
struct FunctionNode {
  std::string name;
  std::vector<Parameter> parameters;
  /// The variables of the parameters' shapes, in order of first use, and then their strides.
  std::vector<Var> sizes;
  std::vector<Requirement> requirements;
  Stmt body;
  Constants constants = {};
};
/// A function from its node, unverified.
Function make_function(FunctionNode node);
/// `function` with another body, unverified.
Function with_body(const Function& function, Stmt body);

/// Throws DefinitionError unless types agree, variables and buffers are used only in scope,
/// accesses have the right number of indices, and each kind of loop holds only what it may.
void verify(const Function& function);

}  // namespace tenter::ir
