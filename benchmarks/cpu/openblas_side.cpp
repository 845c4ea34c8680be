// OpenBLAS as a peer, from the scipy-openblas32 package.
#include <cblas.h>

#include <algorithm>

#include "job.h"

namespace benchmark {

std::optional<Call> prepare(const Job& job) {
  if (!job.is("matmul") && !job.is("dense")) return std::nullopt;
  scipy_openblas_set_num_threads(static_cast<int>(job.threads));
  const float *a = job.arrays[0].data, *b = job.arrays[1].data;
  const float* bias = job.is("dense") ? job.arrays[2].data : nullptr;
  float* c = job.output().data;
  const int m = job.arrays[0].extents[0], k = job.arrays[0].extents[1],
            n = job.arrays[1].extents[1];
  const auto run = [=] {
    if (m == 1) {
      scipy_cblas_sgemv(CblasRowMajor, CblasTrans, k, n, 1, b, n, a, 1, 0, c, 1);
    } else {
      scipy_cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a, k, b, n, 0, c, n);
    }
    for (int64_t i = 0; bias && i < m; ++i) {
      for (int64_t j = 0; j < n; ++j) c[i * n + j] = std::max(c[i * n + j] + bias[j], 0.0F);
    }
  };
  // The configuration names the kernel that it picked for this CPU.
  return Call{run, {{"version", fixed(scipy_openblas_get_config())}}};
}

}  // namespace benchmark
