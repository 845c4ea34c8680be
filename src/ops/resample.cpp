// Operators that sample images between their pixels. Which pixels, and with what weights, is worked
// out once for each row and each column, in a small table.
#include <cmath>
#include <limits>

#include "ops/layout.h"

namespace tenter::ops {
namespace {

// A position on an axis: the pixels on either side, and how far it is from `below`.
struct Position {
  Expr below, above, fraction;
};

// The weight of a pixel at `distance`, which is at most 1 for a near one and from 1 to 2 otherwise.
Expr cubic_weight(const Expr& distance, bool is_near, double a) {
  const Expr& t = distance;
  return is_near ? ((a + 2) * t - (a + 3)) * t * t + 1 : a * (t - 1) * (t - 2) * (t - 2);
}

// The pixels that a position takes, and then their weights, if there is more than one.
Tuple pixels_and_weights(const Position& position, const Expr& length,
                         const ResizeOptions& options) {
  const auto& [below, above, t] = position;
  if (options.method == Interpolation::Nearest) return {below};
  if (options.method == Interpolation::Linear) return {below, above, 1 - t, t};
  Tuple row{below - 1, below, below + 1, below + 2};
  Expr total = 0;
  for (int tap = 0; tap < 4; ++tap) {
    const Expr weight = cubic_weight(tap < 2 ? t + (1 - tap) : (tap - 1) - t, tap == 1 || tap == 2,
                                     options.cubic_a);
    const Expr counts = options.exclude_outside ? row[tap] >= 0 && row[tap] < length : true;
    row.push_back(select(counts, weight, 0));
    total += row.back();
  }
  for (int tap = 0; options.exclude_outside && tap < 4; ++tap) row[4 + tap] /= total;
  return row;
}

// The table for one axis of `length` pixels.
class Taps {
 public:
  Taps(Shape shape, const std::function<Position(const Indices&)>& position, const Expr& length,
       const ResizeOptions& options, std::string name)
      : last_(length - 1) {
    // A vector register holds twice as many i32 indices.
    constexpr int64_t kNarrow = std::numeric_limits<int32_t>::max();
    if (length.as_int().value_or(kNarrow) < kNarrow - 2) last_ = cast(i32, last_);
    columns_ = compute_tuple(
        std::move(shape),
        [&](const Indices& at) {
          Tuple row = pixels_and_weights(position(at), length, options);
          for (size_t tap = 0; tap < (row.size() + 1) / 2; ++tap)
            row[tap] = cast(last_.dtype(), row[tap]);
          return row;
        },
        std::move(name));
  }

  // The weighted sum of `pixel` over the taps of the entry `at`. Clamping here, and not in the
  // table, is what proves the reads to be in range.
  Expr blend(const Indices& at, const std::function<Expr(const Expr&)>& pixel) const {
    const auto value = [&](size_t tap) {
      return pixel(clamp(cast(i64, columns_[tap](at)), 0, cast(i64, last_)));
    };
    const size_t taps = columns_.size() / 2;
    if (taps == 0) return value(0);
    const auto term = [&](size_t tap) {
      return columns_[taps + tap](at) * cast(columns_.back().dtype(), value(tap));
    };
    Expr total = term(0);
    for (size_t tap = 1; tap < taps; ++tap) total += term(tap);
    return total;
  }

 private:
  Expr last_;
  std::vector<Tensor> columns_;
};

// Where pixel `i` of `m` lies among `n`, as an exact fraction.
std::pair<Expr, Expr> source_fraction(const Expr& i, const Expr& n, const Expr& m,
                                      Coordinates coordinates) {
  const Expr centred = (2 * i + 1) * n - m;
  if (coordinates == Coordinates::HalfPixel) return {centred, 2 * m};
  if (coordinates == Coordinates::PytorchHalfPixel) return {select(m == 1, 0, centred), 2 * m};
  if (coordinates == Coordinates::AlignCorners) return {i * (n - 1), maximum(m - 1, 1)};
  return {i * n, m};
}

Expr nearest_whole(const Expr& top, const Expr& bottom, Rounding rounding) {
  if (rounding == Rounding::PreferFloor) return (2 * top + bottom - 1) / (2 * bottom);
  if (rounding == Rounding::PreferCeil) return (2 * top + bottom) / (2 * bottom);
  return (rounding == Rounding::Ceil ? top + bottom - 1 : top) / bottom;
}

// The shape of `input` resampled to `height` by `width`.
Nchw resampled_shape(const Checker& check, const Nchw& input, const Expr& height,
                     const Expr& width) {
  const auto is_positive = [](const Expr& e) {
    return e.dtype().is_integer() && e.as_int().value_or(1) > 0;
  };
  check.require(is_positive(height) && is_positive(width),
                "the output would be {} x {}. Both must be positive integers.", height, width);
  check.require(is_positive(input[kHeight]) && is_positive(input[kWidth]),
                "the input is {} x {}, so there is no pixel to sample.", input[kHeight],
                input[kWidth]);
  return {input[kBatch], input[kChannel], cast(i64, height), cast(i64, width)};
}

Tensor resize_images(const Checker& check, const Tensor& image, const Expr& height,
                     const Expr& width, const ResizeOptions& options) {
  const Layout layout(check, options.layout);
  const Nchw input = layout.shape_of(image), output = resampled_shape(check, input, height, width);
  check.require(std::isfinite(options.cubic_a), "cubic_a is {}, but it must be finite.",
                options.cubic_a);
  const DType dtype = options.dtype.value_or(image.dtype());
  const DType real = dtype == f64 ? f64 : real_type(image.dtype());

  const auto along = [&](size_t axis, const Tensor& source, bool is_last) {
    const std::string name = options.name + (axis == kHeight ? ".rows" : ".columns");
    const Taps taps(
        {output[axis]},
        [&](const Indices& at) {
          const auto [top, bottom] =
              source_fraction(at[0], input[axis], output[axis], options.coordinates);
          const bool is_nearest = options.method == Interpolation::Nearest;
          const Expr below =
              nearest_whole(top, bottom, is_nearest ? options.rounding : Rounding::Floor);
          return Position{below, below + 1, cast(real, top % bottom) / bottom};
        },
        input[axis], options, name);
    Nchw shape = layout.shape_of(source);
    shape[axis] = output[axis];
    return layout.compute(
        shape,
        [&](const Nchw& at) {
          const Expr value = taps.blend({at[axis]}, [&](const Expr& index) {
            Nchw from = at;
            from[axis] = cast(i64, index);
            return layout.read(source, from);
          });
          return is_last ? narrow(dtype, value) : value;
        },
        is_last ? options.name : options.name + ".halfway");
  };
  // Picking columns is the costly pass, so it runs on whichever side has fewer rows.
  const bool loses_rows = (input[kHeight] - output[kHeight]).as_int().value_or(0) > 0;
  return along(loses_rows ? kWidth : kHeight, along(loses_rows ? kHeight : kWidth, image, false),
               true);
}

Expr scaled(const Expr& length, double scale) {
  const bool is_whole = scale == std::floor(scale);
  return is_whole ? length * cast(i64, scale) : cast(i64, floor(cast(f64, length) * scale + 0.5));
}

// Where pixel `i` of `m` lies on an axis of `n`, for a box from `from` to `to`. In f64 the products
// are exact for f32 boxes, so the ends land on the box's edges, with or without fused multiply-add.
Expr box_position(const Expr& from, const Expr& to, const Expr& i, const Expr& n, const Expr& m) {
  const Expr first = cast(f64, from), last = cast(f64, to);
  return select(m == 1, (first + last) * (n - 1) / 2,
                (first * (m - 1 - i) + last * i) * (n - 1) / (m - 1));
}

}  // namespace

Tensor resize(const Tensor& image, const Expr& height, const Expr& width,
              const ResizeOptions& options) {
  return resize_images({"resize"}, image, height, width, options);
}

Tensor upsample(const Tensor& image, double height_scale, double width_scale,
                const UpsampleOptions& options) {
  const Checker check{"upsample"};
  const auto is_sound = [](double scale) { return scale > 0 && scale <= 1e6; };
  check.require(is_sound(height_scale) && is_sound(width_scale),
                "the scales are {} and {}. Each must be above 0 and at most a million.",
                height_scale, width_scale);
  const Nchw input = Layout(check, options.layout).shape_of(image);
  return resize_images(
      check, image, scaled(input[kHeight], height_scale), scaled(input[kWidth], width_scale),
      {.layout = options.layout,
       .method = options.method,
       .coordinates = options.align_corners ? Coordinates::AlignCorners : Coordinates::Asymmetric,
       .rounding = options.align_corners ? Rounding::PreferCeil : Rounding::Floor,
       .name = options.name});
}

Tensor crop_and_resize(const Tensor& image, const Tensor& boxes, const Tensor& box_indices,
                       const Expr& height, const Expr& width, const CropOptions& options) {
  const Checker check{"crop_and_resize", {boxes.shape(), box_indices.shape()}};
  const Layout layout(check, options.layout);
  const Nchw input = layout.shape_of(image);
  check.floats(boxes);
  check.require(box_indices.dtype().is_integer() && box_indices.shape().size() == 1 &&
                    same_shape(boxes.shape(), {box_indices.shape()[0], 4}),
                "{} must be [B, 4], and {} must be B integers.", describe(boxes),
                describe(box_indices));
  Nchw output = resampled_shape(check, input, height, width);
  output[kBatch] = boxes.shape()[0];

  // For one axis: whether each pixel of each box lies in the image, and its taps.
  const auto tables = [&](size_t axis, const std::string& name) {
    const Shape shape{output[kBatch], output[axis]};
    const auto position = [&](const Indices& at) {
      return box_position(boxes(at[0], axis - kHeight), boxes(at[0], axis - kHeight + 2), at[1],
                          input[axis], output[axis]);
    };
    const Tensor inside = compute(
        shape,
        [&](const Indices& at) { return position(at) >= 0 && position(at) <= input[axis] - 1; },
        name + ".inside");
    const Taps taps(
        shape,
        [&](const Indices& at) {
          const Expr s = position(at),
                     below = floor(options.method == Interpolation::Nearest ? s + 0.5 : s);
          return Position{cast(i64, below), cast(i64, ceil(s)),
                          cast(real_type(image.dtype()), s - below)};
        },
        input[axis], {.method = options.method}, name);
    return std::pair(inside, taps);
  };
  const auto rows = tables(kHeight, options.name + ".rows"),
             columns = tables(kWidth, options.name + ".columns");

  return layout.compute(
      output,
      [&](const Nchw& at) {
        const Indices row{at[kBatch], at[kHeight]}, column{at[kBatch], at[kWidth]};
        const Expr value = rows.second.blend(row, [&](const Expr& y) {
          return columns.second.blend(column, [&](const Expr& x) {
            return layout.read(image, {cast(i64, box_indices(at[kBatch])), at[kChannel],
                                       cast(i64, y), cast(i64, x)});
          });
        });
        return select(rows.first(row) && columns.first(column), narrow(image.dtype(), value),
                      narrow(image.dtype(), options.extrapolation_value));
      },
      options.name);
}

}  // namespace tenter::ops
