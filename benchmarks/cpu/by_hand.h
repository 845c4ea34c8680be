// Schedules written by hand for AVX2, which the tuner is measured against.
#pragma once

#include <tenter/tenter.h>

namespace benchmark {

/// For a padded NHWC `ops::conv2d` whose weights are transposed on the way in.
tenter::Schedule convolution_by_hand(const tenter::Tensor& output);

/// For a padded `ops::correlation` of single pixels, with `side` displacements each way, `stride`
/// apart.
tenter::Schedule correlation_by_hand(const tenter::Tensor& output, int64_t side, int64_t stride);

}  // namespace benchmark
