// A few recurrences with random data, and the ways to check a schedule of one.
#pragma once

#include <tenter/tenter.h>

#include "testing/cuda.h"
#include "testing/data.h"

namespace tenter::testing {

using Tensors = std::vector<Tensor>;

/// A tensor of zeros.
inline Tensor zeros(const Shape& shape, DType dtype = f32) {
  return compute(shape, [&](const Tuple&) { return cast(dtype, 0); }, "zeros");
}

/// The inputs of a definition, each with an array.
struct Inputs {
  /// A new input of constant shape.
  Tensor input(const std::vector<int64_t>& shape, const std::string& name, DType dtype = f32) {
    const Tensor tensor = placeholder(Shape(shape.begin(), shape.end()), dtype, name);
    return values.emplace_back(tensor, random_array(shape, dtype)).first;
  }

  /// The inputs, and then `outputs`.
  Tensors arguments(const Tensors& outputs) const {
    Tensors all;
    for (const auto& [tensor, array] : values) all.push_back(tensor);
    all.insert(all.end(), outputs.begin(), outputs.end());
    return all;
  }

  /// Fails the test unless the schedule gives what `evaluate` does.
  void expect_right(const Schedule& schedule, const Tensors& outputs, bool on_cuda = false) const {
    INFO(to_string(schedule));
    const std::vector<Array> wanted = evaluate(outputs, values);
    std::vector<Array> arrays;
    for (const auto& [tensor, array] : values) arrays.push_back(fenced(array));
    for (const Array& want : wanted) arrays.push_back(fenced(junk(want.shape(), want.dtype())));
    const Kernel kernel =
        build(schedule, arguments(outputs), on_cuda ? cuda_target() : Target::host());
    on_cuda ? run_cuda(kernel, arrays) : kernel.call(arrays);
    for (size_t r = 0; r < wanted.size(); ++r) expect_close(arrays[values.size() + r], wanted[r]);
  }

  std::vector<std::pair<Tensor, Array>> values;
};

/// h[t] = h[t - 1] / 2 + x[t], along one dimension of `x`.
inline Tensor decay(const Tensor& x, size_t position, bool reverse = false) {
  Shape state = x.shape();
  state.erase(state.begin() + static_cast<ptrdiff_t>(position));
  const auto step = [&](const Var& t, const Tensors& h) {
    const auto next = [&](const Tuple& at) {
      Tuple in_step = at;
      in_step.insert(in_step.begin() + static_cast<ptrdiff_t>(position), t);
      return h[0](at) * 0.5 + x(in_step);
    };
    return Tensors{compute(state, next, "next")};
  };
  return scan(x.shape()[position], {zeros(state, x.dtype())}, step, {"H", position, reverse})[0];
}

/// A long short-term memory. Its results are the hidden states and the cells.
struct Lstm : Inputs {
  Lstm(int64_t steps, int64_t batch, int64_t n, DType dtype = f32)
      : x(input({steps, batch, 4 * n}, "x", dtype)), w(input({4 * n, n}, "w", dtype)) {
    const auto step = [&](const Var& t, const Tensors& previous) {
      const Axis k = reduce_axis(n, "k");
      gates = compute(
          {batch, 4 * n},
          [&](Var b, Var g) {
            return sum(previous[0](b, k) * w(g, k) / n, k, {.init = x(t, b, g)});
          },
          "gates");
      const Tensor cell = compute(
          {batch, n},
          [&](Var b, Var j) {
            return sigmoid(gates(b, n + j)) * previous[1](b, j) +
                   sigmoid(gates(b, j)) * tanh(gates(b, 2 * n + j));
          },
          "cell");
      return Tensors{
          compute(
              {batch, n},
              [&](Var b, Var j) { return sigmoid(gates(b, 3 * n + j)) * tanh(cell(b, j)); },
              "hidden"),
          cell};
    };
    results =
        scan(steps, {input({batch, n}, "start", dtype), zeros({batch, n}, dtype)}, step, {"lstm"});
  }

  Tensor x, w, gates;
  Tensors results;
};

/// Mamba's selective scan.
struct Selective : Inputs {
  Selective(int64_t batch, int64_t steps, int64_t width, int64_t n, DType dtype = f32) {
    const Tensor u = input({batch, steps, width}, "u", dtype), A = input({width, n}, "A", dtype),
                 B = input({batch, steps, n}, "B", dtype), C = input({batch, steps, n}, "C", dtype);
    const auto step = [&](const Var& t, const Tensors& h) {
      return Tensors{compute(
          {batch, width, n},
          [&](Var b, Var d, Var k) {
            return exp(-u(b, t, d) * u(b, t, d) * (A(d, k) + 1)) * h[0](b, d, k) +
                   u(b, t, d) * B(b, t, k);
          },
          "next")};
    };
    states = scan(steps, {zeros({batch, width, n}, dtype)}, step, {"states", 1})[0];
    const Axis k = reduce_axis(n, "k");
    y = compute(
        u.shape(),
        [&](Var b, Var t, Var d) { return sum(states(b, t, d, k) * C(b, t, k), k) + u(b, t, d); },
        "y");
  }

  Tensor states, y;
};

}  // namespace tenter::testing
