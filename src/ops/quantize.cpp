// Weights of 8 or 4 bits, with a scale for each block.
#include <fmt/ranges.h>

#include "ops/common.h"
#include "support/exported.h"

namespace tenter::ops {
namespace {

// What is added to a value of 4 bits, which is stored without a sign.
constexpr int kNibbleOffset = 8;
// So many products of two i8 cannot overflow an i32.
constexpr int64_t kLongestExactBlock = 1 << 16;

void check_blocks(const Checker& check, const Expr& length, int64_t block, bool has_nibbles) {
  check.at_least(1, "block", {block});
  check.require(!has_nibbles || block % 2 == 0,
                "two values of 4 bits share a byte, so a block cannot have {}.", block);
  check.require(simplify(length % block).as_int() == 0,
                "rows of {} values are no whole blocks of {}. Pad them, or choose another block.",
                length, block);
}

// The shape of the numbers that `x` stands for.
Shape checked_shape(const Checker& check, const Quantized& x) {
  const bool has_nibbles = x.values.dtype() == u8;
  check.require(has_nibbles || x.values.dtype() == i8, "{} must hold i8, or pairs of 4 bits in u8.",
                describe(x.values));
  check.floats(x.scales);
  Shape shape = x.values.shape();
  Expr& length = shape[check.dimension(x.values, -1)];
  if (has_nibbles) length = simplify(length * 2);
  check_blocks(check, length, x.block, has_nibbles);
  Shape blocks = shape;
  blocks.back() = length / x.block;
  check.require(same_shape(x.scales.shape(), blocks),
                "{} must have one scale for each block of {} values of {}.", describe(x.scales),
                x.block, describe(x.values));
  return shape;
}

// `at`, with another index into its last dimension.
Indices in_row(Indices at, const Expr& index) {
  at.back() = index;
  return at;
}

// The integer that is stored for an element.
Expr code_of(const Quantized& x, const Indices& at) {
  if (x.values.dtype() == i8) return x.values(at);
  const Expr& k = at.back();
  const int64_t apart = x.order == NibbleOrder::Adjacent ? 1 : x.block / 2;
  const Expr byte = x.values(in_row(at, k / (2 * apart) * apart + k % apart));
  return (byte >> cast(u8, k / apart % 2 * 4)) & 15;
}

Tensor unpacked(const Quantized& x, const Shape& shape, const std::string& name) {
  const auto element = [&](const Indices& at) {
    const Expr scale = widen(x.scales(in_row(at, at.back() / x.block)));
    const Expr code = cast(scale.dtype(), code_of(x, at));
    return (x.values.dtype() == i8 ? code : code - kNibbleOffset) * scale;
  };
  return compute(shape, element, name);
}

void check_layer(const Checker& check, const Shape& x, const Shape& weight) {
  check.require(
      !x.empty() && weight.size() == 2 && same_extent(x.back(), weight[1]),
      "an input of [{}] and weights of [{}] must be [..., K] and [N, K], with the same K.",
      fmt::join(x, ", "), fmt::join(weight, ", "));
}

}  // namespace

template <class>
Quantized quantize(const Tensor& x, const QuantizeOptions& options) {
  const Checker check{"quantize"};
  check.floats(x);
  check.require(options.bits == 8 || options.bits == 4, "bits must be 8 or 4, not {}.",
                options.bits);
  check.require(options.scale_dtype.is_float(), "scales must be floats, not {}.",
                options.scale_dtype);
  const Expr length = x.shape()[check.dimension(x, -1)];
  const int64_t block = options.block, largest = options.bits == 8 ? 127 : 7;
  check_blocks(check, length, block, options.bits == 4);

  const Axis t = reduce_axis(block, "t");
  const Tensor scales = compute(
      in_row(x.shape(), simplify(length / block)),
      [&](const Indices& at) {
        const Expr reach = max(abs(widen(x(in_row(at, at.back() * block + t)))), t);
        return cast(options.scale_dtype, reach / largest);
      },
      options.name + ".scales");
  // A block of zeros gives 0 / 0, which casts to 0.
  const auto rounded = [&](const Indices& at) {
    const Expr value = widen(x(at));
    const Expr steps = value / cast(value.dtype(), scales(in_row(at, at.back() / block)));
    return clamp(cast(i8, round(steps)), -largest, largest);
  };
  if (options.bits == 8) return {compute(x.shape(), rounded, options.name), scales, block};

  const int64_t apart = options.order == NibbleOrder::Adjacent ? 1 : block / 2;
  const auto pair = [&](const Indices& at) {
    const Expr first = at.back() / apart * (2 * apart) + at.back() % apart;
    const auto nibble = [&](const Expr& k) {
      return cast(u8, rounded(in_row(at, k)) + kNibbleOffset);
    };
    return nibble(first) | (nibble(first + apart) << 4);
  };
  return {compute(in_row(x.shape(), simplify(length / 2)), pair, options.name), scales, block,
          options.order};
}
template TENTER_EXPORTED Quantized quantize<>(const Tensor&, const QuantizeOptions&);

template <class>
Tensor dequantize(const Quantized& x, const std::string& name) {
  return unpacked(x, checked_shape({"dequantize"}, x), name);
}
template TENTER_EXPORTED Tensor dequantize<>(const Quantized&, const std::string&);

template <class>
Tensor quantized_linear(const Tensor& x, const Quantized& weight, const std::optional<Tensor>& bias,
                        const std::string& name) {
  const Checker check{"quantized_linear", {x.shape(), weight.values.shape()}};
  check.floats(x);
  const Tensor w = unpacked(weight, checked_shape(check, weight), name + ".weight");
  check_layer(check, x.shape(), w.shape());
  check.bias_of(w.shape()[0], x.dtype(), bias);
  const Axis r = reduce_axis(x.shape().back(), "r");
  return compute(
      in_row(x.shape(), w.shape()[0]),
      [&](const Indices& at) {
        const Expr left = widen(x(in_row(at, r)));
        return cast(x.dtype(),
                    plus_bias(sum(left * cast(left.dtype(), w(at.back(), r)), r), bias, at.back()));
      },
      name);
}
template TENTER_EXPORTED Tensor quantized_linear<>(const Tensor&, const Quantized&,
                                                   const std::optional<Tensor>&,
                                                   const std::string&);

template <class>
Tensor quantized_linear(const Quantized& x, const Quantized& weight,
                        const std::optional<Tensor>& bias, const std::string& name) {
  const Checker check{"quantized_linear", {x.values.shape(), weight.values.shape()}};
  const Shape rows = checked_shape(check, x), columns = checked_shape(check, weight);
  check_layer(check, rows, columns);
  check.require(x.values.dtype() == i8 && x.block == weight.block,
                "{} must hold values of 8 bits, in blocks of {} as the weights do.",
                describe(x.values), weight.block);
  check.require(x.block <= kLongestExactBlock,
                "the sum of a block of {} values may not fit i32. Use blocks of at most {}.",
                x.block, kLongestExactBlock);
  const DType dtype = x.scales.dtype() == f64 ? f64 : f32;
  check.bias_of(columns[0], dtype, bias);

  const Axis t = reduce_axis(x.block, "t"), b = reduce_axis(x.scales.shape().back(), "b");
  const auto term = [&](const Indices& block) { return in_row(block, block.back() * x.block + t); };
  const bool has_offset = weight.values.dtype() == u8;
  const Tensor codes =
      has_offset
          ? compute(
                columns, [&](const Indices& at) { return code_of(weight, at); }, name + ".codes")
          : weight.values;
  // What the offset of the codes adds to the sum of each block.
  const Tensor excess = compute(
      x.scales.shape(),
      [&](const Indices& at) { return sum(cast(i32, x.values(term(at))), t) * kNibbleOffset; },
      name + ".excess");
  // The columns come last, so that a block's sums lie as the lanes of a register do.
  const Tensor dots = compute(
      inserted(x.scales.shape(), rows.size(), columns[0]),
      [&](const Indices& at) {
        const Indices k = term(without(at, rows.size()));
        return sum(cast(i32, x.values(k)) * cast(i32, codes(at.back(), k.back())), t);
      },
      name + ".dots");
  return compute(
      in_row(rows, columns[0]),
      [&](const Indices& at) {
        const Indices block = in_row(at, b);
        const Expr dot = dots(inserted(block, rows.size(), at.back()));
        const Expr scale = cast(dtype, x.scales(block)) * cast(dtype, weight.scales(at.back(), b));
        const Expr total = sum(cast(dtype, has_offset ? dot - excess(block) : dot) * scale, b);
        return plus_bias(total, bias, at.back());
      },
      name);
}
template TENTER_EXPORTED Tensor quantized_linear<>(const Quantized&, const Quantized&,
                                                   const std::optional<Tensor>&,
                                                   const std::string&);

}  // namespace tenter::ops
