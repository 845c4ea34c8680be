// Schedules written by hand for large square products on an A100 or an H100.
#include "workloads.h"

namespace benchmark {
namespace {

using namespace tenter;
using enum Gpu;

constexpr int64_t kWarpsDown = 2, kWarpsAcross = 4;  // a block computes 128 x 256 elements
constexpr int64_t kDepth = 3;  // a fourth buffer of halves would not fit an A100

void fetch_ahead(Stage tile, int64_t lanes) {
  const auto [turn, z, y, x, lane] =
      tile.split(tile.fuse(tile.loops()), kWarpsDown, kWarpsAcross, 32, lanes);
  tile.unroll(turn)
      .bind(z, ThreadZ)
      .bind(y, ThreadY)
      .bind(x, ThreadX)
      .vectorize(lane)
      .pipeline(kDepth);
}

// A copy of `input` whose rows start on cache lines, if its own do not.
Tensor with_aligned_rows(Schedule& s, const Tensor& input, const Tensor& reader) {
  constexpr int64_t kLine = 64;
  const int64_t spare = extents(input)[1] % kLine;
  if (spare == 0) return input;
  const Tensor copy = s.cache_read(input, Scope::Global, {reader});
  const auto [block, turn, thread] = s[copy].split(s[copy].axes()[1], 4, 128);
  s[copy]
      .pad_rows(kLine - spare)
      .bind(s[copy].axes()[0], BlockY)
      .bind(block, BlockX)
      .unroll(turn)
      .bind(thread, ThreadX);
  return copy;
}

// A copy of `input` that is stored column by column.
Tensor with_columns_first(Schedule& s, const Tensor& input, const Tensor& reader) {
  const Tensor copy = s.cache_read(input, Scope::Global, {reader});
  Stage square = s[s.cache_read(input, Scope::Shared, {copy})];
  const auto [row, column] = s[copy].axes<2>();
  const auto [by, x] = s[copy].store_as({column, row}).split(row, 32);
  const auto [bx, turn, y] = s[copy].split(column, 4, 8);
  s[copy]
      .reorder({by, bx, turn, y, x})
      .bind(by, BlockY)
      .bind(bx, BlockX)
      .unroll(turn)
      .bind(y, ThreadY)
      .bind(x, ThreadX);
  const auto [rest, line] = square.split(square.axes()[0], 8);
  square.compute_at(s[copy], bx)
      .pad_rows(1)
      .unroll(rest)
      .bind(line, ThreadY)
      .bind(square.axes()[1], ThreadX);
  return copy;
}

// Each warp has 64 x 64 sums on its matrix unit. Blocks go in bands of 8 rows, for the L2 cache.
Schedule on_matrix_units(const Tensor& c) {
  Schedule s(c);
  const Tensor sums = s.cache_write(c, Scope::Local);
  const auto [band, bi, wi, i] = s[c].split(s[c].axes()[0], 8, kWarpsDown, 64);
  const auto [bj, wj, j] = s[c].split(s[c].axes()[1], kWarpsAcross, 64);
  s[c].reorder({band, bj, bi, wi, wj, i, j}).bind(wi, ThreadZ).bind(wj, ThreadY);
  s[c].bind(band, BlockZ).bind(bj, BlockY).bind(bi, BlockX);

  const auto [row, column] = s[sums].axes<2>();
  const auto [step, term] = s[sums].split(s[sums].reduce_axes()[0], 64);
  s[sums].compute_at(s[c], wj).reorder({step, row, column, term}).tensorize(row, column, term);
  for (const Tensor& input : c.inputs()) {
    const Tensor tile = s.cache_read(with_aligned_rows(s, input, sums), Scope::Shared, {sums});
    fetch_ahead(s[tile].compute_at(s[sums], step), 8);
  }
  return s;
}

// The threads of a warp lie 4 x 8, and each has 4 x 2 patches of 4 x 4 sums.
Schedule in_registers(const Tensor& c) {
  Schedule s(c);
  const Tensor sums = s.cache_write(c, Scope::Local);
  const auto [bi, wi, vi, ti, i] = s[c].split(s[c].axes()[0], kWarpsDown, 4, 4, 4);
  const auto [bj, wj, vj, tj, j] = s[c].split(s[c].axes()[1], kWarpsAcross, 2, 8, 4);
  const Axis thread = s[c].reorder({bi, bj, vi, vj, wi, wj, ti, tj, i, j}).fuse({ti, tj});
  s[c].bind(bi, BlockY).bind(vi, Virtual).bind(wi, ThreadZ).bind(thread, ThreadX).unroll(i);
  s[c].bind(bj, BlockX).bind(vj, Virtual).bind(wj, ThreadY).vectorize(j);

  const auto [row, column] = s[sums].axes<2>();
  const auto [step, term] = s[sums].split(s[sums].reduce_axes()[0], 16);
  s[sums]
      .compute_at(s[c], thread)
      .reorder({step, term, row, column})
      .unroll(term)
      .unroll(row)
      .unroll(column);
  for (const bool is_left : {true, false}) {
    const Tensor source = is_left ? with_columns_first(s, c.inputs()[0], sums) : c.inputs()[1];
    const Tensor tile = s.cache_read(source, Scope::Shared, {sums});
    Stage registers = s[s.cache_read(tile, Scope::Local, {sums})];
    const auto [first, second] = s[tile].axes<2>();
    if (is_left) s[tile].store_as({second, first}).reorder({second, first});
    fetch_ahead(s[tile].compute_at(s[sums], step), 4);
    registers.compute_at(s[sums], term).vectorize(registers.axes()[is_left ? 0 : 1]);
  }
  return s;
}

}  // namespace

Schedule matmul_by_hand(const Tensor& c) {
  return c.inputs()[0].dtype() == f32 ? in_registers(c) : on_matrix_units(c);
}

// Two warpgroups have 64 x 256 sums each. A band of 16 makes the 132 tiles in flight nearly square.
Schedule matmul_on_warpgroups(const Tensor& out) {
  Schedule s(out);
  Tensor sums = out;
  while (s[sums].reduce_axes().empty()) {
    if (sums != out) s[sums].compute_inline();
    sums = sums.inputs()[0];
  }
  const std::vector<Tensor> operands = sums.inputs();
  if (sums == out) sums = s.cache_write(out, Scope::Local);
  const auto [bi, group, i] = s[out].split(s[out].axes()[0], 2, 64);
  const auto [bj, j] = s[out].split(s[out].axes()[1], 256);
  s[out].reorder({bi, bj, group, i, j});
  s[out].bind(bi, BlockY).bind(bj, BlockX).bind(group, ThreadY).persist(16);

  const auto [row, column] = s[sums].axes<2>();
  const auto [step, term] = s[sums].split(s[sums].reduce_axes()[0], 64);
  s[sums].compute_at(s[out], group).reorder({step, row, column, term});
  s[sums].tensorize_warpgroup(row, column, term);
  for (const Tensor& input : operands) {
    const Tensor tile = s.cache_read(with_aligned_rows(s, input, sums), Scope::Shared, {sums});
    s[tile].compute_at(s[sums], step).pipeline_bulk(4);
  }
  return s;
}

}  // namespace benchmark
