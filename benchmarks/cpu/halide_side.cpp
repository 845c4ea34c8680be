// Halide's JIT as a peer, with schedules written by hand. Its dimensions run innermost first.
#include <Halide.h>

#include "job.h"

namespace benchmark {
namespace {

using namespace Halide;

struct Definition {
  ImageParam a, b;
  Func out{"out"};
  int lanes = get_jit_target_from_environment().natural_vector_size<float>();
};

void add(Definition& d) {
  Var x;
  d.out(x) = d.a(x) + d.b(x);
  d.out.vectorize(x, d.lanes);
}

// The same tiles and packed panels as examples/matmul_schedule.h.
void matmul(Definition& d, int depth) {
  Var i, j, io, jo, jm, ji, ii, lane, panel, row;
  const RDom k(0, depth);
  Func packed, product;
  packed(lane, row, panel) = d.b(panel * 16 + lane, row);
  product(j, i) += d.a(k, i) * packed(j % 16, k, j / 16);
  d.out(j, i) = product(j, i);
  d.out.split(j, jo, ji, 64, TailStrategy::RoundUp).split(ji, jm, ji, 16).split(i, io, ii, 6);
  d.out.reorder(ji, ii, jm, io, jo).vectorize(ji).unroll(ii).parallel(jo);
  product.compute_at(d.out, jm).vectorize(j).unroll(i);
  product.update().reorder(j, i, k).vectorize(j).unroll(i);
  packed.compute_at(d.out, jo).vectorize(lane);
}

// The definition as it is usually written, with one row of displacements in registers.
void correlation(Definition& d, const Job& job) {
  const int channels = job.arrays[0].extents[1], reach = job.padding, stride = job.stride;
  const int side = 2 * reach / stride + 1;
  Var x, y, c, dx, dy, xi, dxi;
  const RDom k(0, channels);
  Func first, second, sum;
  first(x, c, y) = d.a(x, y, c);
  second(x, c, y) = BoundaryConditions::constant_exterior(d.b, 0)(x, y, c);
  sum(x, y, dx, dy) += first(x, k, y) * second(x + dx * stride - reach, k, y + dy * stride - reach);
  d.out(x, y, dx, dy) = sum(x, y, dx, dy) / channels;
  d.out.split(x, x, xi, d.lanes).split(dx, dx, dxi, side > 12 ? (side + 1) / 2 : side);
  d.out.reorder(xi, dxi, dx, x, dy, y).vectorize(xi).unroll(dxi).parallel(y);
  sum.compute_at(d.out, dx).vectorize(x).unroll(dx);
  sum.update().reorder(x, dx, k).vectorize(x).unroll(dx);
  first.compute_at(d.out, y).vectorize(x, d.lanes);
  second.compute_root().vectorize(x, d.lanes).parallel(y);
}

// Re-indexed, so that a register tile is an outer product of the two images' pixels. Pixels are
// grouped by their remainder by the stride, and the output is a band of each tile.
void reindexed_correlation(Definition& d, const Job& job) {
  const auto [batch, channels, height, width] = job.arrays[0].extents;
  const int reach = job.padding, stride = job.stride, side = 2 * reach / stride + 1;
  const int pixels = 4, vectors = (side + pixels - 1 + d.lanes - 1) / d.lanes;
  Var x, y, c, dx, dy, xi, u, v, i, tile, phase;
  const RDom k(0, static_cast<int>(channels));
  Func first, second, product, band;
  first(u, c, phase, y) = d.a(u * stride + phase, y, c);
  const RDom inside(0, static_cast<int>(width) / stride);
  const Expr edge_row = clamp(y, 0, static_cast<int>(height) - 1);
  second(u, c, phase, y) = 0.0F;
  second(inside + reach / stride, c, phase, y) =
      select(y == edge_row, d.b(inside * stride + phase, edge_row, c), 0.0F);
  const Expr row = clamp(y + dy * stride - reach, -1, static_cast<int>(height));
  product(v, i, tile, phase, dy, y) +=
      first(tile * pixels + i, k, phase, y) * second(tile * pixels + v, k, phase, row);
  band(v, i, tile, phase, dy, y) = product(v, i, tile, phase, dy, y) / static_cast<int>(channels);
  const Expr pixel = x / stride;
  d.out(x, y, dx, dy) =
      band(pixel % pixels + dx, pixel % pixels, pixel / pixels, x % stride, dy, y);
  d.out.split(x, x, xi, pixels * stride);
  d.out.reorder(xi, x, dx, dy, y).unroll(xi).parallel(y);
  band.compute_at(d.out, dy).bound(v, 0, vectors * d.lanes).bound(i, 0, pixels);
  band.vectorize(v, d.lanes).unroll(v).unroll(i);
  product.compute_at(band, tile).vectorize(v, d.lanes).unroll(v).unroll(i);
  product.update().reorder(v, i, k).vectorize(v, d.lanes).unroll(v).unroll(i);
  first.compute_at(d.out, y).vectorize(u, d.lanes).unroll(phase);
  second.compute_at(second.in(), c).vectorize(u, d.lanes);
  second.update().vectorize(inside, d.lanes).unroll(phase);
  second.in().compute_root().align_bounds(u, d.lanes).reorder(u, phase, c);
  second.in().vectorize(u, d.lanes).parallel(y);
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
  if (correlates) (job.wants("plain") ? correlation : reindexed_correlation)(d, job);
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
