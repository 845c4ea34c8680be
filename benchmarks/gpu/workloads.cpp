// The definitions that the GPU benchmarks time. Those that memory bounds move 1 to 3 GB.
#include "workloads.h"

namespace benchmark {
namespace {

using namespace tenter;

Tensor input(const Shape& shape, DType dtype = f32) { return placeholder(shape, dtype, "input"); }

void add_maps(std::vector<Workload>& all) {
  const Tensor a = input({1 << 28}), b = input({1 << 28}), square = input({16384, 16384});
  all.push_back({"add", {a, b}, compute(a.shape(), [&](Var i) { return a(i) + b(i); }, "sum")});
  all.push_back({"gelu", {a}, ops::gelu(a)});
  all.push_back({"transpose", {square}, ops::transpose(square, {1, 0})});
}

void add_reductions(std::vector<Workload>& all) {
  using enum ops::Reduction;
  const Tensor square = input({16384, 16384});
  all.push_back({"row sum", {square}, ops::reduce(square, Sum, {1})});
  all.push_back({"column sum", {square}, ops::reduce(square, Sum, {0})});
  all.push_back({"full sum", {square}, ops::reduce(square, Sum, {0, 1})});
  all.push_back({"row argmax", {square}, ops::reduce(square, Argmax, {1})});

  const Tensor rows = input({1 << 18, 1024}), gamma = input({1024}), beta = input({1024});
  all.push_back({"softmax", {rows}, ops::softmax(rows)});
  all.push_back({"layer norm", {rows, gamma, beta}, ops::layer_norm(rows, gamma, beta)});
}

void add_images(std::vector<Workload>& all) {
  using enum ops::Interpolation;
  for (const std::string layout : {"NCHW", "NHWC"}) {
    const Tensor image =
        input(layout == "NCHW" ? Shape{64, 64, 128, 128} : Shape{64, 128, 128, 64});
    for (const auto& [name, method] :
         {std::pair{"nearest", Nearest}, {"linear", Linear}, {"cubic", Cubic}}) {
      all.push_back({fmt::format("resize {} {}", name, layout),
                     {image},
                     ops::resize(image, 256, 256, {.layout = layout, .method = method})});
    }
  }
  const Tensor image = input({320, 112, 112, 64});
  all.push_back({"avg_pool",
                 {image},
                 ops::avg_pool2d(image, 3, {.layout = "NHWC", .stride = 2, .padding = 1})});
}

Workload correlation(const std::string& name, const Shape& shape, int64_t reach, int64_t stride) {
  const Tensor a = input(shape), b = input(shape);
  const Tensor cost =
      ops::correlation(a, b, {.max_displacement = reach, .stride2 = stride, .padding = reach});
  double flops = 2.0 * static_cast<double>(extents(a)[1]);
  for (const int64_t extent : extents(cost)) flops *= static_cast<double>(extent);
  return {name, {a, b}, cost, flops};
}

Workload matmul(DType dtype, int64_t n) {
  const Tensor a = input({n, n}, dtype), b = input({n, n}, dtype);
  const Axis k = reduce_axis(n, "k");
  const Tensor c = compute(
      {n, n}, [&](Var i, Var j) { return sum(cast(f32, a(i, k)) * cast(f32, b(k, j)), k); }, "C");
  return {
      fmt::format("matmul {} {}", dtype.name(), n), {a, b}, c, 2 * static_cast<double>(n * n * n)};
}

Workload with_bias_and_gelu(Workload layer) {
  const Tensor product = layer.output, bias = input({product.shape()[1]});
  layer.name.replace(0, layer.name.find(' '), "dense");
  layer.inputs.push_back(bias);
  layer.output = ops::gelu(
      compute(product.shape(), [&](Var i, Var j) { return product(i, j) + bias(j); }, "biased"));
  return layer;
}

void add_wgmma(std::vector<Workload>& all) {
  for (const DType dtype : {f16, bf16}) {
    for (const int64_t n : {4096, 4099}) {
      Workload plain = matmul(dtype, n);
      plain.name += " wgmma";
      plain.by_hand = matmul_on_warpgroups;
      plain.needs_hopper = true;
      all.push_back(plain);
      all.push_back(with_bias_and_gelu(plain));
    }
  }
}

}  // namespace

const std::vector<Workload>& workloads() {
  static const std::vector<Workload> list = [] {
    std::vector<Workload> all;
    add_maps(all);
    add_reductions(all);
    add_images(all);
    all.push_back(correlation("correlation FlowNetC", {8, 256, 48, 64}, 20, 2));
    all.push_back(correlation("correlation PWC-Net", {8, 64, 96, 128}, 4, 1));
    all.push_back(matmul(f32, 4096));
    for (const DType dtype : {f16, bf16}) {
      for (const int64_t n : {4096, 4099}) all.push_back(matmul(dtype, n));
    }
    for (Workload twin : std::vector(all)) {
      if (!twin.name.starts_with("matmul")) continue;
      twin.name += " hand";
      twin.by_hand = matmul_by_hand;
      all.push_back(twin);
    }
    add_wgmma(all);
    return all;
  }();
  return list;
}

Kernel build_for_gpu(const Workload& workload, const Target& target) {
  std::vector<Tensor> arguments = workload.inputs;
  arguments.push_back(workload.output);
  const Schedule schedule = workload.by_hand != nullptr ? workload.by_hand(workload.output)
                                                        : auto_schedule({workload.output}, target);
  return build(schedule, arguments, target);
}

std::vector<int64_t> extents(const Tensor& tensor) {
  std::vector<int64_t> all;
  for (const Expr& extent : tensor.shape()) all.push_back(extent.as_int().value());
  return all;
}

}  // namespace benchmark
