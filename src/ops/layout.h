// Layouts: how images with the axes N, C, H and W lie in a tensor. Operators see only those four.
#pragma once

#include <array>

#include "ops/common.h"

namespace tenter::ops {

/// A value for each of the four axes: a shape, or the place of one element.
using Nchw = std::array<Expr, 4>;
/// Where each axis is in an Nchw.
constexpr size_t kBatch = 0, kChannel = 1, kHeight = 2, kWidth = 3;

/// The stored dimensions, outermost first. A capital is an axis. A number and a small letter is a
/// block of that many cut from the axis, whose capital then counts blocks.
class Layout {
 public:
  /// Parses text such as "NHWC" or "NCHW4n8c". Refusals are made in the name of `check`.
  Layout(const Checker& check, std::string text);

  /// The extents of the four axes of `images`.
  Nchw shape_of(const Tensor& images) const;
  /// An element of `images`.
  Expr read(const Tensor& images, const Nchw& at) const;
  /// New images in this layout.
  Tensor compute(const Nchw& shape, const std::function<Expr(const Nchw&)>& body,
                 std::string name) const;

 private:
  struct Dimension {
    size_t axis;
    bool is_block;
  };

  bool parse();
  Shape stored_shape(const Nchw& shape) const;

  Checker check_;
  std::string text_;
  std::vector<Dimension> dimensions_;
  std::array<int64_t, 4> blocks_ = {1, 1, 1, 1};
};

}  // namespace tenter::ops
