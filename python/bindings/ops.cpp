// The library of operators. The members of an options struct are keyword arguments.
#include "bindings.h"

namespace tenter::python {
namespace {

using namespace ops;
using Numbers = OneOrMore<int64_t>;
using T = const Tensor&;
using Text = const std::string&;
using MaybeTensor = const std::optional<Tensor>&;
using MaybeType = std::optional<DType>;

Pair pair_of(const Numbers& numbers, const char* name) {
  if (numbers.list.size() == 1 || numbers.list.size() == 2) {
    return {numbers.list.front(), numbers.list.back()};
  }
  throw DefinitionError(fmt::format("{} must be one number, or a height and a width.", name));
}

void bind_attributes(nb::module_& module) {
  nb::enum_<Interpolation>(module, "Interpolation", "How a value between pixels is made.")
      .value("Nearest", Interpolation::Nearest)
      .value("Linear", Interpolation::Linear)
      .value("Cubic", Interpolation::Cubic);
  nb::enum_<Coordinates>(module, "Coordinates", "Where an output pixel lies, as in ONNX.")
      .value("HalfPixel", Coordinates::HalfPixel)
      .value("PytorchHalfPixel", Coordinates::PytorchHalfPixel)
      .value("AlignCorners", Coordinates::AlignCorners)
      .value("Asymmetric", Coordinates::Asymmetric);
  nb::enum_<Rounding>(module, "Rounding", "Which pixel is nearest.")
      .value("PreferFloor", Rounding::PreferFloor)
      .value("PreferCeil", Rounding::PreferCeil)
      .value("Floor", Rounding::Floor)
      .value("Ceil", Rounding::Ceil);
  nb::enum_<PadMode>(module, "PadMode", "What fills a border.")
      .value("Constant", PadMode::Constant)
      .value("Edge", PadMode::Edge)
      .value("Reflect", PadMode::Reflect);
  nb::enum_<LossReduction>(module, "LossReduction", "What becomes of the samples' losses.")
      .value("Mean", LossReduction::Mean)
      .value("Sum", LossReduction::Sum)
      .value("Unreduced", LossReduction::Unreduced);
  nb::enum_<Reduction>(module, "Reduction", "What `reduce` computes.")
      .value("Sum", Reduction::Sum)
      .value("Prod", Reduction::Prod)
      .value("Max", Reduction::Max)
      .value("Min", Reduction::Min)
      .value("Mean", Reduction::Mean)
      .value("Argmax", Reduction::Argmax)
      .value("Argmin", Reduction::Argmin);
}

void bind_resampling(nb::module_& module) {
  const ResizeOptions r;
  module.def(
      "resize",
      [](T image, const Expr& height, const Expr& width, Text layout, Interpolation method,
         Coordinates coordinates, Rounding rounding, double cubic_a, bool exclude_outside,
         MaybeType dtype, Text name) {
        return resize(
            image, height, width,
            {layout, method, coordinates, rounding, cubic_a, exclude_outside, dtype, name});
      },
      "image"_a, "height"_a, "width"_a, nb::kw_only(), "layout"_a = r.layout, "method"_a = r.method,
      "coordinates"_a = r.coordinates, "rounding"_a = r.rounding, "cubic_a"_a = r.cubic_a,
      "exclude_outside"_a = r.exclude_outside, "dtype"_a = nb::none(), "name"_a = r.name,
      "Images resampled to a new size.");
  const UpsampleOptions u;
  module.def(
      "upsample",
      [](T image, double height_scale, double width_scale, Text layout, Interpolation method,
         bool align_corners, Text name) {
        return upsample(image, height_scale, width_scale, {layout, method, align_corners, name});
      },
      "image"_a, "height_scale"_a, "width_scale"_a, nb::kw_only(), "layout"_a = u.layout,
      "method"_a = u.method, "align_corners"_a = u.align_corners, "name"_a = u.name,
      "Images resized to the whole size that is nearest to these multiples of theirs.");
  const CropOptions c;
  module.def(
      "crop_and_resize",
      [](T image, T boxes, T box_indices, const Expr& height, const Expr& width, Text layout,
         Interpolation method, double extrapolation_value, Text name) {
        return crop_and_resize(image, boxes, box_indices, height, width,
                               {layout, method, extrapolation_value, name});
      },
      "image"_a, "boxes"_a, "box_indices"_a, "height"_a, "width"_a, nb::kw_only(),
      "layout"_a = c.layout, "method"_a = c.method, "extrapolation_value"_a = c.extrapolation_value,
      "name"_a = c.name, "One image for each row `y1, x1, y2, x2` of `boxes`.");
}

void bind_windows(nb::module_& module) {
  using N = const Numbers&;
  using Pool = Tensor (*)(T, Pair, const PoolOptions&);
  const Named<Pool> pools[] = {{"avg_pool2d", avg_pool2d, "The average of each window."},
                               {"max_pool2d", max_pool2d, "The largest value of each window."}};
  for (const auto& [op, function, doc] : pools) {
    module.def(
        op,
        [pool = function](T image, N kernel, Text layout, N stride, N padding, N dilation,
                          bool ceil_mode, bool count_include_pad, Text name) {
          return pool(image, pair_of(kernel, "kernel"),
                      {layout, pair_of(stride, "stride"), padding.list,
                       pair_of(dilation, "dilation"), ceil_mode, count_include_pad, name});
        },
        "image"_a, "kernel"_a, nb::kw_only(), "layout"_a = "NCHW", "stride"_a = 1, "padding"_a = 0,
        "dilation"_a = 1, "ceil_mode"_a = false, "count_include_pad"_a = true, "name"_a = "pool",
        doc);
  }
  module.def(
      "conv2d",
      [](T data, T weight, Text layout, N stride, N padding, N dilation, int64_t groups, Text name,
         MaybeType dtype, MaybeTensor bias, int64_t winograd) {
        return conv2d(data, weight,
                      {layout, pair_of(stride, "stride"), padding.list,
                       pair_of(dilation, "dilation"), groups, name, dtype, bias, winograd});
      },
      "data"_a, "weight"_a, nb::kw_only(), "layout"_a = "NCHW", "stride"_a = 1, "padding"_a = 0,
      "dilation"_a = 1, "groups"_a = 1, "name"_a = "conv2d", "dtype"_a = nb::none(),
      "bias"_a = nb::none(), "winograd"_a = 0,
      "Convolution as in neural networks. `weight` is [O, C / groups, KH, KW] for every layout.");
  module.def(
      "conv_transpose2d",
      [](T data, T weight, Text layout, N stride, N padding, N output_padding, N dilation,
         int64_t groups, MaybeTensor bias, Text name) {
        return conv_transpose2d(data, weight,
                                {layout, pair_of(stride, "stride"), padding.list,
                                 pair_of(output_padding, "output_padding"),
                                 pair_of(dilation, "dilation"), groups, bias, name});
      },
      "data"_a, "weight"_a, nb::kw_only(), "layout"_a = "NCHW", "stride"_a = 1, "padding"_a = 0,
      "output_padding"_a = 0, "dilation"_a = 1, "groups"_a = 1, "bias"_a = nb::none(),
      "name"_a = "conv_transpose2d",
      "Each pixel spread over a window. `weight` is [C, O / groups, KH, KW] for every layout.");
  const CorrelationOptions c;
  module.def(
      "correlation",
      [](T first, T second, int64_t kernel_size, int64_t max_displacement, int64_t stride1,
         int64_t stride2, N padding, bool multiply, Text name) {
        return correlation(
            first, second,
            {kernel_size, max_displacement, stride1, stride2, padding.list, multiply, name});
      },
      "first"_a, "second"_a, nb::kw_only(), "kernel_size"_a = c.kernel_size,
      "max_displacement"_a = c.max_displacement, "stride1"_a = c.stride1, "stride2"_a = c.stride2,
      "padding"_a = 0, "multiply"_a = c.multiply, "name"_a = c.name,
      "The FlowNet cost volume of two NCHW images: one output channel for each displacement.");
}

void bind_products(nb::module_& module) {
  module.def("linear", linear<>, "x"_a, "weight"_a, "bias"_a = nb::none(), "name"_a = "linear",
             "`x @ weight.T + bias`, for [..., K], [N, K] and [N].");
  module.def(
      "matmul",
      [](T a, T b, Text name, MaybeType dtype) { return matmul(a, b, MatmulOptions{dtype, name}); },
      "a"_a, "b"_a, "name"_a = "matmul", nb::kw_only(), "dtype"_a = nb::none(),
      "The matrix product over the last two dimensions, in a wider type if asked.");
  module.def(
      "attention",
      [](T query, T key, T value, std::optional<double> scale, bool causal, MaybeTensor mask,
         std::optional<int64_t> window, const Expr& offset, Text name) {
        return attention(query, key, value, {scale, causal, mask, window, offset, name});
      },
      "query"_a, "key"_a, "value"_a, nb::kw_only(), "scale"_a = nb::none(), "causal"_a = false,
      "mask"_a = nb::none(), "window"_a = nb::none(), "offset"_a = 0, "name"_a = "attention",
      "`softmax(scale * query @ key.T) @ value`, for [..., H, Lq, D], [..., G, Lk, D] and "
      "[..., G, Lk, E].");
}

void bind_quantized(nb::module_& module) {
  nb::enum_<NibbleOrder>(module, "NibbleOrder", "Which two values of 4 bits share a byte.")
      .value("Adjacent", NibbleOrder::Adjacent)
      .value("Halves", NibbleOrder::Halves);
  const QuantizeOptions q;
  nb::class_<Quantized>(module, "Quantized", "Small integers, each times the scale of its block.")
      .def(nb::init<Tensor, Tensor, int64_t, NibbleOrder>(), "values"_a, "scales"_a,
           "block"_a = q.block, "order"_a = q.order, "From tensors that are quantised already.")
      .def_ro("values", &Quantized::values, "[..., K] of i8, or [..., K / 2] of u8.")
      .def_ro("scales", &Quantized::scales, "[..., K / block], of floats.")
      .def_ro("block", &Quantized::block, "How many values share a scale.")
      .def_ro("order", &Quantized::order, "Which two values of 4 bits share a byte.");
  module.def(
      "quantize",
      [](T x, int64_t bits, int64_t block, NibbleOrder order, DType scale_dtype, Text name) {
        return quantize(x, {bits, block, order, scale_dtype, name});
      },
      "x"_a, nb::kw_only(), "bits"_a = q.bits, "block"_a = q.block, "order"_a = q.order,
      "scale_dtype"_a = q.scale_dtype, "name"_a = q.name,
      "`x` in steps of its block's scale, which brings the largest magnitude to 127, or to 7.");
  module.def("dequantize", dequantize<>, "x"_a, "name"_a = "dequantize",
             "The numbers that `x` stands for.");
  module.def(
      "quantized_linear",
      [](const std::variant<Tensor, Quantized>& x, const Quantized& weight,
         const std::optional<Tensor>& bias, const std::string& name) {
        return std::visit(
            [&](const auto& input) { return quantized_linear(input, weight, bias, name); }, x);
      },
      "x"_a, "weight"_a, "bias"_a = nb::none(), "name"_a = "quantized_linear",
      "`linear` with the weights that `weight` stands for. If `x` is quantised too, each block is "
      "summed in integers.");
}

void bind_statistics(nb::module_& module) {
  module.def("softmax", softmax, "x"_a, "axis"_a = -1, "name"_a = "softmax",
             "Exponentials scaled so that they sum to 1 along `axis`.");
  module.def("log_softmax", log_softmax<>, "x"_a, "axis"_a = -1, "name"_a = "log_softmax",
             "The logarithm of `softmax`, which stays finite where that rounds to 0.");
  module.def("layer_norm", layer_norm, "x"_a, "gamma"_a, "beta"_a, "epsilon"_a = 1e-5,
             "name"_a = "layer_norm",
             "Each last-dimension row brought to mean 0 and variance 1, times gamma, plus beta.");
  module.def("rms_norm", rms_norm<>, "x"_a, "gamma"_a, "epsilon"_a = 1e-6, "name"_a = "rms_norm",
             "Each last-dimension row divided by the root of its mean square, times gamma.");
  const BatchNormOptions b;
  module.def(
      "batch_norm",
      [](T x, T gamma, T beta, T mean, T variance, int64_t axis, double epsilon, Text name) {
        return batch_norm(x, gamma, beta, mean, variance, {axis, epsilon, name});
      },
      "x"_a, "gamma"_a, "beta"_a, "mean"_a, "variance"_a, nb::kw_only(), "axis"_a = b.axis,
      "epsilon"_a = b.epsilon, "name"_a = b.name,
      "Each channel normalised by a given mean and variance, times gamma, plus beta.");
  const CrossEntropyOptions c;
  module.def(
      "cross_entropy",
      [](T logits, T labels, std::optional<int64_t> axis, int64_t ignore_index,
         LossReduction reduction, Text name) {
        return cross_entropy(logits, labels, {axis, ignore_index, reduction, name});
      },
      "logits"_a, "labels"_a, nb::kw_only(), "axis"_a = nb::none(),
      "ignore_index"_a = c.ignore_index, "reduction"_a = c.reduction, "name"_a = c.name,
      "Minus the `log_softmax` of `logits` at each sample's class.");
  module.def(
      "reduce",
      [](T x, Reduction kind, const Numbers& axes, bool keepdims, Text name, MaybeType dtype) {
        return ops::reduce(x, kind, axes.list, ReductionOptions{dtype, keepdims, name});
      },
      "x"_a, "kind"_a, "axes"_a, "keepdims"_a = false, "name"_a = "reduce", nb::kw_only(),
      "dtype"_a = nb::none(), "`x` reduced over `axes`, in a wider type if asked.");
  module.def(
      "cumsum",
      [](T x, int64_t axis, bool exclusive, bool reverse, MaybeType dtype, Text name) {
        return cumsum(x, axis, {exclusive, reverse, dtype, name});
      },
      "x"_a, "axis"_a, nb::kw_only(), "exclusive"_a = false, "reverse"_a = false,
      "dtype"_a = nb::none(), "name"_a = "cumsum", "The running sums of `x` along `axis`.");
}

void bind_elementwise(nb::module_& module) {
  module.def(
      "broadcast",
      [](T a, T b, const nb::typed<nb::callable, Expr(Expr, Expr)>& combine, Text name) {
        const auto checked = [&](const Expr& x, const Expr& y) {
          return expect<Expr>(combine(Expr(x), Expr(y)), "`combine` must return an expression");
        };
        return broadcast(a, b, checked, name);
      },
      "a"_a, "b"_a, "combine"_a, "name"_a = "broadcast",
      "`combine` of each pair of elements, with the shapes broadcast as in NumPy.");
  const Named<Tensor (*)(T, T, Text)> binary[] = {
      {"add", add, "`a + b`, broadcast."},
      {"subtract", subtract, "`a - b`, broadcast."},
      {"multiply", multiply, "`a * b`, broadcast."},
      {"divide", divide, "`a / b`, broadcast. For integers it rounds down."}};
  for (const auto& [op, function, doc] : binary) {
    module.def(op, function, "a"_a, "b"_a, "name"_a = op, doc);
  }
  const Named<Tensor (*)(T, Text)> unary[] = {
      {"relu", relu, "`maximum(x, 0)`."},
      {"gelu", gelu, "`x` times the normal distribution function at `x`."},
      {"silu", silu<>, "`x * sigmoid(x)`."}};
  for (const auto& [op, function, doc] : unary) module.def(op, function, "x"_a, "name"_a = op, doc);
}

void bind_moves(nb::module_& module) {
  using Counts = const std::vector<int64_t>&;
  module.def(
      "pad",
      [](T x, Counts before, Counts after, PadMode mode, const Expr& value, Text name) {
        return pad(x, before, after, {mode, value, name});
      },
      "x"_a, "before"_a, "after"_a, nb::kw_only(), "mode"_a = PadMode::Constant, "value"_a = 0,
      "name"_a = "pad", "`x` with a border. `before` and `after` have a count for each dimension.");
  module.def("transpose", transpose, "x"_a, "order"_a, "name"_a = "transpose",
             "The tensor whose dimension `d` is dimension `order[d]` of `x`.");
  module.def("reshape", reshape, "x"_a, "shape"_a, "name"_a = "reshape",
             "The same elements in row-major order, in another shape. One extent may be -1.");
  module.def("slice", slice<>, "x"_a, "axis"_a, "begin"_a, "end"_a, "step"_a = 1,
             "name"_a = "slice", "Every `step`th element along `axis`, from `begin` up to `end`.");
  module.def("embedding", embedding<>, "ids"_a, "table"_a, "name"_a = "embedding",
             "The row of `table` for each of the integers `ids`.");
  module.def("concatenate", concatenate, "parts"_a, "axis"_a, "name"_a = "concatenate",
             "The tensors one after another along `axis`.");
  module.def("convert_layout", convert_layout, "image"_a, "source"_a, "destination"_a,
             "name"_a = "convert_layout", "Images stored in one layout, stored in another.");
}

}  // namespace

void bind_ops(nb::module_& module) {
  nb::module_ library = module.def_submodule("ops", "Operators, each of which makes a new tensor.");
  bind_attributes(library);
  bind_resampling(library);
  bind_windows(library);
  bind_products(library);
  bind_quantized(library);
  bind_statistics(library);
  bind_elementwise(library);
  bind_moves(library);
}

}  // namespace tenter::python
