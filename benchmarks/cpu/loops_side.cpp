// The recurrences as plain loops for one thread, which the C compiler vectorises with
// the C library's vector functions.
#include <algorithm>
#include <cmath>

#include "job.h"

namespace benchmark {
namespace {

// Over [outer, steps, inner].
void average(const float* __restrict x, float* __restrict y, int64_t outer, int64_t steps,
             int64_t inner) {
  for (int64_t o = 0; o < outer; ++o, x += steps * inner, y += steps * inner) {
    for (int64_t i = 0; i < inner; ++i) y[i] = 0.1F * x[i];
    for (int64_t t = 1; t < steps; ++t) {
#pragma omp simd
      for (int64_t i = t * inner; i < (t + 1) * inner; ++i)
        y[i] = 0.9F * y[i - inner] + 0.1F * x[i];
    }
  }
}

// With the steps innermost, a few rows at once hide the latency of each.
void average_rows(const float* __restrict x, float* __restrict y, int64_t rows, int64_t steps) {
  constexpr int64_t kRows = 4;
  for (int64_t first = 0; first < rows; first += kRows) {
    float h[kRows] = {};
    for (int64_t t = 0; t < steps; ++t) {
      for (int64_t r = 0; r < kRows; ++r) {
        const int64_t at = std::min(first + r, rows - 1) * steps + t;
        y[at] = h[r] = 0.9F * h[r] + 0.1F * x[at];
      }
    }
  }
}

void transpose(const Operand& matrix, std::vector<float>& result) {
  const int64_t rows = matrix.extents[0], columns = matrix.extents[1];
  result.resize(matrix.size());
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) result[j * rows + i] = matrix.data[i * columns + j];
  }
}

// The lanes run along the channels, in blocks whose states stay in the nearest cache.
void selective(const Operand* arrays, const std::vector<float>& a) {
  constexpr int64_t kBlock = 128;
  const int64_t steps = arrays[0].extents[1], width = arrays[0].extents[2],
                states = arrays[2].extents[1];
  std::vector<float> kept(states * kBlock);
  for (int64_t b = 0; b < arrays[0].extents[0]; ++b) {
    for (int64_t first = 0; first < width; first += kBlock) {
      const int64_t count = std::min(kBlock, width - first);
      std::ranges::fill(kept, 0);
      for (int64_t t = b * steps; t < (b + 1) * steps; ++t) {
        const float *u = arrays[0].data + t * width + first,
                    *dt = arrays[1].data + t * width + first;
        float* y = arrays[6].data + t * width + first;
        for (int64_t d = 0; d < count; ++d) y[d] = arrays[5].data[first + d] * u[d];
        for (int64_t n = 0; n < states; ++n) {
          const float in = arrays[3].data[t * states + n], out = arrays[4].data[t * states + n];
          const float* rate = &a[n * width + first];
          float* h = &kept[n * kBlock];
#pragma omp simd
          for (int64_t d = 0; d < count; ++d) {
            h[d] = std::exp(dt[d] * rate[d]) * h[d] + dt[d] * u[d] * in;
            y[d] += h[d] * out;
          }
        }
      }
    }
  }
}

float dot(const float* a, const float* b, int64_t length) {
  float total = 0;
#pragma omp simd reduction(+ : total)
  for (int64_t k = 0; k < length; ++k) total += a[k] * b[k];
  return total;
}

float logistic(float x) { return 1 / (1 + std::exp(-x)); }

void lstm(const Operand* arrays) {
  const int64_t batch = arrays[0].extents[1], m = arrays[0].extents[2], n = arrays[2].extents[1];
  std::vector<float> gates(batch * 4 * n), cells(batch * n);
  for (int64_t t = 0; t < arrays[0].extents[0]; ++t) {
    float* h = arrays[4].data + t * batch * n;
    for (int64_t g = 0; g < 4 * n; ++g) {
      for (int64_t b = 0; b < batch; ++b) {
        gates[b * 4 * n + g] =
            arrays[3].data[g] +
            dot(arrays[0].data + (t * batch + b) * m, arrays[1].data + g * m, m) +
            (t == 0 ? 0 : dot(h + (b - batch) * n, arrays[2].data + g * n, n));
      }
    }
    for (int64_t b = 0; b < batch; ++b) {
      const float* z = &gates[b * 4 * n];
      float* c = &cells[b * n];
#pragma omp simd
      for (int64_t j = 0; j < n; ++j) {
        c[j] = logistic(z[n + j]) * c[j] + logistic(z[j]) * (2 * logistic(2 * z[2 * n + j]) - 1);
        h[b * n + j] = logistic(z[3 * n + j]) * (2 * logistic(2 * c[j]) - 1);
      }
    }
  }
}

std::function<void()> loops_for(const Job& job) {
  if (job.is("lstm")) return [job] { lstm(job.arrays); };
  if (job.is("selective")) {
    return [job, a = std::vector<float>()]() mutable {
      transpose(job.arrays[2], a);
      selective(job.arrays, a);
    };
  }
  const Operand &x = job.arrays[0], &y = job.output();
  const size_t position = std::string_view(job.layout).find('t');
  const int64_t steps = x.extents[position], inner = x.strides[position],
                outer = x.size() / steps / inner;
  if (inner == 1) return [=] { average_rows(x.data, y.data, outer, steps); };
  return [=] { average(x.data, y.data, outer, steps, inner); };
}

}  // namespace

std::optional<Call> prepare(const Job& job) {
  return Call{loops_for(job), {{"version", fixed(__VERSION__)}}};
}

}  // namespace benchmark
