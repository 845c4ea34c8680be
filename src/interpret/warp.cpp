// What a WarpOp or a MatrixOp computes.
#include "interpret/calculator.h"

namespace tenter::interpret {
namespace {

constexpr int kSquare = 8;

Runs load_squares(const Runs& rows, bool is_transposed) {
  const int in_word = static_cast<int>(rows[0].size()) / 4;
  Runs result;
  for (int lane = 0; lane < target::kWarp; ++lane) {
    for (int element = 0; element < 4 * in_word; ++element) {
      int row = lane / 4, column = lane % 4 * in_word + element % in_word;
      if (is_transposed) std::swap(row, column);
      result[lane].push_back(rows[element / in_word * kSquare + row][column]);
    }
  }
  return result;
}

// The matrix that the lanes hold between them, row by row.
std::vector<Value> assemble(const target::Fragment& layout, const Runs& runs) {
  const int width = target::extent_of(layout.columns);
  std::vector<Value> matrix(static_cast<size_t>(target::extent_of(layout.rows)) * width);
  for (int lane = 0; lane < target::kWarp; ++lane) {
    for (int element = 0; element < std::ssize(runs[lane]); ++element) {
      matrix[target::coordinate(layout.rows, lane, element) * width +
             target::coordinate(layout.columns, lane, element)] = runs[lane][element];
    }
  }
  return matrix;
}

// Adds the products of a unit's terms at `x` and `y`, and rounds once.
void add_terms(const target::MatrixUnit& unit, Value& sum, const Value* x, const Value* y) {
  const bool is_float = unit.accumulator.is_float();
  for (int64_t k = 0; k < unit.terms; ++k) {
    if (is_float) {
      sum.scalar.real += x[k].scalar.real * y[k].scalar.real;
    } else {
      sum.scalar.bits += x[k].scalar.bits * y[k].scalar.bits;
    }
    if (sum.poison == 0) sum.poison = x[k].poison != 0 ? x[k].poison : y[k].poison;
  }
  sum.scalar = convert(is_float ? Type::F64 : Type::I64, type_of(unit.accumulator), sum.scalar);
}

}  // namespace

void multiply_add(const target::MatrixUnit& unit, std::vector<Value>& sums,
                  const std::vector<Value>& a, const std::vector<Value>& b) {
  const int64_t columns = unit.cpu.columns, group = unit.cpu.group;
  std::vector<Value> column(unit.terms);
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t k = 0; k < unit.terms; ++k)
      column[k] = b[(k / group * columns + j) * group + k % group];
    for (int64_t i = 0; i < unit.cpu.rows; ++i)
      add_terms(unit, sums[i * columns + j], &a[i * unit.terms], column.data());
  }
}

void multiply_add(const target::MatrixUnit& unit, int lane, std::vector<Value>& sums,
                  const std::vector<Value>& a, const std::vector<Value>& b) {
  const int each = target::elements_of(unit.c), width = target::extent_of(unit.c.columns);
  for (int element = 0; element < each; ++element) {
    const Value* x = &a[target::coordinate(unit.c.rows, lane, element) * unit.terms];
    int64_t column = target::coordinate(unit.c.columns, lane, element);
    for (size_t at = element; at < sums.size(); at += each, column += width)
      add_terms(unit, sums[at], x, &b[column * unit.terms]);
  }
}

int elements_read(const ir::WarpOp& op, size_t operand) {
  if (op.unit == nullptr) {
    return operand == 0 ? 0 : static_cast<int>(target::vector_lanes(op.operands[1].dtype()));
  }
  return target::elements_of(operand == 0 ? op.unit->c : operand == 1 ? op.unit->a : op.unit->b);
}

Runs run_warp_op(const ir::WarpOp& op, const std::vector<Runs>& operands) {
  if (op.unit == nullptr)
    return load_squares(operands[1], op.kind == ir::WarpOp::Kind::LoadTransposed);
  const std::vector<Value> a = assemble(op.unit->a, operands[1]),
                           b = assemble(op.unit->b, operands[2]);
  Runs sums = operands[0];
  for (int lane = 0; lane < target::kWarp; ++lane) multiply_add(*op.unit, lane, sums[lane], a, b);
  return sums;
}

}  // namespace tenter::interpret
