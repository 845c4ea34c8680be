// What an AllReduce, a WarpOp and a MatrixOp compute.
#include "interpret/collectives.h"

#include <algorithm>

namespace tenter::interpret {
namespace {

// For each lane, its run of elements of one operand.
using Runs = std::array<std::vector<Value>, target::kWarp>;

constexpr int kSquare = 8;

// PTX's ldmatrix; see WarpOp::Kind::Load.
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

// Adds `a` times `b` to `sums` on a CPU's unit. All three lie as its CpuShape says.
void multiply_add_on_cpu(const target::MatrixUnit& unit, std::vector<Value>& sums,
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

// Adds to `sums`, the run that `lane` holds, its share of `a` times `b`. Each of those has the
// unit's terms for one row, or one column, after another.
void multiply_add_in_lane(const target::MatrixUnit& unit, int lane, std::vector<Value>& sums,
                          const std::vector<Value>& a, const std::vector<Value>& b) {
  const int each = target::elements_of(unit.c), width = target::extent_of(unit.c.columns);
  for (int element = 0; element < each; ++element) {
    const Value* x = &a[target::coordinate(unit.c.rows, lane, element) * unit.terms];
    int64_t column = target::coordinate(unit.c.columns, lane, element);
    for (size_t at = element; at < sums.size(); at += each, column += width)
      add_terms(unit, sums[at], x, &b[column * unit.terms]);
  }
}

// The length of each run of an operand that `op` reads; 0 if it only writes it.
int elements_read(const ir::WarpOp& op, size_t operand) {
  if (op.unit == nullptr) {
    return operand == 0 ? 0 : static_cast<int>(target::vector_lanes(op.operands[1].dtype()));
  }
  return target::elements_of(operand == 0 ? op.unit->c : operand == 1 ? op.unit->a : op.unit->b);
}

// What a warp's `op` writes to its first operand.
Runs run_warp_op(const ir::WarpOp& op, const std::vector<Runs>& operands) {
  if (op.unit == nullptr)
    return load_squares(operands[1], op.kind == ir::WarpOp::Kind::LoadTransposed);
  const std::vector<Value> a = assemble(op.unit->a, operands[1]),
                           b = assemble(op.unit->b, operands[2]);
  Runs sums = operands[0];
  for (int lane = 0; lane < target::kWarp; ++lane)
    multiply_add_in_lane(*op.unit, lane, sums[lane], a, b);
  return sums;
}

}  // namespace

void Collectives::become_thread(int64_t thread) {
  clock.now.thread = thread;
  for (size_t d = 0; d < block.thread_index.size(); ++d) {
    const int64_t index = thread % block.shape[d];
    Term* variable = block.thread_index[d];
    if (variable->value.scalar.bits != index) set(variable, {{index}});
    thread /= block.shape[d];
  }
  memory_changed();
}

void Collectives::for_each_thread(const std::function<void()>& work) {
  for (int64_t thread = 0; thread < block.threads; ++thread) {
    become_thread(thread);
    work();
  }
}

int64_t Collectives::group_leader(const std::vector<Gpu>& across) const {
  int64_t leader = clock.now.thread, stride = 1;
  for (size_t d = 0; d < 3; stride *= block.shape[d++]) {
    const auto index = static_cast<Gpu>(static_cast<size_t>(Gpu::ThreadX) + d);
    if (std::ranges::count(across, index) > 0) leader -= leader / stride % block.shape[d] * stride;
  }
  return leader;
}

void Collectives::all_reduce(const ir::AllReduce& node, const Merger& merger) {
  std::vector<View*> views;
  for (const ir::Buffer& buffer : node.buffers) views.push_back(&view_of(buffer));
  for (int64_t element = 0; element < views[0]->elements; ++element) {
    std::vector<std::vector<Value>> totals(block.threads);
    for_each_thread([&] {
      std::vector<Value> own;
      for (const View* view : views) own.push_back(load(*view, element));
      std::vector<Value>& total = totals[group_leader(node.across)];
      if (total.empty()) {
        total = own;
      } else {
        merge(merger, total, own);
      }
    });
    for_each_thread([&] {
      const std::vector<Value>& total = totals[group_leader(node.across)];
      for (size_t at = 0; at < views.size(); ++at) store(*views[at], element, total[at]);
    });
  }
}

std::pair<const View*, int64_t> Collectives::start_of(const Term* operand) {
  uint32_t poison = 0;
  const View& view = view_of(operand->source->buffer());
  return {&view, position(view, operand->args, poison)};
}

void Collectives::for_each_element(const MatrixOperand& fragment, int64_t rows, int64_t width,
                                   const std::function<void(const View&, int64_t)>& each) {
  const auto [view, start] = start_of(fragment.first);
  const int64_t pitch = get(fragment.pitch).scalar.bits;
  for (int64_t at = 0; at < rows * width; ++at) {
    const int64_t element = start + at / width * pitch + at % width;
    if (element < 0 || element >= view->elements)
      fault("a matrix instruction reaches outside " + view->buffer->name);
    each(*view, element);
  }
}

void Collectives::matrix_op(const ir::MatrixOp& node, const std::vector<MatrixOperand>& results,
                            const std::vector<MatrixOperand>& left,
                            const std::vector<MatrixOperand>& right) {
  const target::MatrixUnit& unit = *node.unit;
  const target::CpuShape& shape = unit.cpu;
  const auto read = [&](const MatrixOperand& fragment, int64_t rows, int64_t width) {
    std::vector<Value> values;
    for_each_element(fragment, rows, width,
                     [&](const View& view, int64_t at) { values.push_back(load(view, at)); });
    return values;
  };
  for (size_t r = 0; r < results.size(); ++r) {
    std::vector<Value> sums(shape.rows * shape.columns);
    if (node.kind == ir::MatrixOp::Kind::Copy) sums = read(left[r], shape.rows, shape.columns);
    if (node.kind == ir::MatrixOp::Kind::MultiplyAdd) {
      sums = read(results[r], shape.rows, shape.columns);
      multiply_add_on_cpu(
          unit, sums, read(left[r / right.size()], shape.rows, unit.terms),
          read(right[r % right.size()], unit.terms / shape.group, shape.columns * shape.group));
    }
    auto next = sums.begin();
    for_each_element(results[r], shape.rows, shape.columns,
                     [&](const View& view, int64_t at) { store(view, at, *next++); });
  }
  memory_changed();
}

void Collectives::warpgroup_op(const ir::WarpOp& node, const std::vector<Term*>& operands) {
  const target::MatrixUnit& unit = *node.unit;
  const int64_t sides[] = {target::extent_of(unit.c.rows), node.columns};
  std::array<std::vector<Value>, 2> factors;
  for_each_thread([&] {
    const auto lane = static_cast<int>(clock.now.thread % unit.lanes);
    for (size_t o = 0; lane == 0 && o < 2; ++o) {
      const auto [view, corner] = start_of(operands[1 + o]);
      factors[o] = load_matrix(*view, corner, sides[o], unit.terms, node.is_transposed[o]);
    }
    auto [view, next] = start_of(operands[0]);
    const int64_t end = next + sides[0] * sides[1] / unit.lanes;
    if (end > view->elements) fault("a warpgroup adds past the end of " + view->buffer->name);
    std::vector<Value> sums;
    for (int64_t e = next; e < end; ++e) sums.push_back(load(*view, e));
    multiply_add_in_lane(unit, lane, sums, factors[0], factors[1]);
    for (const Value& sum : sums) store(*view, next++, sum);
  });
}

void Collectives::warp_op(const ir::WarpOp& node, const std::vector<Term*>& operands) {
  for (int64_t warp = 0; warp < block.threads; warp += target::kWarp) {
    std::vector<Runs> read(operands.size());
    for (int lane = 0; lane < target::kWarp; ++lane) {
      become_thread(warp + lane);
      for (size_t at = 0; at < operands.size(); ++at) {
        const auto [view, start] = start_of(operands[at]);
        const int64_t end = start + elements_read(node, at);
        if (end > view->elements) fault("a warp reads past the end of " + view->buffer->name);
        for (int64_t e = start; e < end; ++e) read[at][lane].push_back(load(*view, e));
      }
    }
    const Runs written = run_warp_op(node, read);
    for (int lane = 0; lane < target::kWarp; ++lane) {
      become_thread(warp + lane);
      auto [view, next] = start_of(operands[0]);
      for (const Value& value : written[lane]) store(*view, next++, value);
    }
  }
}

}  // namespace tenter::interpret
