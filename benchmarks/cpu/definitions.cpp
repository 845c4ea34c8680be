// The benchmark's jobs as tensor expressions.
#include "definitions.h"

#include <stdexcept>

#include "by_hand.h"
#include "matmul_schedule.h"
#include "models.h"

namespace benchmark {
namespace {

using namespace tenter;

Definition define_matmul(const Job& job) {
  const auto extent = [&](const char* name, int array, int dimension) {
    return job.wants("symbolic") ? Expr(size(name)) : Expr(job.arrays[array].extents[dimension]);
  };
  const auto product =
      std::make_shared<example::Matmul>(extent("m", 0, 0), extent("n", 1, 1), extent("k", 0, 1));
  return {{product->A, product->B}, {product->C}, [product] { return product->schedule(); }};
}

Tensor resized(const Job& job, const Tensor& image, ops::Interpolation method) {
  const int64_t* sides = job.output().extents + (job.channels_last() ? 1 : 2);
  if (job.wants("backward")) sides = job.arrays[1].extents + (job.channels_last() ? 1 : 2);
  return ops::resize(image, sides[0], sides[1], {.layout = job.layout, .method = method});
}

// The weights come as [KH, KW, C / groups, O], which is all the packing ahead that we get.
Tensor convolved(const Job& job, const Tensor& image, const Tensor& weights) {
  return ops::conv2d(image, ops::transpose(weights, {3, 2, 0, 1}, "weights"),
                     {.layout = job.layout,
                      .stride = job.stride,
                      .padding = job.padding,
                      .groups = job.arrays[0].extents[3] / job.arrays[1].extents[2]});
}

Tensor apply_operation(const Job& job, const std::vector<Tensor>& x) {
  using enum ops::Interpolation;
  using enum ops::Reduction;
  if (job.is("add")) return ops::add(x[0], x[1]);
  if (job.is("dense")) return ops::relu(ops::add(ops::matmul(x[0], x[1]), x[2]));
  if (job.is("conv")) return convolved(job, x[0], x[1]);
  if (job.is("correlation")) {
    return ops::correlation(
        x[0], x[1],
        {.max_displacement = job.padding, .stride2 = job.stride, .padding = job.padding});
  }
  if (job.is("nearest")) return resized(job, x[0], Nearest);
  if (job.is("linear")) return resized(job, x[0], Linear);
  if (job.is("cubic")) return resized(job, x[0], Cubic);
  if (job.is("avg_pool")) {
    return ops::avg_pool2d(x[0], 3,
                           {.layout = job.layout, .stride = job.stride, .padding = job.padding});
  }
  if (job.is("softmax")) return ops::softmax(x[0]);
  if (job.is("layer_norm")) return ops::layer_norm(x[0], x[1], x[2]);
  if (job.is("gelu")) return ops::gelu(x[0]);
  if (job.is("row_sum")) return ops::reduce(x[0], Sum, {1});
  if (job.is("column_sum")) return ops::reduce(x[0], Sum, {0});
  if (job.is("full_sum")) return ops::reduce(x[0], Sum, {0, 1});
  if (job.is("argmax")) return ops::reduce(x[0], Argmax, {1});
  throw std::invalid_argument(fmt::format("there is no operation {}", job.operation));
}

Definition define_forward(const Job& job, int64_t input_count) {
  if (job.is("matmul")) return define_matmul(job);
  std::vector<Tensor> inputs;
  for (int64_t i = 0; i < input_count; ++i) {
    Shape shape;
    for (const int64_t extent : job.arrays[i].shape()) {
      const std::string name = fmt::format("n{}", shape.size());
      shape.push_back(job.wants("symbolic") ? Expr(size(name)) : Expr(extent));
    }
    inputs.push_back(placeholder(shape, f32, fmt::format("x{}", i)));
  }
  const Tensor output = apply_operation(job, inputs);
  Definition definition{inputs, {output}};
  if (job.is("conv") && job.padding > 0)
    definition.by_hand = [output] { return convolution_by_hand(output); };
  if (job.is("correlation")) {
    definition.by_hand = [output, side = job.padding / job.stride * 2 + 1, stride = job.stride] {
      return correlation_by_hand(output, side, stride);
    };
  }
  return definition;
}

}  // namespace

std::vector<Tensor> Definition::arguments() const {
  std::vector<Tensor> all = inputs;
  all.insert(all.end(), outputs.begin(), outputs.end());
  return all;
}

Definition define(const Job& job) {
  if (job.is("model")) return define_model(job);
  if (!job.wants("backward")) return define_forward(job, job.inputs);
  Definition forward = define_forward(job, job.inputs - 1);
  const Tensor head = placeholder(forward.outputs[0].shape(), f32, "head");
  const std::vector<Tensor> gradients = gradient(forward.outputs[0], forward.inputs, head);
  forward.inputs.push_back(head);
  return {forward.inputs, gradients};
}

}  // namespace benchmark
