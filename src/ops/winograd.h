// Convolution with 3 x 3 filters by Winograd's minimal filtering (Lavin and Gray, 2016).
//
// A tile of m x m results needs (m + 2) x (m + 2) pixels. Pixels and filters are both transformed
// to that size, where the convolution is one product over the channels for each place in the tile.
// A third transform gives the results.
#pragma once

#include "ops/layout.h"

namespace tenter::ops {

/// `conv2d` with the option `winograd`, whose result has `shape` and `dtype`.
Tensor winograd_conv2d(const Checker& check, const Layout& layout, const Tensor& data,
                       const Tensor& weight, const Nchw& shape, DType dtype,
                       const ConvOptions& options);

}  // namespace tenter::ops
