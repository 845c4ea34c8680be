// Leaves no Matrix loop. A tile's sums stay in the unit's registers from where they are cleared to
// their last term. Each step fetches fragments of both operands, and multiplies them.
//
// A fetch is a plain vector loop, so an operand may have any layout and any formula: the layout of
// the instruction makes it one load. Spare rows, columns and terms are fetched as zeros.
#include <ranges>

#include "analysis/contraction.h"
#include "ir/arith/linear.h"
#include "ir/arith/simplify.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/pass_helpers.h"
#include "lower/passes.h"
#include "lower/tile_nest.h"
#include "support/errors.h"

namespace tenter::lowering {
namespace {

using ir::For;
using ir::LoopKind;
using ir::MatrixOp;
using ir::Stmt;
using target::MatrixUnit;

Stmt loop_of(LoopKind kind, const Var& variable, int64_t extent, const Stmt& body) {
  return ir::make(For{variable, ir::constant(i64, extent), body, kind});
}

ir::Buffer new_registers(const char* name, int64_t count, DType dtype) {
  return ir::make_buffer({name, {ir::constant(i64, count)}, dtype, Scope::Local});
}

// Where an element lies in its buffer, as `first + across * side + along * term`.
struct Strides {
  Expr first, across, along;
};

std::optional<Strides> strides_of(const Expr& load, const Var& side, const Var& term,
                                  const arith::Facts& facts) {
  if (load->op != ir::Op::Load) return {};
  Expr offset = ir::constant(i64, 0);
  for (size_t d = 0; d < load->args.size(); ++d)
    offset = offset * load->buffer().shape()[d] + load->args[d];
  if (!offset->is_pure()) return {};
  const auto across = arith::affine_in(arith::simplify(offset, facts), side);
  const auto along = across ? arith::affine_in(across->rest, term) : std::nullopt;
  if (!along || ir::uses(across->stride, term)) return {};
  return Strides{along->rest, across->stride, along->stride};
}

// One nest of Matrix loops that adds products to a tile.
struct TileProduct {
  For term;
  std::array<Expr, 2> factors;  // left and right, each 0 where it does not count
  Expr runs;                    // the guards that hold for the whole nest
};

// The sums of one tile, between the nest that clears them and the last that adds to them.
class CpuTile {
 public:
  // Whether `clear` sets a whole tile of sums to 0.
  static bool is_cleared_by(const TileNest& clear) {
    if (clear.store == nullptr || clear.matrix.empty() || clear.matrix.size() > 2) return false;
    const ir::Write& write = clear.store->writes[0];
    return clear.others.empty() && clear.guards.empty() && write.buffer->scope == Scope::Local &&
           write.value.same_as(ir::constant(write.value.dtype(), 0));
  }

  // A loop of one iteration has been dropped by now.
  CpuTile(const TileNest& clear, const Machine& machine, const std::string& stage)
      : totals_(clear.store->writes[0]),
        rows_(clear.matrix.size() == 2 ? clear.matrix[0] : once("row")),
        columns_(clear.matrix.back()),
        machine_(machine),
        stage_(stage) {}

  const ir::Buffer& buffer() const { return totals_.buffer; }

  // What does the work of the clearing and of `fold`. Nothing if the CPU has no instruction for
  // it, or if it is no sum of products, as when an operand has been folded to a constant.
  std::optional<Stmt> convert(const Stmt& fold, const arith::Facts& facts) {
    if (!choose_unit(fold)) return {};
    const target::CpuShape& shape = unit_->cpu;
    // Flipping the left operand's sign bit adds the same excess to every row of sums. An extra row
    // of zeros measures it, and `copy_sums` subtracts it.
    flips_ = target::flips_left(*unit_, types_[0]);
    down_ = (extent(rows_) + (flips_ ? 1 : 0) + shape.rows - 1) / shape.rows;
    across_ = (extent(columns_) + shape.columns - 1) / shape.columns;
    const int64_t each = shape.rows * shape.columns;
    // One buffer for each tile register keeps them all small enough for the stack.
    for (int64_t at = 0; at < (shape.has_tiles() ? down_ * across_ : 1); ++at) {
      sums_.push_back(new_registers("sums", shape.has_tiles() ? each : down_ * across_ * each,
                                    unit_->accumulator));
    }
    const Stmt clear = ir::make(MatrixOp{MatrixOp::Kind::Clear, unit_, sums(0, down_)});
    const Stmt drain = shape.has_tiles() ? store_tiles(facts) : copy_sums();
    return ir::make(ir::Allocate{sums_, ir::sequence({clear, multiplied(fold, facts), drain})});
  }

 private:
  static For once(const char* name) {
    return {ir::make_variable(name), ir::constant(i64, 1), ir::nothing()};
  }
  static int64_t extent(const For& loop) { return *loop.extent.as_int(); }

  bool adds_to_tile(const TileNest& nest) const {
    return nest.store != nullptr && !nest.matrix.empty() && nest.others.empty() &&
           nest.store->writes[0].buffer == buffer();
  }
  static bool is_matrix_loop(const Stmt& stmt) {
    return ir::as<For>(stmt) != nullptr && ir::as<For>(stmt)->kind == LoopKind::Matrix;
  }

  std::optional<TileProduct> product_of(const TileNest& nest) const {
    const ir::Write& write = nest.store->writes[0];
    const Tuple& args = write.value->args;
    const ir::Op op = write.value->op;
    if ((op != ir::Op::Add && op != ir::Op::Fma) ||
        !args[op == ir::Op::Add ? 0 : 2].same_as(ir::load(write.buffer, write.indices))) {
      return {};
    }
    auto factors = analysis::factors_of(op == ir::Op::Add ? args[1] : args[0] * args[1]);
    if (!factors) return {};
    const Var &row = rows_.variable, &column = columns_.variable;
    auto& [left, right] = *factors;
    if (ir::uses(left, column) || ir::uses(right, row)) std::swap(left, right);
    if (ir::uses(left, column) || ir::uses(right, row)) return {};

    const For& last = nest.matrix.back();
    const For term = last.variable.same_as(column) ? once("term") : last;
    Tuple counts[2] = {{row < rows_.extent}, {column < columns_.extent}}, runs;
    for (Tuple& guards : counts) guards.push_back(term.variable < term.extent);
    for (const Expr& guard : nest.guards) {
      const bool by_row = ir::uses(guard, row), by_column = ir::uses(guard, column);
      if ((by_row && by_column) || guard->reads_memory()) return {};
      if (!by_row && !by_column && !ir::uses(guard, term.variable)) {
        runs.push_back(guard);
        continue;
      }
      // Zeros in one factor alone would not cancel an infinity in the other.
      if ((by_row || by_column) && write.value.dtype().is_float()) return {};
      if (!by_column) counts[0].push_back(guard);
      if (!by_row) counts[1].push_back(guard);
    }
    for (const size_t o : {0, 1}) {
      Expr& factor = (*factors)[o];
      factor = select(ir::all_of(counts[o]), factor, ir::constant(factor.dtype(), 0));
    }
    return TileProduct{term, *factors, ir::all_of(runs)};
  }

  bool choose_unit(const Stmt& fold) {
    bool fits = true;
    int64_t terms = 0;
    ir::visit(fold, [&](const Stmt& stmt) {
      if (const auto* store = ir::as<ir::Store>(stmt))
        fits = fits && store->writes[0].buffer != buffer();
      if (!is_matrix_loop(stmt) || !adds_to_tile(TileNest(stmt))) return true;
      const std::optional<TileProduct> product = product_of(TileNest(stmt));
      if (!product) return fits = false;
      const std::array types{product->factors[0].dtype(), product->factors[1].dtype()};
      fits = fits && (terms == 0 || types == types_);
      types_ = types;
      terms = std::max(terms, extent(product->term));
      return false;
    });
    if (!fits || terms == 0) return false;
    unit_ = target::find_cpu_unit(machine_, types_, buffer().dtype(),
                                  {extent(rows_), extent(columns_), terms});
    if (types_[0] == f16) {
      refuse<ScheduleError>(
          "stage {} is tensorized, but no CPU has a matrix instruction for f16. Use vectorize, or "
          "compile for a CUDA target.",
          stage_);
    }
    return unit_ != nullptr;
  }

  // The fragments of the sums in so many rows of instructions.
  std::vector<MatrixOp::Operand> sums(const Expr& first, int64_t count) const {
    const target::CpuShape& shape = unit_->cpu;
    std::vector<MatrixOp::Operand> all;
    for (int64_t at = 0; at < count * across_; ++at) {
      const Expr start = (first * across_ + at) * (shape.rows * shape.columns);
      all.push_back(
          {shape.has_tiles() ? sums_[at](0) : sums_[0](start), ir::constant(i64, shape.columns)});
    }
    return all;
  }

  Stmt multiplied(const Stmt& stmt, const arith::Facts& facts) const {
    if (!is_matrix_loop(stmt) || !adds_to_tile(TileNest(stmt))) {
      return arith::map_children(stmt, facts, [&](const Stmt& child, const arith::Facts& inside) {
        return multiplied(child, inside);
      });
    }
    const TileProduct product = *product_of(TileNest(stmt));
    const int64_t count = (extent(product.term) + unit_->terms - 1) / unit_->terms;
    const Var step("step");
    const Stmt body =
        one_step(product, step * unit_->terms, facts.assuming(product.runs).with_loop(step, count));
    // LLVM's time grows with the square of a block's length.
    constexpr int64_t kMostInstructionsInARow = 256;
    const bool is_long = count > 1 && count * down_ * across_ > kMostInstructionsInARow;
    return ir::when(product.runs,
                    loop_of(is_long ? LoopKind::Serial : LoopKind::Unrolled, step, count, body));
  }

  // The fetches of one step, and the registers that they fill.
  struct Fetches {
    std::vector<ir::Buffer> registers;
    std::vector<Stmt> statements;

    Stmt before(const Stmt& use) const {
      return ir::make(ir::Allocate{registers, ir::sequence({ir::sequence(statements), use})});
    }
  };

  Stmt one_step(const TileProduct& product, const Expr& term, const arith::Facts& facts) const {
    const target::CpuShape& shape = unit_->cpu;
    Fetches shared;
    MatrixOp op{MatrixOp::Kind::MultiplyAdd, unit_, {}};
    for (int64_t j = 0; j < across_; ++j)
      op.right.push_back(fetch(product, 1, j * shape.columns, term, facts, shared));
    if (shape.has_tiles()) {
      for (int64_t i = 0; i < down_; ++i)
        op.left.push_back(fetch(product, 0, i * shape.rows, term, facts, shared));
      op.results = sums(0, down_);
      return shared.before(ir::make(op));
    }
    // Each row is fetched just before its use, so that it takes one register.
    std::vector<Stmt> rows;
    for (int64_t i = 0; i < down_; ++i) {
      Fetches own;
      op.left = {fetch(product, 0, i * shape.rows, term, facts, own)};
      op.results = sums(i, 1);
      rows.push_back(own.before(ir::make(op)));
    }
    return shared.before(ir::sequence(rows));
  }

  // The fragment of the left or the right factor that starts at this row or column, and term. It is
  // in lines, which hold a group of terms of each row or column in turn.
  MatrixOp::Operand fetch(const TileProduct& product, size_t which, int64_t first_side,
                          const Expr& first_term, arith::Facts facts, Fetches& fetches) const {
    const target::CpuShape& shape = unit_->cpu;
    const bool is_left = which == 0;
    const int64_t sides = is_left ? shape.rows : shape.columns;
    const int64_t group = is_left ? unit_->terms : shape.group, lines = unit_->terms / group;
    const Var line("line"), side("side"), term("term");
    facts = facts.with_loop(line, lines).with_loop(side, sides).with_loop(term, group);
    const Expr factor =
        arith::simplify(ir::substitute(product.factors[which],
                                       {{(is_left ? rows_ : columns_).variable, side + first_side},
                                        {product.term.variable, first_term + line * group + term}}),
                        facts);
    const DType dtype = is_left ? unit_->input : shape.right;
    Expr value = cast(dtype, factor);
    if (is_left && flips_) value = value ^ ir::constant(dtype, 0x80);

    const auto strides = shape.has_tiles() ? strides_of(value, side, term, facts) : std::nullopt;
    if (strides && strides->along.as_int() == 1 && (is_left || strides->across.as_int() == group)) {
      const auto start = arith::affine_in(strides->first, line);
      if (start && !ir::uses(strides->across, line))
        return {ir::load(value->buffer(), {start->rest}),
                is_left ? strides->across : start->stride};
    }

    const ir::Buffer registers =
        new_registers(is_left ? "left" : "right", sides * unit_->terms, dtype);
    const Stmt copy = ir::store(registers, {(line * sides + side) * group + term}, value);
    const auto is_dense = [&](const Expr& load) {
      const auto steps = strides_of(load, side, term, facts);
      return steps && steps->across.as_int() == group && steps->along.as_int() == 1;
    };
    Stmt one_line = copy;
    if (is_left) {
      one_line = loop_of(shape.has_tiles() ? LoopKind::Serial : LoopKind::Unrolled, side, sides,
                         loop_of(LoopKind::Vector, term, group, copy));
    } else if (std::ranges::all_of(ir::find_all({value}, ir::Op::Load), is_dense)) {
      const Var lane("lane");
      one_line = loop_of(LoopKind::Vector, lane, sides * group,
                         ir::substitute(copy, {{side, lane / group}, {term, lane % group}}));
    } else {  // transpose_tiles then interleaves whole vectors
      one_line =
          loop_of(LoopKind::Unrolled, term, group, loop_of(LoopKind::Vector, side, sides, copy));
    }
    fetches.registers.push_back(registers);
    fetches.statements.push_back(loop_of(LoopKind::Serial, line, lines, one_line));
    return {registers(0), ir::constant(i64, is_left ? group : sides * group)};
  }

  // Stores `value` in the totals, for the lanes of one row.
  Stmt store_row(const Expr& row, int64_t first_column, const Var& lane, const Expr& value) const {
    const Tuple at = ir::substitute(
        totals_.indices, {{rows_.variable, row}, {columns_.variable, lane + first_column}});
    const int64_t lanes = std::min(unit_->cpu.columns, extent(columns_) - first_column);
    return loop_of(LoopKind::Vector, lane, lanes, ir::store(buffer(), at, value));
  }

  Stmt copy_sums() const {
    const target::CpuShape& shape = unit_->cpu;
    const Var row("row"), lane("lane");
    std::vector<Stmt> parts;
    for (int64_t j = 0; j < across_; ++j) {
      const auto sum = [&](const Expr& i) {
        const Expr fragment = i / shape.rows * across_ + j;
        return sums_[0]((fragment * shape.rows + i % shape.rows) * shape.columns + lane);
      };
      const Expr total = flips_ ? sum(row) - sum(rows_.extent) : sum(row);
      parts.push_back(store_row(row, j * shape.columns, lane, total));
    }
    return loop_of(LoopKind::Unrolled, row, extent(rows_), ir::sequence(parts));
  }

  // A tile register is stored whole, so one that reaches past the totals goes by way of a copy.
  Stmt store_tiles(const arith::Facts& facts) const {
    const target::CpuShape& shape = unit_->cpu;
    const Var &row = rows_.variable, &column = columns_.variable;
    const std::optional<Strides> strides =
        strides_of(ir::load(buffer(), totals_.indices), row, column,
                   facts.with_loop(row, rows_.extent).with_loop(column, columns_.extent));
    const ir::Buffer copy = new_registers("tile", shape.rows * shape.columns, unit_->accumulator);
    const std::vector<MatrixOp::Operand> tiles = sums(0, down_);
    std::vector<Stmt> parts;
    bool uses_copy = false;
    for (int64_t at = 0; at < down_ * across_; ++at) {
      const int64_t top = at / across_ * shape.rows, first = at % across_ * shape.columns;
      const int64_t height = std::min(shape.rows, extent(rows_) - top);
      const auto store_to = [&](const Expr& place, const Expr& pitch) {
        parts.push_back(
            ir::make(MatrixOp{MatrixOp::Kind::Copy, unit_, {{place, pitch}}, {tiles[at]}}));
      };
      if (strides && strides->along.as_int() == 1 && height == shape.rows &&
          first + shape.columns <= extent(columns_)) {
        store_to(ir::load(buffer(), {strides->first + strides->across * top + first}),
                 strides->across);
        continue;
      }
      uses_copy = true;
      store_to(copy(0), ir::constant(i64, shape.columns));
      const Var line("line"), lane("lane");
      parts.push_back(
          loop_of(LoopKind::Serial, line, height,
                  store_row(line + top, first, lane, copy(line * shape.columns + lane))));
    }
    return uses_copy ? ir::make(ir::Allocate{{copy}, ir::sequence(parts)}) : ir::sequence(parts);
  }

  ir::Write totals_;
  For rows_, columns_;
  const Machine& machine_;
  const std::string& stage_;
  std::array<DType, 2> types_;
  const MatrixUnit* unit_ = nullptr;
  bool flips_ = false;
  int64_t down_ = 0, across_ = 0;  // how many instructions cover the rows, and the columns
  std::vector<ir::Buffer> sums_;
};

// A Matrix loop with no product, as in a write-back, as a vector, unrolled or serial loop.
Stmt as_plain_loop(For loop, const Machine& machine) {
  int64_t elements = *loop.extent.as_int();
  bool is_spatial = true, is_outer = false;
  ir::visit(loop.body, [&](const Stmt& stmt) {
    if (const auto* inner = ir::as<For>(stmt)) {
      is_outer = true;
      is_spatial = is_spatial && inner->kind == LoopKind::Vector;
      elements *= inner->extent.as_int().value_or(1);
    } else if (const auto* store = ir::as<ir::Store>(stmt)) {
      const ir::Write& write = store->writes[0];
      is_spatial = is_spatial && ir::uses(ir::load(write.buffer, write.indices), loop.variable);
    }
    return true;
  });
  const bool is_in_registers =
      elements * 4 <= int64_t{machine.vector_bytes} * machine.vector_registers;
  loop.kind = !is_spatial       ? LoopKind::Serial
              : !is_outer       ? LoopKind::Vector
              : is_in_registers ? LoopKind::Unrolled
                                : LoopKind::Serial;
  return ir::make(loop);
}

// A product that got no instruction runs in lanes too, once its terms are outermost.
Stmt with_terms_outermost(const Stmt& stmt) {
  TileNest nest(stmt);
  if (nest.store == nullptr || nest.matrix.size() < 2 || !nest.others.empty()) return stmt;
  const ir::Write& write = nest.store->writes[0];
  const auto is_spatial = [&](const For& loop) {
    return ir::uses(ir::load(write.buffer, write.indices), loop.variable);
  };
  const auto reads_memory = [](const Expr& guard) { return guard->reads_memory(); };
  if (is_spatial(nest.matrix.back()) || std::ranges::any_of(nest.guards, reads_memory)) return stmt;
  nest.matrix.back().kind = LoopKind::Serial;
  std::ranges::rotate(nest.matrix, nest.matrix.end() - 1);
  Stmt body = ir::when(ir::all_of(nest.guards), ir::make(*nest.store));
  for (const For& loop : nest.matrix | std::views::reverse)
    body = loop_of(loop.kind, loop.variable, *loop.extent.as_int(), body);
  return body;
}

Stmt with_tiles(const Stmt& stmt, const arith::Facts& facts, const std::string& stage,
                const Machine& machine) {
  const auto* produce = ir::as<ir::Produce>(stmt);
  const auto inside = [&](const Stmt& child, const arith::Facts& known) {
    return with_tiles(child, known, produce != nullptr ? produce->stage : stage, machine);
  };
  if (const auto* block = ir::as<ir::Block>(stmt)) {
    const std::vector<Stmt>& all = block->statements;
    for (auto clear = all.begin(); clear != all.end(); ++clear) {
      const TileNest nest(*clear);
      if (!CpuTile::is_cleared_by(nest)) continue;
      CpuTile tile(nest, machine, stage);
      const auto adds = [&](const Stmt& s) {
        return std::ranges::count(ir::accesses(s).written, tile.buffer()) > 0;
      };
      const auto end = std::find_if(all.rbegin(), all.rend(), adds).base();
      const std::optional<Stmt> sums = tile.convert(ir::sequence({clear + 1, end}), facts);
      if (!sums) continue;
      return inside(
          ir::sequence({ir::sequence({all.begin(), clear}), *sums, ir::sequence({end, all.end()})}),
          facts);
    }
  }
  const auto* outer = ir::as<For>(stmt);
  const bool is_tile = outer != nullptr && outer->kind == LoopKind::Matrix;
  const Stmt result =
      arith::map_children(is_tile ? with_terms_outermost(stmt) : stmt, facts, inside);
  const auto* loop = ir::as<For>(result);
  return loop != nullptr && loop->kind == LoopKind::Matrix ? as_plain_loop(*loop, machine) : result;
}

}  // namespace

Function tensorize_for_cpu(const Function& function, const Machine& machine) {
  if (!has_loop(function->body, LoopKind::Matrix)) return function;
  return ir::with_body(function,
                       with_tiles(function->body, facts_of(function), function->name, machine));
}

}  // namespace tenter::lowering
