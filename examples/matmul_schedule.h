// A matrix product, and a schedule that takes it to the speed of BLAS.
#pragma once

#include <tenter/tenter.h>

namespace example {

namespace te = tenter;

/// The columns of a register tile, which are two vectors of f32 on x86.
inline int tile_width() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return 32;
#endif
  return 16;
}

/// C = A B, for A of m x depth and B of depth x n.
struct Matmul {
  te::Expr m, n, depth;

  te::Tensor A = te::placeholder({m, depth}, te::f32, "A");
  te::Tensor B = te::placeholder({depth, n}, te::f32, "B");
  te::Axis k = te::reduce_axis(depth, "k");
  te::Tensor C =
      te::compute({m, n}, [&](te::Var i, te::Var j) { return te::sum(A(i, k) * B(k, j), k); }, "C");

  /// Register tiles of 6 x `width`, over blocks of B that are packed to stay in the L2 cache.
  te::Schedule schedule(int width = tile_width()) const {
    te::Schedule s(C);
    auto packed = s.cache_read(B, te::Scope::Global, {C});

    auto [i, j] = s[C].axes<2>();
    auto [io, ii] = s[C].split(i, 6);
    auto [jo, jm, ji] = s[C].split(j, 128 / width, width);
    auto [ko, ki] = s[C].split(k, 512);
    s[C].reorder({jo, ko, io, jm, ki, ii, ji}).parallel(jo).unroll(ii).vectorize(ji);
    s[C].prefetch(C, jm, 0);

    // Each tile then reads its columns of B as one unbroken run of memory.
    auto [row, column] = s[packed].axes<2>();
    auto [panel, lane] = s[packed].split(column, width);
    s[packed].compute_at(s[C], ko).store_as({panel, row, lane}).vectorize(lane);
    return s;
  }
};

}  // namespace example
