// Operators, written in the public language. docs/operators.md gives the formula of each.
// Each returns a new tensor, called `name`, or throws DefinitionError.
//
// Those declared `template <class = void>` are called like any other. It makes them yield to a
// program's own function of the same name, and to an older overload in a call with `{}`.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tenter/tensor.h"

#pragma GCC visibility push(default)
namespace tenter::ops {

/// A number for the height and one for the width.
struct Pair {
  /// The same number for both.
  Pair(int64_t both) : Pair(both, both) {}
  /// A number for each.
  Pair(int64_t for_height, int64_t for_width) : height(for_height), width(for_width) {}

  int64_t height;  ///< the number along the height
  int64_t width;   ///< and that along the width
};

/// How many pixels to add on each side of an image.
struct Padding {
  /// The same on all four sides.
  Padding(int64_t all = 0) : Padding(all, all) {}
  /// The same above as below, and the same to the left as to the right.
  Padding(int64_t vertical, int64_t horizontal)
      : Padding(vertical, horizontal, vertical, horizontal) {}
  /// A number for each side.
  Padding(int64_t top, int64_t left, int64_t bottom, int64_t right)
      : before(top, left), after(bottom, right) {}
  /// From a list of one, two or four numbers, as above.
  Padding(const std::vector<int64_t>& sides);

  Pair before;  ///< top and left
  Pair after;   ///< bottom and right
};

/// The attributes of `correlation`.
struct CorrelationOptions {
  int64_t kernel_size = 1;           ///< the side of the patches that are compared; odd
  int64_t max_displacement = 1;      ///< how far the second patch moves, each way
  int64_t stride1 = 1;               ///< between output pixels
  int64_t stride2 = 1;               ///< between displacements
  Padding padding = {};              ///< the border around each image
  bool multiply = true;              ///< products, or else absolute differences
  std::string name = "correlation";  ///< of the result
};
/// The FlowNet cost volume of two NCHW images: one output channel for each displacement.
Tensor correlation(const Tensor& first, const Tensor& second,
                   const CorrelationOptions& options = {});

/// How a value between pixels is made.
enum class Interpolation : uint8_t { Nearest, Linear, Cubic };
/// Where an output pixel lies in the input, as in ONNX.
enum class Coordinates : uint8_t { HalfPixel, PytorchHalfPixel, AlignCorners, Asymmetric };
/// Which pixel is nearest. The first two differ only at halves.
enum class Rounding : uint8_t { PreferFloor, PreferCeil, Floor, Ceil };

/// The attributes of `resize`.
struct ResizeOptions {
  std::string layout = "NCHW";                       ///< also NHWC, NCHW16c, NCHW4n8c and so on
  Interpolation method = Interpolation::Linear;      ///< how a value between pixels is made
  Coordinates coordinates = Coordinates::HalfPixel;  ///< where each output pixel lies in the input
  Rounding rounding = Rounding::PreferFloor;         ///< for Nearest
  double cubic_a = -0.75;                            ///< for Cubic
  bool exclude_outside = false;     ///< for Cubic: pixels past the edge have no weight
  std::optional<DType> dtype = {};  ///< of the result; the input's by default
  std::string name = "resize";      ///< of the result
};
/// Images resampled to a new size.
Tensor resize(const Tensor& image, const Expr& height, const Expr& width,
              const ResizeOptions& options = {});

/// The attributes of `upsample`.
struct UpsampleOptions {
  std::string layout = "NCHW";                    ///< of the images
  Interpolation method = Interpolation::Nearest;  ///< how a value between pixels is made
  bool align_corners = false;     ///< the corner pixels of input and output coincide
  std::string name = "upsample";  ///< of the result
};
/// Images resized to the whole size that is nearest to these multiples of theirs.
Tensor upsample(const Tensor& image, double height_scale, double width_scale,
                const UpsampleOptions& options = {});

/// The attributes of `crop_and_resize`.
struct CropOptions {
  std::string layout = "NCHW";                   ///< of the images
  Interpolation method = Interpolation::Linear;  ///< how a value between pixels is made
  double extrapolation_value = 0;                ///< for positions outside the image
  std::string name = "crop_and_resize";          ///< of the result
};
/// One image for each row `y1, x1, y2, x2` of `boxes`, cut from the image that `box_indices` names.
Tensor crop_and_resize(const Tensor& image, const Tensor& boxes, const Tensor& box_indices,
                       const Expr& height, const Expr& width, const CropOptions& options = {});

/// What fills the border: a value, the nearest element, or the elements mirrored about it.
enum class PadMode : uint8_t { Constant, Edge, Reflect };
/// The attributes of `pad`.
struct PadOptions {
  PadMode mode = PadMode::Constant;  ///< what fills the border
  Expr value = 0;                    ///< for Constant; it is cast to the input's type
  std::string name = "pad";          ///< of the result
};
/// `x` with a border. `before` and `after` have a count for each dimension.
Tensor pad(const Tensor& x, const std::vector<int64_t>& before, const std::vector<int64_t>& after,
           const PadOptions& options = {});

/// The attributes of `avg_pool2d` and `max_pool2d`.
struct PoolOptions {
  std::string layout = "NCHW";    ///< of the images
  Pair stride = {1, 1};           ///< between windows
  Padding padding = {};           ///< the border around each image
  Pair dilation = {1, 1};         ///< between the taps of a window
  bool ceil_mode = false;         ///< keeps a last window that overhangs the padding
  bool count_include_pad = true;  ///< for the average
  std::string name = "pool";      ///< of the result
};
/// The average of each window.
Tensor avg_pool2d(const Tensor& image, Pair kernel, const PoolOptions& options = {});
/// The largest value of each window. Padding counts as the lowest value.
Tensor max_pool2d(const Tensor& image, Pair kernel, const PoolOptions& options = {});

/// The attributes of `conv2d`.
struct ConvOptions {
  std::string layout = "NCHW";      ///< of the images
  Pair stride = {1, 1};             ///< between windows
  Padding padding = {};             ///< the border around each image
  Pair dilation = {1, 1};           ///< between the taps of a window
  int64_t groups = 1;               ///< of channels, which are convolved apart
  std::string name = "conv2d";      ///< of the result
  std::optional<DType> dtype = {};  ///< as in MatmulOptions
  std::optional<Tensor> bias = {};  ///< `[O]`, in the type of the result
  /// If 2 or 4, Winograd's method on tiles of so many pixels each way. It multiplies 2.25 or 4
  /// times less, and rounds more: see docs/accuracy.md. For 3 x 3 filters of floats, with a stride,
  /// a dilation and groups of 1.
  int64_t winograd = 0;
};
/// Convolution as in neural networks. `weight` is `[O, C / groups, KH, KW]` for every layout.
Tensor conv2d(const Tensor& data, const Tensor& weight, const ConvOptions& options = {});

/// The attributes of `conv_transpose2d`.
struct ConvTransposeOptions {
  std::string layout = "NCHW";            ///< of the images
  Pair stride = {1, 1};                   ///< between windows
  Padding padding = {};                   ///< what is cut from each side of the result
  Pair output_padding = {0, 0};           ///< what is then added below and to the right
  Pair dilation = {1, 1};                 ///< between the taps of a window
  int64_t groups = 1;                     ///< of channels, which are convolved apart
  std::optional<Tensor> bias = {};        ///< `[O]`
  std::string name = "conv_transpose2d";  ///< of the result
};
/// Each pixel spread over a window, as by the gradient of `conv2d`. `weight` is
/// `[C, O / groups, KH, KW]` for every layout.
template <class = void>
Tensor conv_transpose2d(const Tensor& data, const Tensor& weight,
                        const ConvTransposeOptions& options = {});

/// `x * weight^T + bias`, for `[..., K]`, `[N, K]` and `[N]`.
template <class = void>
Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {},
              const std::string& name = "linear");

/// Which two values of 4 bits share a byte. The first of them has its low bits.
enum class NibbleOrder : uint8_t {
  Adjacent,  ///< neighbours, as in ONNX
  Halves,    ///< one from each half of a block, as in GGUF
};
/// Numbers as small integers, each times the scale of its block along the last dimension.
struct Quantized {
  /// `[..., K]` of i8; or `[..., K / 2]` of u8, which hold two values of 4 bits, each plus 8.
  Tensor values;
  Tensor scales;                              ///< `[..., K / block]`, of floats
  int64_t block = 32;                         ///< how many values share a scale
  NibbleOrder order = NibbleOrder::Adjacent;  ///< for values of 4 bits
};
/// The attributes of `quantize`.
struct QuantizeOptions {
  int64_t bits = 8;                           ///< or 4
  int64_t block = 32;                         ///< it must divide the last dimension
  NibbleOrder order = NibbleOrder::Adjacent;  ///< for values of 4 bits
  DType scale_dtype = f32;                    ///< a float type
  std::string name = "quantize";              ///< of the result
};
/// `x` in steps of its block's scale, which brings the largest magnitude there to 127, or to 7.
template <class = void>
Quantized quantize(const Tensor& x, const QuantizeOptions& options = {});
/// The numbers that `x` stands for: in f32, or in f64 if its scales are.
template <class = void>
Tensor dequantize(const Quantized& x, const std::string& name = "dequantize");
/// `linear` with the weights that `weight` stands for. Its sums are of floats.
template <class = void>
Tensor quantized_linear(const Tensor& x, const Quantized& weight,
                        const std::optional<Tensor>& bias = {},
                        const std::string& name = "quantized_linear");
/// The same for an `x` of 8 bits, in the blocks of the weights. Each block is summed in integers,
/// which is faster. The result has the type of `dequantize(x)`.
template <class = void>
Tensor quantized_linear(const Quantized& x, const Quantized& weight,
                        const std::optional<Tensor>& bias = {},
                        const std::string& name = "quantized_linear");

/// The matrix product over the last two dimensions. The others are broadcast. A vector is a row on
/// the left and a column on the right, and the result lacks that dimension.
Tensor matmul(const Tensor& a, const Tensor& b, const std::string& name = "matmul");
/// The attributes of `matmul`.
struct MatmulOptions {
  /// Of the products, their sum and the result. It must hold every value of both inputs, which may
  /// then differ in type.
  std::optional<DType> dtype = {};
  std::string name = "matmul";  ///< of the result
};
/// The same, in a wider type if asked.
template <class = void>
Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options);

/// Exponentials scaled so that they sum to 1 along `axis`. A negative axis counts from the end.
Tensor softmax(const Tensor& x, int64_t axis = -1, const std::string& name = "softmax");
/// The logarithm of `softmax`, which stays finite where that rounds to 0.
template <class = void>
Tensor log_softmax(const Tensor& x, int64_t axis = -1, const std::string& name = "log_softmax");
/// Each last-dimension row brought to mean 0 and variance 1, times `gamma`, plus `beta`.
Tensor layer_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta, double epsilon = 1e-5,
                  const std::string& name = "layer_norm");

/// Each last-dimension row divided by the root of its mean square, times `gamma`.
template <class = void>
Tensor rms_norm(const Tensor& x, const Tensor& gamma, double epsilon = 1e-6,
                const std::string& name = "rms_norm");
/// The attributes of `batch_norm`.
struct BatchNormOptions {
  int64_t axis = 1;                 ///< of the channels
  double epsilon = 1e-5;            ///< added to the variance
  std::string name = "batch_norm";  ///< of the result
};
/// Each channel normalised by a given mean and variance, as in inference, times `gamma`, plus
/// `beta`.
template <class = void>
Tensor batch_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta, const Tensor& mean,
                  const Tensor& variance, const BatchNormOptions& options = {});

/// The attributes of `attention`.
struct AttentionOptions {
  std::optional<double> scale = {};  ///< of the scores; by default 1 / sqrt(D)
  bool causal = false;               ///< a query sees no key after its own position
  /// Broadcast to the scores, `[..., H, Lq, Lk]`. Booleans say which keys a query sees, and floats
  /// are added.
  std::optional<Tensor> mask = {};
  std::optional<int64_t> window = {};  ///< a query sees only the keys that are nearer than this
  Expr offset = 0;  ///< the position of the first query among the keys; `Lk - Lq` after a cache
  std::string name = "attention";  ///< of the result
};
/// `softmax(scale * query * key^T) * value`, for `[..., H, Lq, D]`, `[..., G, Lk, D]` and
/// `[..., G, Lk, E]`. Each run of H / G heads shares one head of keys and values. A query that sees
/// no key gives zeros, if the values are finite. Under `auto_schedule`, it and its gradient need
/// memory linear in the length, for D and E up to 256. docs/operators.md has the exceptions.
template <class = void>
Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options = {});

/// What becomes of the losses of the samples.
enum class LossReduction : uint8_t { Mean, Sum, Unreduced };
/// The attributes of `cross_entropy`.
struct CrossEntropyOptions {
  std::optional<int64_t> axis = {};  ///< of the classes; 1 by default, or 0 if there is no other
  int64_t ignore_index = -100;       ///< a sample with this label has no loss, and is not counted
  LossReduction reduction = LossReduction::Mean;  ///< over the samples
  std::string name = "cross_entropy";             ///< of the result
};
/// Minus the `log_softmax` of `logits` at each sample's class. `labels` holds integers, in the
/// shape of `logits` without the axis of classes. One that is no class makes the call throw
/// ArgumentError.
template <class = void>
Tensor cross_entropy(const Tensor& logits, const Tensor& labels,
                     const CrossEntropyOptions& options = {});

/// What `reduce` computes. Argmax and Argmin take exactly one axis, and give i64.
enum class Reduction : uint8_t { Sum, Prod, Max, Min, Mean, Argmax, Argmin };
/// `x` reduced over `axes`, which `keepdims` leaves in the shape with length 1.
Tensor reduce(const Tensor& x, Reduction kind, const std::vector<int64_t>& axes,
              bool keepdims = false, const std::string& name = "reduce");
/// The attributes of `reduce`.
struct ReductionOptions {
  /// Of the work and the result. It must hold every value of the input; but a Mean of integers or
  /// booleans may be any float.
  std::optional<DType> dtype = {};
  bool keepdims = false;        ///< reduced dimensions stay, with extent 1
  std::string name = "reduce";  ///< of the result
};
/// The same, in a wider type if asked.
template <class = void>
Tensor reduce(const Tensor& x, Reduction kind, const std::vector<int64_t>& axes,
              const ReductionOptions& options);

/// The attributes of `cumsum`.
struct CumsumOptions {
  bool exclusive = false;           ///< an element's own value is left out
  bool reverse = false;             ///< the sums start from the far end
  std::optional<DType> dtype = {};  ///< of the sums and the result; it must hold every input
  std::string name = "cumsum";      ///< of the result
};
/// The running sums of `x` along `axis`. They take linear time under `auto_schedule`.
template <class = void>
Tensor cumsum(const Tensor& x, int64_t axis, const CumsumOptions& options = {});

/// `combine` of each pair of elements, with the shapes broadcast as in NumPy.
Tensor broadcast(const Tensor& a, const Tensor& b,
                 const std::function<Expr(const Expr&, const Expr&)>& combine,
                 const std::string& name = "broadcast");
/// `a + b`, broadcast.
Tensor add(const Tensor& a, const Tensor& b, const std::string& name = "add");
/// `a - b`, broadcast.
Tensor subtract(const Tensor& a, const Tensor& b, const std::string& name = "subtract");
/// `a * b`, broadcast.
Tensor multiply(const Tensor& a, const Tensor& b, const std::string& name = "multiply");
/// `a / b`, broadcast.
Tensor divide(const Tensor& a, const Tensor& b, const std::string& name = "divide");
/// `maximum(x, 0)`.
Tensor relu(const Tensor& x, const std::string& name = "relu");
/// `x` times the normal distribution function at `x`, by `erf`.
Tensor gelu(const Tensor& x, const std::string& name = "gelu");
/// `x * sigmoid(x)`.
template <class = void>
Tensor silu(const Tensor& x, const std::string& name = "silu");

/// The tensor whose dimension `d` is dimension `order[d]` of `x`.
Tensor transpose(const Tensor& x, const std::vector<int64_t>& order,
                 const std::string& name = "transpose");
/// The same elements in row-major order, in another shape. One extent may be -1, to be worked out.
Tensor reshape(const Tensor& x, Shape shape, const std::string& name = "reshape");
/// Every `step`th element along `axis`, from `begin` up to `end`. A negative constant counts from
/// the end. The two may come from data, if the distance between them does not.
template <class = void>
Tensor slice(const Tensor& x, int64_t axis, const Expr& begin, const Expr& end, int64_t step = 1,
             const std::string& name = "slice");
/// The row of `table` for each of the integers `ids`. One that is no row makes the call throw
/// ArgumentError.
template <class = void>
Tensor embedding(const Tensor& ids, const Tensor& table, const std::string& name = "embedding");
/// The tensors one after another along `axis`.
Tensor concatenate(const std::vector<Tensor>& parts, int64_t axis,
                   const std::string& name = "concatenate");
/// Images stored in the layout `from`, stored in the layout `to`.
Tensor convert_layout(const Tensor& image, const std::string& from, const std::string& to,
                      const std::string& name = "convert_layout");

}  // namespace tenter::ops
#pragma GCC visibility pop
