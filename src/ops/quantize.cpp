// Weights of 8 or 4 bits, with a scale for each block.
#include "ops/common.h"
#include "support/exported.h"

namespace tenter::ops {
namespace {

// What is added to a value of 4 bits, which is stored without a sign.
constexpr int kNibbleOffset = 8;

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

Tensor unpacked(const Quantized& x, const Shape& shape, const std::string& name) {
  const auto element = [&](const Indices& at) {
    const Expr& k = at.back();
    const Expr scale = widen(x.scales(in_row(at, k / x.block)));
    if (x.values.dtype() == i8) return cast(scale.dtype(), x.values(at)) * scale;
    const int64_t apart = x.order == NibbleOrder::Adjacent ? 1 : x.block / 2;
    const Expr byte = x.values(in_row(at, k / (2 * apart) * apart + k % apart));
    const Expr nibble = (byte >> cast(u8, k / apart % 2 * 4)) & 15;
    return (cast(scale.dtype(), nibble) - kNibbleOffset) * scale;
  };
  return compute(shape, element, name);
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
  const size_t d = check.dimension(x, -1);
  const Tensor w = unpacked(weight, checked_shape(check, weight), name + ".weight");
  check.require(w.shape().size() == 2 && same_extent(x.shape()[d], w.shape()[1]),
                "{} and the weights, {}, must be [..., K] and [N, K], with the same K.",
                describe(x), describe(w));
  check.bias_of(w.shape()[0], x.dtype(), bias);
  const Axis r = reduce_axis(x.shape()[d], "r");
  return compute(
      in_row(x.shape(), w.shape()[0]),
      [&](const Indices& at) {
        const Expr left = widen(x(in_row(at, r)));
        return cast(x.dtype(),
                    plus_bias(sum(left * cast(left.dtype(), w(at[d], r)), r), bias, at[d]));
      },
      name);
}
template TENTER_EXPORTED Tensor quantized_linear<>(const Tensor&, const Quantized&,
                                                   const std::optional<Tensor>&,
                                                   const std::string&);

}  // namespace tenter::ops
