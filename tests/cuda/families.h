// Definitions from each family of the CPU's benchmark, at a model's sizes or at tiny ones.
#pragma once

#include "cuda/gpu_check.h"

namespace tenter::testing {

/// One definition.
struct Draw {
  std::string name;
  std::vector<Tensor> inputs, outputs;
  int launches;  ///< at most, at a model's sizes
  /// Whether its rows let its loads be vectors. A window or a gather takes single elements.
  bool has_wide_loads = true;
  bool has_wide_stores = false;  ///< whether it must; a product or a sum spends little on them
};

/// Makes the draws. Tiny sizes divide by no tile, and some not by a vector either.
class Families {
 public:
  explicit Families(bool is_large) : is_large_(is_large) {}

  std::vector<Draw> products() const {
    const int64_t m = pick(37, 1536), n = pick(44, 3072), k = pick(28, 768), heads = pick(2, 48);
    const Tensor a = input({m, k}), b = input({k, n}), w = input({n, k}), bias = input({n});
    const Tensor turned = input({heads, k, pick(12, 512)}, f64), c = input({heads, k, 20}, f64);
    const Tensor layer = ops::gelu(ops::add(ops::matmul(a, ops::transpose(w, {1, 0})), bias));
    return {{"nn", {a, b}, {ops::matmul(a, b)}, 1},
            {"nt, GELU, into heads",
             {a, w, bias},
             {ops::transpose(ops::reshape(layer, {m, heads, n / heads}), {1, 0, 2})},
             1},
            {"batch of tn in f64",
             {turned, c},
             {ops::matmul(ops::transpose(turned, {0, 2, 1}), c)},
             2}};
  }

  std::vector<Draw> few_rows() const {
    const Tensor x = input({3, pick(68, 4096)}), w = input({pick(13, 4096), pick(68, 4096)});
    return {{"3 rows", {x, w}, {ops::matmul(x, ops::transpose(w, {1, 0}))}, 1}};
  }

  std::vector<Draw> convolutions() const {
    return {convolution("depthwise", 3, {.layout = "NHWC", .padding = 1, .groups = channels()}),
            convolution("NCHW", 3, {.padding = 1}, false),
            convolution("NHWC, stride", 3, {.layout = "NHWC", .stride = 2, .padding = 1}),
            convolution("groups", 1, {.groups = 2})};
  }

  std::vector<Draw> convolution_gradients() const {
    const Draw forward = convolution("", 3, {.layout = "NHWC", .stride = 2, .padding = 1});
    const Tensor head = input(forward.outputs[0].shape());
    const std::vector<Tensor> both = gradient(forward.outputs[0], forward.inputs, head);
    return {{"weights", {forward.inputs[0], head}, {both[1]}, 2},
            {"data", {forward.inputs[1], head}, {both[0]}, 2}};
  }

  // Longer rows are transients, which tests/attention has.
  std::vector<Draw> attention() const {
    const int64_t heads = pick(2, 768), tokens = pick(13, 256), depth = pick(12, 64);
    const Tensor q = input({heads, tokens, depth}), k = input(q.shape()), v = input(q.shape());
    const Tensor scores = ops::matmul(q, ops::transpose(k, {0, 2, 1}));
    const auto causal = [&](Var h, Var i, Var j) {
      return select(j <= i, scores(h, i, j) * 0.125, -INFINITY);
    };
    const Tensor shares = ops::softmax(compute(scores.shape(), causal, "masked"));
    return {{"causal", {q, k, v}, {ops::matmul(shares, v)}, 4}};
  }

  std::vector<Draw> reductions() const {
    using enum ops::Reduction;
    const Tensor x = input({pick(67, 8192), pick(132, 4096)});
    const Tensor y = input({pick(3, 64), pick(5, 48), pick(7, 96), pick(12, 128)});
    return {{"columns", {x}, {ops::reduce(x, Sum, {0})}, 2},
            {"rows", {x}, {ops::reduce(x, Mean, {1})}, 1},
            {"argmax of columns", {x}, {ops::reduce(x, Argmax, {0})}, 2},
            {"any axes", {y}, {ops::reduce(y, Max, {0, 2, 3})}, 2}};
  }

  std::vector<Draw> norms() const {
    const Tensor x = input({pick(13, 8192), pick(132, 1024)}), head = input(x.shape());
    const Tensor gamma = input({x.shape()[1]}), beta = input({x.shape()[1]});
    const Tensor norm = ops::layer_norm(x, gamma, beta);
    const Tensor cube = input({pick(2, 64), pick(19, 128), pick(12, 2048)});
    return {{"layer", {x, gamma, beta}, {norm}, 1, true, true},
            {"softmax of columns", {cube}, {ops::softmax(cube, 1)}, 1, true, true},
            {"softmax backward", {x, head}, gradient(ops::softmax(x), {x}, head), 1, true, true}};
  }

  std::vector<Draw> stencils() const {
    constexpr int kTaps = 9;
    const int64_t height = pick(13, 1536), width = pick(36, 2560);
    const Tensor image = input({3, height + kTaps - 1, width});
    const auto smoothed = [](const std::function<Expr(int)>& read) {
      Expr total = read(0);
      for (int tap = 1; tap < kTaps; ++tap) total = total + read(tap) * (1.0 / tap);
      return total;
    };
    const Tensor across = compute(image.shape(), [&](Var c, Var y, Var x) {
      return smoothed([&](int i) { return image(c, y, clamp(x + i - kTaps / 2, 0, width - 1)); });
    });
    const Tensor down = compute({3, height, width}, [&](Var c, Var y, Var x) {
      return smoothed([&](int i) { return across(c, y + i, x); });
    });
    return {{"blur", {image}, {down}, 1, true, true}};
  }

  std::vector<Draw> maps() const {
    const int64_t half = pick(4, 64);
    const Tensor p = input({pick(13, 65536), 2 * half}), g = input(p.shape()), v = input(p.shape());
    const Tensor speed = compute(p.shape(), [&](Var i, Var j) { return v(i, j) * 0.9 + g(i, j); });
    const Tensor moved = compute(p.shape(), [&](Var i, Var j) { return p(i, j) - speed(i, j); });
    const Tensor rotated = compute(p.shape(), [&](Var i, Var j) {
      return p(i, j) * g(i, j) + select(j < half, -p(i, j + half), p(i, j - half)) * v(i, j);
    });
    return {{"momentum", {p, g, v}, {speed, moved}, 1, true, true},
            {"rotary", {p, g, v}, {rotated}, 1, true, true}};
  }

  std::vector<Draw> movement() const {
    const int64_t rows = pick(36, 4096);
    const Tensor x = input({rows, pick(44, 2048)}), y = input({rows, pick(7, 72)});
    const Tensor z = input({rows, pick(9, 520)}), at = input({pick(11, 8192)}, i32);
    const Tensor halves = input({pick(2, 16), pick(24, 1024), pick(40, 1024)}, f16);
    const auto gathered = [&](Var i, Var j) { return x(at(i), j); };
    return {
        {"transpose", {x}, {ops::relu(ops::transpose(x, {1, 0}))}, 1, true, true},
        {"transpose of halves", {halves}, {ops::transpose(halves, {0, 2, 1})}, 1, true, true},
        {"concatenate", {x, y, z}, {ops::concatenate({x, y, z}, 1)}, 1, true, true},
        {"gather", {x, at}, {compute({at.shape()[0], x.shape()[1]}, gathered)}, 1, false, true}};
  }

  std::vector<Draw> resize() const {
    const int64_t side = pick(5, 128), larger = pick(12, 192);
    const Tensor image = input({pick(1, 8), side, side, channels()});
    const auto linear = [&](Var n, Var y, Var x, Var c) {
      const auto mixed = [&](const Var& at, const std::function<Expr(Expr)>& read) {
        const Expr place =
            cast(f32, at) * (static_cast<double>(side) / static_cast<double>(larger));
        const Expr first = cast(i64, floor(place)), part = place - floor(place);
        return read(clamp(first, 0, side - 1)) * (1 - part) +
               read(clamp(first + 1, 0, side - 1)) * part;
      };
      return mixed(y, [&](Expr i) { return mixed(x, [&](Expr j) { return image(n, i, j, c); }); });
    };
    return {{"linear NHWC",
             {image},
             {compute({image.shape()[0], larger, larger, channels()}, linear)},
             1,
             true,
             true}};
  }

 private:
  int64_t pick(int64_t tiny, int64_t large) const { return is_large_ ? large : tiny; }
  int64_t channels() const { return pick(8, 128); }
  static Tensor input(const Shape& shape, DType dtype = f32) {
    return placeholder(shape, dtype, "X");
  }

  Draw convolution(const std::string& name, int64_t taps, const ops::ConvOptions& options,
                   bool has_wide_loads = true) const {
    const int64_t batch = pick(1, 16), height = pick(5, 56), width = pick(8, 56);
    const Tensor image = input(options.layout == "NCHW" ? Shape{batch, channels(), height, width}
                                                        : Shape{batch, height, width, channels()});
    const Tensor weights = input({channels(), channels() / options.groups, taps, taps});
    return {name, {image, weights}, {ops::conv2d(image, weights, options)}, 1, has_wide_loads};
  }

  bool is_large_;
};

/// Each family's name, and what draws from it.
inline const std::vector<std::pair<std::string, std::vector<Draw> (Families::*)() const>> kFamilies{
    {"products", &Families::products},
    {"few rows", &Families::few_rows},
    {"convolutions", &Families::convolutions},
    {"convolutions' gradients", &Families::convolution_gradients},
    {"attention", &Families::attention},
    {"reductions", &Families::reductions},
    {"norms", &Families::norms},
    {"stencils", &Families::stencils},
    {"maps", &Families::maps},
    {"movement", &Families::movement},
    {"resize", &Families::resize}};

}  // namespace tenter::testing
