// The transforms for tiles of 2 and of 4, and the stages that apply them.
#include "ops/winograd.h"

namespace tenter::ops {
namespace {

// A transform along one axis, from the values along it.
using Transform = Tuple (*)(const Tuple&);

// The three transforms for one size of tile: the paper's B^T, G and A^T.
struct Transforms {
  Transform pixels, filter, results;
};

// F(2, 3), by interpolation at 0, 1, -1 and infinity.
Tuple pixels_for_2(const Tuple& d) { return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]}; }
Tuple filter_for_2(const Tuple& g) {
  return {g[0], (g[0] + g[2] + g[1]) / 2, (g[0] + g[2] - g[1]) / 2, g[2]};
}
Tuple results_for_2(const Tuple& m) { return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]}; }
constexpr Transforms kTilesOf2{pixels_for_2, filter_for_2, results_for_2};

// F(4, 3), at 0, 1, -1, 2, -2 and infinity.
Tuple pixels_for_4(const Tuple& d) {
  const Expr even = d[4] - 4 * d[2], odd = d[3] - 4 * d[1];
  const Expr far_even = d[4] - d[2], far_odd = d[3] - d[1];
  return {4 * (d[0] - d[2]) + far_even,
          even + odd,
          even - odd,
          far_even + 2 * far_odd,
          far_even - 2 * far_odd,
          d[5] - d[3] - 4 * far_odd};
}
Tuple filter_for_4(const Tuple& g) {
  const Expr even = g[0] + g[2], far_even = g[0] + 4 * g[2];
  return {g[0] / 4,
          (even + g[1]) / -6,
          (even - g[1]) / -6,
          (far_even + 2 * g[1]) / 24,
          (far_even - 2 * g[1]) / 24,
          g[2]};
}
Tuple results_for_4(const Tuple& m) {
  const Expr even = m[1] + m[2], odd = m[1] - m[2];
  const Expr far_even = m[3] + m[4], far_odd = m[3] - m[4];
  return {m[0] + even + far_even, odd + 2 * far_odd, even + 4 * far_even, odd + 8 * far_odd + m[5]};
}
constexpr Transforms kTilesOf4{pixels_for_4, filter_for_4, results_for_4};

// Element `which` of the transform of value(0) to value(count - 1). Where a schedule unrolls
// `which`, the selects fold and the elements share their terms.
Expr transformed(Transform transform, int64_t count, const Expr& which,
                 const std::function<Expr(int64_t)>& value) {
  Tuple values;
  for (int64_t at = 0; at < count; ++at) values.push_back(value(at));
  values = transform(values);
  Expr chosen = values.back();
  for (size_t at = values.size() - 1; at-- > 0;) chosen = select(which == at, values[at], chosen);
  return chosen;
}

// The same along both axes of a square.
Expr transformed(Transform transform, int64_t count, const Expr& row, const Expr& column,
                 const std::function<Expr(int64_t, int64_t)>& value) {
  return transformed(transform, count, row, [&](int64_t u) {
    return transformed(transform, count, column, [&](int64_t v) { return value(u, v); });
  });
}

}  // namespace

Tensor winograd_conv2d(const Checker& check, const Layout& layout, const Tensor& data,
                       const Tensor& weight, const Nchw& shape, DType dtype,
                       const ConvOptions& options) {
  const int64_t m = options.winograd, side = m + 2;
  const auto is_one = [](const Pair& pair) { return pair.height == 1 && pair.width == 1; };
  check.require(m == 2 || m == 4, "winograd is {}, but it must be 0, 2 or 4.", m);
  check.require(dtype.is_float() && weight.shape()[2].as_int() == 3 &&
                    weight.shape()[3].as_int() == 3 && is_one(options.stride) &&
                    is_one(options.dilation) && options.groups == 1,
                "winograd is for 3 x 3 filters of floats, with a stride, a dilation and groups of "
                "1. Leave it 0 for {}.",
                describe(weight));
  const Transforms& by = m == 2 ? kTilesOf2 : kTilesOf4;
  const DType real = real_type(dtype);
  const Nchw input = layout.shape_of(data);
  const Expr &batch = shape[kBatch], &channels = input[kChannel], &filters = shape[kChannel];
  const Expr down = simplify(divide_up(shape[kHeight], m));
  const Expr across = simplify(divide_up(shape[kWidth], m));
  const auto named = [&](const char* part, std::vector<std::string> axes) {
    return ComputeOptions{options.name + part, std::move(axes)};
  };

  // Channels come last from here on, since every transform treats them alike.
  const Tensor taps = compute(
      {side, side, channels, filters},
      [&](Var a, Var b, Var k, Var o) {
        return transformed(by.filter, 3, a, b,
                           [&](int64_t u, int64_t v) { return cast(real, weight(o, k, u, v)); });
      },
      named(".filters", {"a", "b", "k", "o"}));
  const Tensor padded = compute(
      {batch, down * m + 2, across * m + 2, channels},
      [&](Var n, Var row, Var column, Var k) {
        const Expr y = row - options.padding.before.height;
        const Expr x = column - options.padding.before.width;
        return select(y >= 0 && y < input[kHeight] && x >= 0 && x < input[kWidth],
                      cast(real, layout.read(data, {n, k, y, x})), 0);
      },
      named(".padded", {"n", "y", "x", "k"}));
  const Tensor pixels = compute(
      {side, side, batch, down, across, channels},
      [&](Var a, Var b, Var n, Var y, Var x, Var k) {
        return transformed(by.pixels, side, a, b, [&](int64_t u, int64_t v) {
          return padded(n, y * m + u, x * m + v, k);
        });
      },
      named(".pixels", {"a", "b", "n", "y", "x", "k"}));
  const Axis k = reduce_axis(channels, "k");
  const Tensor products = compute(
      {side, side, batch, down, across, filters},
      [&](Var a, Var b, Var n, Var y, Var x, Var o) {
        return sum(pixels(a, b, n, y, x, k) * taps(a, b, k, o), k);
      },
      named(".products", {"a", "b", "n", "y", "x", "o"}));
  const Tensor tiles = compute(
      {batch, down, m, across, m, filters},
      [&](Var n, Var y, Var u, Var x, Var v, Var o) {
        return transformed(by.results, side, u, v,
                           [&](int64_t a, int64_t b) { return products(a, b, n, y, x, o); });
      },
      named(".tiles", {"n", "y", "u", "x", "v", "o"}));
  return layout.compute(
      shape,
      [&](const Nchw& at) {
        const auto& [n, o, y, x] = at;
        return cast(dtype, plus_bias(tiles(n, y / m, y % m, x / m, x % m, o), options.bias, o));
      },
      options.name);
}

}  // namespace tenter::ops
