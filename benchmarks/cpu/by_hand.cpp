#include "by_hand.h"

namespace benchmark {

using namespace tenter;

Schedule convolution_by_hand(const Tensor& output) {
  Schedule s(output);
  const Tensor padded = output.inputs()[0], weights = output.inputs()[1];
  s[padded].parallel(s[padded].axes()[1]).vectorize(s[padded].split(s[padded].axes()[3], 16)[1]);

  s[weights].compute_inline();
  Stage packed = s[s.cache_read(weights, Scope::Global, {output})];
  const auto [filter, channel, down, across] = packed.axes<4>();
  const auto [panel, lane] = packed.split(filter, 16);
  packed.store_as({panel, down, across, channel, lane});
  packed.reorder({down, across, channel, panel, lane}).vectorize(lane);

  // Tiles of 6 pixels by 16 filters. Pixels run on from row to row, so only the last tile is short.
  Stage sum = s[output];
  const auto [n, y, x, o] = sum.axes<4>();
  const auto [k, u, v] = sum.reduce_axes<3>();
  const auto [pixels, pixel] = sum.split(sum.fuse({y, x}), 6);
  const auto [oo, oi] = sum.split(o, 16);
  sum.reorder({pixels, oo, u, v, k, pixel, oi}).parallel(pixels).unroll(pixel).vectorize(oi);
  return s;
}

Schedule correlation_by_hand(const Tensor& output, int64_t side, int64_t stride) {
  Schedule s(output);
  const Tensor first = output.inputs()[0], second = output.inputs()[1];
  const Tensor products = s.tensors().end()[-2];

  Stage mean = s[output];
  const auto [n, displacement, i, j] = mean.axes<4>();
  const auto [band, row] = mean.split(i, 4 * stride);
  mean.reorder({band, displacement, row}).parallel(band).vectorize(mean.split(j, 8)[1]);

  // Tiles of 4 rows by 3 displacements across. After the skew, all 4 meet the same row of `second`.
  Stage sum = s[products].compute_at(mean, band);
  const auto [image_number, d, y, x] = sum.axes<4>();
  const auto [k, u, v] = sum.reduce_axes<3>();
  const auto [p, qo, qi] = sum.split(d, (side + 2) / 3, 3);
  const auto [yo, yi, phase] = sum.split(y, 4, stride);
  const auto [xo, xi] = sum.split(x, 8);
  const auto [ko, ki] = sum.split(k, 32);
  sum.reorder({yo, phase, sum.skew(p, yi), ko, xo, qo, ki, u, v, yi, qi, xi});
  sum.unroll(yi).unroll(qi).vectorize(xi).prefetch(second, ki, 32);

  for (const Tensor& image : {first, second}) {
    Stage copy = s[image];
    const auto [batch, channel, line, column] = copy.axes<4>();
    const auto [panel, lane] = copy.split(column, 8);
    copy.reorder({line, channel}).vectorize(lane);
    if (image == first) {
      copy.compute_at(mean, band).store_as({batch, line, panel, channel, lane});
    } else {
      copy.parallel(line).store_as({batch, line, channel, column});
    }
  }
  return s;
}

}  // namespace benchmark
