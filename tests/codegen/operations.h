// Every exact operation and cast, on extreme and random values.
#pragma once

#include <limits>

#include "codegen/finished.h"
#include "ir/dtypes.h"

namespace tenter::testing {

/// Values at which arithmetic and casts change their behaviour.
template <class T>
std::vector<T> edge_values() {
  std::vector<T> values;
  if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    values = {Limits::min(), Limits::max(), T(Limits::min() + 1), T(Limits::max() - 1)};
    // The last ones lie just past a tie of bf16, where rounding twice goes wrong.
    for (int64_t n : {0L, 1L, 2L, 3L, 7L, 8L, 11L, 16L, 31L, 32L, 63L, 64L, 2049L, 65520L,
                      (257L << 22) + 1, (257L << 52) + 1}) {
      values.insert(values.end(), {T(n), T(-n)});
    }
  } else {
    values = {T(std::nan(""))};
    for (double x : {0.0,
                     0.5,
                     1.0,
                     1.5,
                     2.5,
                     127.5,
                     128.0,
                     256.0,
                     32768.0,
                     65504.0,
                     65520.0,
                     0x1p31,
                     0x1p32,
                     0x1p63,
                     0x1p64,
                     0x1p-14,
                     0x1p-25,
                     0x1.8p-24,
                     1e-40,
                     1e-310,
                     3.4e38,
                     1 + 0x1p-11,
                     1 + 0x1p-11 + 0x1p-40,
                     1 + 0x1p-8,
                     1 + 0x1p-8 + 0x1p-40,
                     HUGE_VAL}) {
      values.insert(values.end(), {T(x), T(-x)});
    }
  }
  return values;
}

/// Two arrays that pair each edge value with each, followed by random bits and random small values.
inline std::vector<Array> operand_pairs(DType dtype, int64_t count) {
  std::vector<Array> pair{random_array({count}, dtype), random_array({count}, dtype)};
  std::mt19937_64 engine(next_seed());
  with_type(dtype, [&]<class T>(T) {
    const std::vector<T> edges = edge_values<T>();
    for (size_t side = 0; side < 2; ++side) {
      const std::span<T> values = pair[side].values<T>();
      const size_t n = edges.size();
      for (size_t i = 0; i < n * n; ++i) values[i] = edges[side == 0 ? i / n : i % n];
      for (size_t i = n * n; i < values.size() && dtype != boolean; i += 2) {
        const uint64_t bits = engine();
        std::memcpy(static_cast<void*>(&values[i]), &bits, sizeof(T));
      }
    }
  });
  return pair;
}

/// Each operation that has one right answer, applied to `a` and `b` and to constants.
inline Tuple exact_operations(const Expr& a, const Expr& b) {
  const DType dtype = a.dtype();
  Tuple all{a == b, a != b, ir::make(ir::Op::Blend, dtype, {a == b, a, b})};
  const auto add = [&](const Tuple& more) { all.insert(all.end(), more.begin(), more.end()); };
  for (DType to : ir::kDTypes) add({cast(to, a)});
  if (dtype == boolean) {
    add({a && b, a || b, !a});
    return all;
  }
  add({a + b, a - b, a * b, a / b, a % b, -a, abs(a), a < b, a <= b, minimum(a, b), maximum(a, b),
       minimum(a, 3), maximum(a, 0), minimum(0, b), maximum(3, b)});
  if (dtype.is_float()) {
    add({floor(a), ceil(a), round(a), sqrt(a), maximum(a, std::nan("")), a + 0.1});
  } else {
    add({a & b, a | b, a ^ b, a << b, a >> b, a >> 3, a / 8, a % 8, a / 7, a % 7});
  }
  if (dtype.kind() == DType::Kind::Signed) add({a / -7, a % -7, a / -1});
  return all;
}

/// Compares `exact_operations` on `dtype` with the interpreter, in vectors of each width.
inline void expect_exact_operations(DType dtype, const std::vector<int64_t>& widths,
                                    const Runner& run) {
  INFO(dtype.name());
  constexpr int64_t kCount = 3360;
  const ir::Buffer a("a", {kCount}, dtype);
  const ir::Buffer b("b", {kCount}, dtype);
  std::vector<ir::Buffer> parameters{a, b};
  std::vector<Array> arrays = operand_pairs(dtype, kCount);
  std::vector<ir::Stmt> loops;
  for (int64_t lanes : widths) {
    loops.push_back(in_lanes(kCount, lanes, [&](const Expr& i) {
      std::vector<ir::Stmt> stores;
      for (const Expr& value : exact_operations(a(i), b(i))) {
        parameters.emplace_back(fmt::format("{} in {} lanes", value, lanes), Shape{kCount},
                                value.dtype());
        arrays.push_back(junk({kCount}, value.dtype()));
        stores.push_back(ir::store(parameters.back(), {i}, value));
      }
      return ir::sequence(stores);
    }));
  }
  expect_as_interpreted(finished(parameters, ir::sequence(loops)), arrays, {}, run);
}

}  // namespace tenter::testing
