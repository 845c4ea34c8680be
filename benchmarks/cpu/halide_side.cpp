// Halide's JIT as a peer, with schedules written by hand. Its dimensions run innermost first.
#include <Halide.h>

#include <algorithm>

#include "job.h"

namespace benchmark {
namespace {

using namespace Halide;

struct Definition {
  ImageParam a, b;
  Func out{"out"};
  int lanes = get_jit_target_from_environment().natural_vector_size<float>();
};

// Each thread takes one run of rows, so that packed rows slide along with it.
int share(int count, const Job& job) { return (count + job.threads - 1) / job.threads; }

void add(Definition& d) {
  Var x;
  d.out(x) = d.a(x) + d.b(x);
  d.out.vectorize(x, d.lanes);
}

// The same tiles and packed panels as examples/matmul_schedule.h.
void matmul(Definition& d, int depth) {
  Var i, j, io, jo, jm, ji, ii, lane, panel, row;
  const RDom k(0, depth);
  const int width = std::max(2 * d.lanes, 16);
  Func packed, product;
  packed(lane, row, panel) = d.b(panel * width + lane, row);
  product(j, i) += d.a(k, i) * packed(j % width, k, j / width);
  d.out(j, i) = product(j, i);
  d.out.split(j, jo, ji, 64, TailStrategy::RoundUp).split(ji, jm, ji, width).split(i, io, ii, 6);
  d.out.reorder(ji, ii, jm, io, jo).vectorize(ji).unroll(ii).parallel(jo);
  product.compute_at(d.out, jm).vectorize(j).unroll(i);
  product.update().reorder(j, i, k).vectorize(j).unroll(i);
  packed.compute_at(d.out, jo).vectorize(lane);
}

// Re-indexed, so that a register tile is an outer product of three rows of one image and four of
// the other. Rows are grouped by their remainder by the stride, and the output is a band of tiles.
void correlation_by_rows(Definition& d, const Job& job) {
  const int64_t* extents = job.arrays[0].extents;
  const int channels = extents[1], height = extents[2], width = extents[3];
  const int reach = job.padding, stride = job.stride, side = 2 * reach / stride + 1;
  const int rows = 3, others = 4, span = (side + rows - 1 + others - 1) / others * others;
  Var x, y, c, dx, dy, xi, xo, yo, yi, i, j, ji, tile, phase;
  Func first, padded, second, product, band;
  const Expr row = clamp(y, 0, height - 1);
  first(xi, c, xo, y) = d.a(xo * d.lanes + xi, row, c);
  const RDom inside(0, width);
  padded(x, c, y) = 0.0F;
  padded(inside, c, y) = select(y == row, d.b(inside, row, c), 0.0F);
  second(xi, c, xo, y) = padded(xo * d.lanes + xi - reach, c, y);
  const RDom k(0, channels);
  const Expr top = tile * rows * stride + phase;
  product(xi, i, j, dx, xo, phase, tile) +=
      first(xi, k, xo, top + i * stride) *
      second(xi + dx * stride, k, xo, top + j * stride - reach);
  band(xi, i, j, dx, xo, phase, tile) = product(xi, i, j, dx, xo, phase, tile) / channels;
  const Expr line = y / stride;
  d.out(x, y, dx, dy) =
      band(x % d.lanes, line % rows, line % rows + dy, dx, x / d.lanes, y % stride, line / rows);

  d.out.split(x, x, xi, d.lanes).split(y, y, yi, rows * stride, TailStrategy::RoundUp);
  d.out.split(y, yo, y, share(height / (rows * stride), job));
  d.out.reorder(xi, x, yi, dx, dy, y, yo).vectorize(xi).unroll(yi).parallel(yo);
  band.compute_at(d.out, y).bound(xi, 0, d.lanes).bound(i, 0, rows).bound(j, 0, span);
  band.split(j, j, ji, others).reorder(xi, i, ji, dx, j, xo).vectorize(xi).unroll(i).unroll(ji);
  product.compute_at(band, dx).vectorize(xi).unroll(i).unroll(j);
  product.update().reorder(xi, i, j, k).vectorize(xi).unroll(i).unroll(j);
  first.compute_at(d.out, y).reorder(xi, xo, c).vectorize(xi).align_storage(c, channels + 2);
  padded.compute_at(second, c).vectorize(x, d.lanes).update().vectorize(inside, d.lanes);
  second.store_at(d.out, yo).compute_at(d.out, y).reorder(xi, xo, c).vectorize(xi, d.lanes);
  second.unroll(xi).align_storage(c, channels + 1);
}

// The same along a row: four pixels of one image, broadcast, times vectors of the other.
void correlation_by_columns(Definition& d, const Job& job) {
  const int64_t* extents = job.arrays[0].extents;
  const int channels = extents[1], height = extents[2], width = extents[3];
  const int reach = job.padding, stride = job.stride, side = 2 * reach / stride + 1;
  const int pixels = 4, vectors = (side + pixels - 1 + d.lanes - 1) / d.lanes;
  Var x, y, c, dx, dy, xi, u, v, i, tile, phase, yo;
  Func first, second, product, band;
  first(i, c, tile, phase, y) = d.a((tile * pixels + i) * stride + phase, y, c);
  const RDom inside(0, width / stride);
  second(u, c, phase, y) = 0.0F;
  second(inside + reach / stride, c, phase, y) = d.b(inside * stride + phase, y, c);
  const Expr row = y + dy * stride - reach;
  RDom k(0, channels);
  k.where(row >= 0 && row < height);
  product(v, i, tile, phase, dy, y) +=
      first(i, k, tile, phase, y) * second(tile * pixels + v, k, phase, clamp(row, 0, height - 1));
  band(v, i, tile, phase, dy, y) = product(v, i, tile, phase, dy, y) / channels;
  const Expr pixel = x / stride;
  d.out(x, y, dx, dy) =
      band(pixel % pixels + dx, pixel % pixels, pixel / pixels, x % stride, dy, y);

  d.out.split(x, x, xi, pixels * stride).split(y, yo, y, share(height, job));
  d.out.reorder(xi, x, dx, dy, y, yo).unroll(xi).parallel(yo);
  band.compute_at(d.out, dy).bound(v, 0, vectors * d.lanes).bound(i, 0, pixels);
  band.vectorize(v, d.lanes).unroll(v).unroll(i);
  product.compute_at(band, tile).vectorize(v, d.lanes).unroll(v).unroll(i);
  product.update().reorder(v, i, k).vectorize(v, d.lanes).unroll(v).unroll(i);
  first.compute_at(d.out, y).reorder(i, phase, tile, c).vectorize(i).unroll(phase);
  first.align_storage(c, channels + 4);  // against conflicts in the cache
  second.compute_at(second.in(), c).vectorize(u, d.lanes);
  second.update().vectorize(inside, d.lanes).unroll(phase);
  second.in().store_at(d.out, yo).compute_at(d.out, y).align_bounds(u, d.lanes);
  second.in().reorder(u, phase, c).vectorize(u, d.lanes);
}

Buffer<float> wrap(const Operand& array) {
  const std::vector<int64_t> shape = array.shape();
  return Buffer<float>(array.data, std::vector<int>(shape.rbegin(), shape.rend()));
}

void fix_shape(OutputImageParam image, const Buffer<float>& buffer) {
  for (int d = 0; d < buffer.dimensions(); ++d) {
    image.dim(d).set_bounds(0, buffer.dim(d).extent()).set_stride(buffer.dim(d).stride());
  }
}

}  // namespace

std::optional<Call> prepare(const Job& job) {
  const bool correlates = job.is("correlation");
  if (!correlates && !job.wants("compile")) return std::nullopt;
  Buffer<float> a = wrap(job.arrays[0]), b = wrap(job.arrays[1]), out = wrap(job.output());
  if (correlates) {
    const int side = 2 * job.padding / job.stride + 1;
    a.slice(3, 0);
    b.slice(3, 0);
    out = Buffer<float>(job.output().data, a.width(), a.height(), side, side);
  }
  Definition d{ImageParam(Float(32), a.dimensions()), ImageParam(Float(32), b.dimensions())};
  if (job.is("add")) add(d);
  if (job.is("matmul")) matmul(d, a.width());
  if (correlates) (job.wants("rows") ? correlation_by_rows : correlation_by_columns)(d, job);
  fix_shape(d.a, a);
  fix_shape(d.b, b);
  fix_shape(d.out.output_buffer(), out);

  Callable callable;
  const double compiling = seconds_of([&] { callable = d.out.compile_to_callable({d.a, d.b}); });
  Internal::JITSharedRuntime::set_num_threads(static_cast<int>(job.threads));
  const std::string version =
      std::to_string(HALIDE_VERSION_MAJOR) + "." + std::to_string(HALIDE_VERSION_MINOR);
  return Call{[=] { callable(a, b, out); },
              {{"version", fixed(version)}, {"compiling", fixed(std::to_string(compiling))}}};
}

}  // namespace benchmark
