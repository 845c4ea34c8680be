// Operators that slide a window over padded images: pooling, convolution and correlation.
#include <fmt/ranges.h>

#include <cmath>

#include "ir/dtypes.h"
#include "ops/common.h"
#include "ops/exact_mean.h"
#include "ops/layout.h"
#include "ops/winograd.h"
#include "support/exported.h"

namespace tenter::ops {
namespace {

// How a window moves along one axis of `length` pixels.
struct Slide {
  Expr length, taps;
  int64_t stride, dilation, before, after;

  // How far the window can move in the padded axis.
  Expr room() const { return length + (before + after) - (taps - 1) * dilation - 1; }

  // The output's length: how many places the window stops at. Rounding up adds none that would
  // start beyond the input.
  Expr stops(bool round_up) const {
    if (!round_up) return simplify(room() / stride + 1);
    const Expr last = divide_up(room(), stride);
    return simplify(clamp(divide_up(length + before, stride), last, last + 1));
  }

  // The output's length in a transposed convolution.
  Expr transposed_length(int64_t extra) const {
    return simplify((length - 1) * stride + (taps - 1) * dilation + (1 + extra - before - after));
  }

  // The place in the padded axis of one tap at one stop.
  Expr place(const Expr& stop, const Expr& tap) const { return stop * stride + tap * dilation; }

  // How many taps lie in [low, high) of the padded axis.
  Expr taps_between(const Expr& stop, const Expr& low, const Expr& high) const {
    const auto taps_before = [&](const Expr& end) {
      return clamp(divide_up(end - stop * stride, dilation), 0, taps);
    };
    return taps_before(high) - taps_before(low);
  }
};

// A window's two slides, and the shape of what it makes.
struct Window {
  Slide down, across;
  Nchw shape;
};

void check_padding(const Checker& check, const Padding& padding) {
  const auto& [before, after] = padding;
  check.at_least(0, "padding", {before.height, before.width, after.height, after.width});
}

template <class Options>
std::array<Slide, 2> slides_over(const Checker& check, const Nchw& input, const Expr& height,
                                 const Expr& width, const Options& options) {
  const Pair stride = options.stride, dilation = options.dilation;
  const auto& [before, after] = options.padding;
  check.at_least(1, "kernel", {height.as_int().value_or(1), width.as_int().value_or(1)});
  check.at_least(1, "stride", {stride.height, stride.width});
  check.at_least(1, "dilation", {dilation.height, dilation.width});
  check_padding(check, options.padding);
  return {
      Slide{input[kHeight], height, stride.height, dilation.height, before.height, after.height},
      Slide{input[kWidth], width, stride.width, dilation.width, before.width, after.width}};
}

template <class Options>
Window window_over(const Checker& check, const Nchw& input, const Expr& height, const Expr& width,
                   const Options& options, bool round_up) {
  const auto [down, across] = slides_over(check, input, height, width, options);
  const Nchw shape{input[kBatch], input[kChannel], down.stops(round_up), across.stops(round_up)};
  check.require(shape[kHeight].as_int().value_or(1) > 0 && shape[kWidth].as_int().value_or(1) > 0,
                "the output would be empty: a {} x {} kernel with dilation {} x {} does not fit in "
                "{} x {} pixels and their padding.",
                height, width, down.dilation, across.dilation, input[kHeight], input[kWidth]);
  return {down, across, shape};
}

// `images` in a border of `value`, as a stage of its own; or itself, if there is no border.
Tensor bordered(const Layout& layout, const Tensor& images, const Padding& padding,
                const Expr& value, std::string name) {
  const Pair before = padding.before, after = padding.after;
  if (before.height + before.width + after.height + after.width == 0) return images;
  const Nchw input = layout.shape_of(images);
  const Nchw shape{input[kBatch], input[kChannel], input[kHeight] + (before.height + after.height),
                   input[kWidth] + (before.width + after.width)};
  return layout.compute(
      shape,
      [&](const Nchw& at) {
        const Expr y = at[kHeight] - before.height, x = at[kWidth] - before.width;
        const Expr inside = y >= 0 && y < input[kHeight] && x >= 0 && x < input[kWidth];
        return select(inside, layout.read(images, {at[kBatch], at[kChannel], y, x}),
                      cast(images.dtype(), value));
      },
      std::move(name));
}

// What the two kinds of pooling share.
class Pooling {
 public:
  Pooling(const Checker& check, const Tensor& image, Pair kernel, const PoolOptions& options,
          const Expr& filler)
      : layout(check, options.layout),
        window(window_over(check, layout.shape_of(image), kernel.height, kernel.width, options,
                           options.ceil_mode)),
        padded_(bordered(layout, image, with_overhang(options), filler, options.name + ".padded")),
        u_(reduce_axis(kernel.height, "u")),
        v_(reduce_axis(kernel.width, "v")) {}

  Axes taps() const { return {u_, v_}; }
  Expr tap(const Nchw& at) const {
    return layout.read(padded_, {at[kBatch], at[kChannel], window.down.place(at[kHeight], u_),
                                 window.across.place(at[kWidth], v_)});
  }

  Layout layout;
  Window window;

 private:
  static Padding with_overhang(const PoolOptions& options) {
    Padding padding = options.padding;
    if (options.ceil_mode) {
      padding.after.height += options.stride.height - 1;
      padding.after.width += options.stride.width - 1;
    }
    return padding;
  }

  Tensor padded_;
  Axis u_, v_;
};

// How many taps of a window an average counts along one axis: a constant, or a table by stop.
Expr counted_taps(const Slide& slide, const Expr& stops, const Expr& stop, DType dtype,
                  const PoolOptions& options, std::string name) {
  const bool counts_padding = options.count_include_pad || slide.before + slide.after == 0;
  if (counts_padding && !options.ceil_mode) return cast(dtype, slide.taps);
  const Expr low = counts_padding ? 0 : slide.before;
  const Expr high = slide.length + (counts_padding ? slide.before + slide.after : slide.before);
  return compute(
      {stops}, [&](Var i) { return cast(dtype, slide.taps_between(i, low, high)); },
      std::move(name))(stop);
}

// The mean of `a * b`, or else of `abs(a - b)`.
Expr mean_likeness(const Expr& a, const Expr& b, bool multiply, const Axes& axes,
                   const Expr& count) {
  const DType dtype = a.dtype();
  // Unless terms can cancel, a sum beyond the type's range saturates, whatever its error.
  const bool can_cancel = multiply && ir::is_signed(dtype);
  if (can_average_as_real(dtype, ir::magnitude_bits(dtype) * (can_cancel ? 2 : 1), axes)) {
    const Expr here = cast(real_type(dtype), a), there = cast(real_type(dtype), b);
    return narrow(dtype, sum(multiply ? here * there : abs(here - there), axes) / count);
  }
  if (multiply) return exact_mean_of_products(dtype, a, b, axes, count);
  const DType distance = dtype.bits() <= 16 ? u16 : dtype.bits() == 32 ? u32 : u64;
  return exact_mean(dtype, cast(distance, maximum(a, b)) - cast(distance, minimum(a, b)), axes,
                    count);
}

Padding padding_from(const std::vector<int64_t>& sides) {
  const size_t count = sides.size();
  Checker{"padding"}.require(count == 1 || count == 2 || count == 4,
                             "[{}] has {} numbers. Give one, two or four.", fmt::join(sides, ", "),
                             count);
  return {sides[0], sides[1 % count], sides[2 % count], sides[3 % count]};
}

}  // namespace

Padding::Padding(const std::vector<int64_t>& sides) : Padding(padding_from(sides)) {}

Tensor max_pool2d(const Tensor& image, Pair kernel, const PoolOptions& options) {
  const Pooling pool({"max_pool2d"}, image, kernel, options, -HUGE_VAL);
  return pool.layout.compute(
      pool.window.shape, [&](const Nchw& at) { return max(pool.tap(at), pool.taps()); },
      options.name);
}

Tensor avg_pool2d(const Tensor& image, Pair kernel, const PoolOptions& options) {
  const Pooling pool({"avg_pool2d"}, image, kernel, options, 0);
  const Window& window = pool.window;
  const DType dtype = image.dtype();
  const bool is_real = can_average_as_real(dtype, ir::magnitude_bits(dtype), pool.taps());
  const DType working = is_real ? real_type(dtype) : i64;
  return pool.layout.compute(
      window.shape,
      [&](const Nchw& at) {
        const Expr rows = counted_taps(window.down, window.shape[kHeight], at[kHeight], working,
                                       options, options.name + ".rows");
        const Expr columns = counted_taps(window.across, window.shape[kWidth], at[kWidth], working,
                                          options, options.name + ".columns");
        if (!is_real) return exact_mean(dtype, pool.tap(at), pool.taps(), rows * columns);
        return narrow(dtype, sum(cast(working, pool.tap(at)), pool.taps()) / (rows * columns));
      },
      options.name);
}

Tensor conv2d(const Tensor& data, const Tensor& weight, const ConvOptions& options) {
  const Checker check{"conv2d", {data.shape(), weight.shape()}};
  const Layout layout(check, options.layout);
  const Nchw input = layout.shape_of(data);
  const Shape& filter = weight.shape();
  const int64_t groups = options.groups;
  const DType dtype = check.product_type(data, weight, options.dtype);
  check.at_least(1, "groups", {groups});
  check.require(
      filter.size() == 4 && same_extent(filter[0] % groups, 0) &&
          same_extent(filter[1] * groups, input[kChannel]),
      "with {} channels in {} groups, {} must be [O, C / groups, KH, KW], where groups divides O.",
      input[kChannel], groups, describe(weight));

  Window window = window_over(check, input, filter[2], filter[3], options, false);
  window.shape[kChannel] = filter[0];
  check.bias_of(filter[0], dtype, options.bias);
  if (options.winograd != 0)
    return winograd_conv2d(check, layout, data, weight, window.shape, dtype, options);
  const Tensor padded = bordered(layout, data, options.padding, 0, options.name + ".padded");
  const Axis k = reduce_axis(filter[1], "k"), u = reduce_axis(filter[2], "u"),
             v = reduce_axis(filter[3], "v");
  return layout.compute(
      window.shape,
      [&](const Nchw& at) {
        const auto& [n, o, y, x] = at;
        const Expr group = groups == 1 ? 0 : o / simplify(filter[0] / groups);
        const Expr pixel = layout.read(
            padded, {n, group * filter[1] + k, window.down.place(y, u), window.across.place(x, v)});
        const Expr term = widen(cast(dtype, pixel)) * widen(cast(dtype, weight(o, k, u, v)));
        return cast(dtype, plus_bias(sum(term, {k, u, v}), options.bias, o));
      },
      options.name);
}

namespace {

Tensor transposed_convolution(const Tensor& data, const Tensor& weight,
                              const ConvTransposeOptions& options) {
  const Checker check{"conv_transpose2d", {data.shape(), weight.shape()}};
  const Layout layout(check, options.layout);
  const Nchw input = layout.shape_of(data);
  const Shape& filter = weight.shape();
  const int64_t groups = options.groups;
  const Pair extra = options.output_padding;
  check.same_type(data, weight);
  check.at_least(1, "groups", {groups});
  check.at_least(0, "output_padding", {extra.height, extra.width});
  check.require(
      filter.size() == 4 && same_extent(filter[0], input[kChannel]) &&
          same_extent(filter[0] % groups, 0),
      "with {} channels in {} groups, {} must be [C, O / groups, KH, KW], where groups divides C.",
      input[kChannel], groups, describe(weight));
  // The slides of the convolution that this is the gradient of, but over this one's input.
  const std::array<Slide, 2> slides = slides_over(check, input, filter[2], filter[3], options);
  const Nchw shape{input[kBatch], simplify(filter[1] * groups),
                   slides[0].transposed_length(extra.height),
                   slides[1].transposed_length(extra.width)};
  check.require(shape[kHeight].as_int().value_or(1) > 0 && shape[kWidth].as_int().value_or(1) > 0,
                "the output would be {} x {} pixels. Use less padding.", shape[kHeight],
                shape[kWidth]);
  check.bias_of(shape[kChannel], data.dtype(), options.bias);

  const Expr group_channels = simplify(filter[0] / groups);
  const Axis k = reduce_axis(group_channels, "k"), u = reduce_axis(filter[2], "u"),
             v = reduce_axis(filter[3], "v");
  const auto element = [&](const Nchw& at) {
    const auto& [n, o, y, x] = at;
    Expr hits = true;
    const auto source = [&](const Slide& slide, const Expr& place, const Expr& tap) {
      const Expr moved = place + slide.before - tap * slide.dilation;
      hits = hits && moved % slide.stride == 0 && moved >= 0 && moved / slide.stride < slide.length;
      return moved / slide.stride;
    };
    const Expr row = source(slides[0], y, u), column = source(slides[1], x, v);
    const Expr channel = groups == 1 ? Expr(k) : o / filter[1] * group_channels + k;
    const Expr term = widen(layout.read(data, {n, channel, row, column})) *
                      widen(weight(channel, groups == 1 ? o : o % filter[1], u, v));
    return cast(data.dtype(), plus_bias(sum(term, {k, u, v}, {.where = hits}), options.bias, o));
  };
  return layout.compute(shape, element, options.name);
}

}  // namespace

template <class>
Tensor conv_transpose2d(const Tensor& data, const Tensor& weight,
                        const ConvTransposeOptions& options) {
  return transposed_convolution(data, weight, options);
}
template TENTER_EXPORTED Tensor conv_transpose2d<>(const Tensor&, const Tensor&,
                                                   const ConvTransposeOptions&);

Tensor correlation(const Tensor& first, const Tensor& second, const CorrelationOptions& options) {
  const Checker check{"correlation", {first.shape(), second.shape()}};
  const Layout layout(check, "NCHW");
  const Nchw input = layout.shape_of(first);
  const int64_t patch = options.kernel_size, margin = options.max_displacement;
  check.same_type(first, second);
  check.require(same_shape(first.shape(), second.shape()), "{} and {} must have one shape.",
                describe(first), describe(second));
  check.at_least(1, "kernel_size", {patch});
  check.require(patch % 2 == 1, "kernel_size is {}, but it must be odd.", patch);
  check.at_least(0, "max_displacement", {margin});
  check.at_least(1, "stride1", {options.stride1});
  check.at_least(1, "stride2", {options.stride2});
  check_padding(check, options.padding);

  const Tensor a = bordered(layout, first, options.padding, 0, options.name + ".first");
  const Tensor b = bordered(layout, second, options.padding, 0, options.name + ".second");
  const auto stops = [&](const Expr& length) {
    return divide_up(length - (2 * margin + patch - 1), options.stride1);
  };
  const int64_t reach = margin / options.stride2, side = 2 * reach + 1;
  const Nchw shape{input[kBatch], side * side, stops(a.shape()[kHeight]), stops(a.shape()[kWidth])};
  check.require(shape[kHeight].as_int().value_or(1) > 0 && shape[kWidth].as_int().value_or(1) > 0,
                "the output would be empty: kernel_size {} and max_displacement {} do not fit in "
                "{} x {} padded pixels.",
                patch, margin, a.shape()[kHeight], a.shape()[kWidth]);

  const Axis k = reduce_axis(input[kChannel], "k"), u = reduce_axis(patch, "u"),
             v = reduce_axis(patch, "v");
  return layout.compute(
      shape,
      [&](const Nchw& at) {
        const auto& [n, displacement, i, j] = at;
        const Expr y = i * options.stride1 + margin + u, x = j * options.stride1 + margin + v;
        const Expr dy = (displacement / side - reach) * options.stride2,
                   dx = (displacement % side - reach) * options.stride2;
        return mean_likeness(a(n, k, y, x), b(n, k, y + dy, x + dx), options.multiply, {k, u, v},
                             input[kChannel] * patch * patch);
      },
      options.name);
}

}  // namespace tenter::ops
