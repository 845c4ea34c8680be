// Copies in which each lane reads or writes a short row of elements, by vectors and shuffles.
//
// Rows that follow each other are moved as whole vectors. Others are moved a row at a time, in
// blocks of a power of two of columns. The last block overlaps the one before, so that no access
// leaves its row and none needs a mask.
#include "codegen/llvm/transposes.h"

#include <algorithm>
#include <bit>

#include "codegen/llvm/shuffles.h"
#include "ir/arith/linear.h"

namespace tenter::codegen {
namespace {

// The blends for a stride grow as its odd factor does. Past this one, rows are cheaper.
constexpr uint64_t kLargestOddFactor = 5;
// Past this stride, the vectors of a run no longer fit in the registers.
constexpr int64_t kLargestRunStride = 16;

std::optional<Rows> rows_of(const Tuple& elements, const Var& lane) {
  const auto is_flat_load = [&](const Expr& e) {
    return e->op == ir::Op::Load && e->buffer() == elements[0]->buffer() && e->args.size() == 1 &&
           e->args[0].dtype() == i64 && e->args[0]->is_pure();
  };
  if (!std::ranges::all_of(elements, is_flat_load)) return {};
  const Expr& first = elements[0]->args[0];
  for (int64_t c = 1; c < std::ssize(elements); ++c) {
    const arith::Linear offset = arith::linear(elements[c]->args[0] - first);
    if (!offset.terms.empty() || offset.constant != c) return {};
  }
  const std::optional<arith::Affine> affine = arith::affine_in(first, lane);
  if (!affine) return {};
  return Rows{elements[0]->buffer(), affine->rest, affine->stride, std::ssize(elements)};
}

bool only_copies(const ir::Store& store) {
  const auto copies = [](const ir::Write& write) { return write.value->op == ir::Op::Load; };
  return store.writes.size() > 1 && std::ranges::all_of(store.writes, copies);
}

std::optional<Rows> rows_read(const ir::Store& store, const Var& lane) {
  if (!only_copies(store)) return {};
  Tuple elements;
  for (const ir::Write& write : store.writes) elements.push_back(write.value);
  return rows_of(elements, lane);
}

bool suits_run(int64_t stride) {
  const auto size = static_cast<uint64_t>(stride);
  return stride > 1 && stride <= kLargestRunStride &&
         size >> std::countr_zero(size) <= kLargestOddFactor;
}

// Moves the rows of one register's worth of lanes.
class RowMover {
 public:
  RowMover(const Rows& rows, int64_t first_lane, int64_t lanes, Expressions& exprs,
           const target::Machine& machine)
      : rows_(rows),
        start_(exprs.access(rows.buffer, {rows.first})),
        stride_(exprs.index(rows.stride)),
        first_lane_(first_lane),
        lanes_(lanes),
        bits_(8 * rows.buffer.dtype().bytes()),
        segment_(std::min(lanes, target::kSegmentBits / bits_)),
        machine_(machine) {}

  Vectors load() const {
    const int64_t stride = rows_.stride.as_int().value_or(0), gap = stride - rows_.columns;
    if (suits_run(stride) && gap >= 0 && gap <= rows_.columns && gap < lanes_)
      return load_run(stride);
    Vectors columns(rows_.columns);
    for (const auto& [first, count] : blocks())
      std::ranges::copy(load_block(first, count), columns.begin() + first);
    return columns;
  }

  void store(const Vectors& columns) const {
    if (is_one_run(rows_)) {
      for (int64_t offset = 0; const Value vector : interleaved(columns, lanes_)) {
        emit_store(at(0, offset, lanes_), vector, {}, machine_);
        offset += lanes_;
      }
      return;
    }
    for (const auto& [first, count] : blocks())
      store_block(first, {columns.begin() + first, columns.begin() + first + count});
  }

 private:
  Access at(int64_t row, int64_t column, int64_t count) const {
    Access access = start_;
    access.pointer =
        advance(start_.pointer, start_.element, stride_ * (first_lane_ + row) + column);
    access.pattern = counting(count);
    return access;
  }

  // The last vector is read early by the gap after the last row, which may lie outside the buffer.
  Vectors load_run(int64_t stride) const {
    const int64_t gap = stride - rows_.columns;
    Vectors run;
    for (int64_t v = 0; v < stride; ++v)
      run.push_back(
          emit_load(at(0, v * lanes_ - (v == stride - 1 ? gap : 0), lanes_), {}, machine_));
    if (gap > 0) run.back() = pick_lanes(run.back(), run.back(), counting(lanes_, gap));
    Vectors columns = deinterleaved(run, lanes_);
    columns.resize(rows_.columns);
    return columns;
  }

  // The first column of each block, and how many it has.
  std::vector<std::pair<int64_t, int64_t>> blocks() const {
    const int64_t widest = std::min<int64_t>(lanes_, std::bit_floor<uint64_t>(rows_.columns));
    std::vector<std::pair<int64_t, int64_t>> all;
    for (int64_t done = 0; done < rows_.columns; done += widest) {
      const int64_t count =
          std::clamp<int64_t>(std::bit_ceil<uint64_t>(rows_.columns - done), 2, widest);
      all.emplace_back(std::min(done, rows_.columns - count), count);
    }
    return all;
  }

  // The row that is the `place`th in vector `v` of a block, once that is in the order of rows.
  int64_t row_at(int64_t v, int64_t place, int64_t columns) const {
    const int64_t square = std::max(columns, segment_), together = square / columns;
    return place / together * square + v * together + place % together;
  }

  // A row that fits in a scalar is inserted and extracted as one.
  bool is_word(int64_t columns) const { return columns * bits_ <= 64; }
  LLVMTypeRef words(int64_t columns) const {
    return with_lanes(stride_.builder->int_type(columns * bits_), lanes_ / columns);
  }

  Value joined(const Vectors& rows) const {
    const int64_t columns = rows[0].lanes();
    if (!is_word(columns)) return concatenated(rows);
    Builder& b = *stride_.builder;
    Value all = b.poison(words(columns));
    for (int64_t place = 0; place < std::ssize(rows); ++place)
      all = insert_lane(all, place, bitcast(b.int_type(columns * bits_), rows[place]));
    return bitcast(with_lanes(start_.element, lanes_), all);
  }

  Value row_from(Value vector, int64_t place, int64_t columns) const {
    if (!is_word(columns)) return lanes_from(vector, place * columns, columns);
    return bitcast(with_lanes(start_.element, columns),
                   lane_of(bitcast(words(columns), vector), place));
  }

  Vectors load_block(int64_t first, int64_t columns) const {
    Vectors vectors;
    for (int64_t v = 0; v < columns; ++v) {
      Vectors rows;
      for (int64_t place = 0; place < lanes_ / columns; ++place)
        rows.push_back(emit_load(at(row_at(v, place, columns), first, columns), {}, machine_));
      vectors.push_back(joined(rows));
    }
    return columns < segment_ ? deinterleaved(vectors, segment_)
                              : transposed_squares(vectors, segment_);
  }

  void store_block(int64_t first, const Vectors& block) const {
    const int64_t columns = std::ssize(block);
    const Vectors vectors =
        columns < segment_ ? interleaved(block, segment_) : transposed_squares(block, segment_);
    for (int64_t v = 0; v < columns; ++v) {
      for (int64_t place = 0; place < lanes_ / columns; ++place) {
        emit_store(at(row_at(v, place, columns), first, columns),
                   row_from(vectors[v], place, columns), {}, machine_);
      }
    }
  }

  const Rows& rows_;
  Access start_;
  Value stride_;
  int64_t first_lane_, lanes_, bits_, segment_;
  const target::Machine& machine_;
};

// The lanes that one RowMover takes.
int64_t lanes_per_register(const ir::Store& store, int64_t count, const target::Machine& machine) {
  return std::min<int64_t>(count, machine.vector_bytes / store.writes[0].buffer.dtype().bytes());
}

void copy_from_rows(const ir::Store& store, const Rows& rows, int64_t count, Expressions& exprs,
                    const target::Machine& machine) {
  const int64_t width = lanes_per_register(store, count, machine);
  std::vector<Vectors> parts(store.writes.size());
  for (int64_t lane = 0; lane < count; lane += width) {
    const Vectors columns = RowMover(rows, lane, width, exprs, machine).load();
    for (size_t c = 0; c < columns.size(); ++c) parts[c].push_back(columns[c]);
  }
  std::vector<Access> places;
  for (const ir::Write& write : store.writes)
    places.push_back(exprs.access(write.buffer, write.indices));
  for (size_t c = 0; c < parts.size(); ++c)
    emit_store(places[c], concatenated(parts[c]), {}, machine);
}

void copy_to_rows(const ir::Store& store, const Rows& rows, int64_t count, Expressions& exprs,
                  const target::Machine& machine) {
  const int64_t width = lanes_per_register(store, count, machine);
  Vectors whole;
  for (const ir::Write& write : store.writes) {
    const Access access = exprs.access(write.value->buffer(), write.value->args);
    whole.push_back(splat(emit_load(access, {}, machine), count));
  }
  for (int64_t lane = 0; lane < count; lane += width) {
    Vectors columns;
    for (const Value column : whole) columns.push_back(lanes_from(column, lane, width));
    RowMover(rows, lane, width, exprs, machine).store(columns);
  }
}

}  // namespace

std::optional<Rows> rows_written(const ir::Store& store, const Var& lane) {
  if (!only_copies(store)) return {};
  Tuple elements;
  for (const ir::Write& write : store.writes)
    elements.push_back(ir::load(write.buffer, write.indices));
  return rows_of(elements, lane);
}

bool is_one_run(const Rows& rows) {
  return rows.stride.as_int() == rows.columns && suits_run(rows.columns);
}

bool emit_transpose(const ir::Store& store, const Lanes& lanes, Expressions& exprs,
                    const target::Machine& machine) {
  if (lanes.mask) return false;
  if (const std::optional<Rows> rows = rows_read(store, lanes.variable)) {
    copy_from_rows(store, *rows, lanes.count, exprs, machine);
    return true;
  }
  const std::optional<Rows> rows = rows_written(store, lanes.variable);
  if (rows) copy_to_rows(store, *rows, lanes.count, exprs, machine);
  return rows.has_value();
}

}  // namespace tenter::codegen
