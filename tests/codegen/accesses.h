// Loads and stores at every kind of vector index.
#pragma once

#include "codegen/finished.h"
#include "ir/arith/simplify.h"

namespace tenter::testing {

/// Reads an array of `dtype` from end to end by each kind of index, plainly and under a mask, and
/// writes by each kind that is one to one. `lanes` need not divide the 48 iterations.
inline void expect_exact_accesses(DType dtype, int64_t lanes, const Runner& run, Fence fence) {
  INFO(fmt::format("{} in {} lanes", dtype.name(), lanes));
  constexpr int64_t kCount = 48;
  const Var step = size("step");
  const ir::Buffer order("order", {kCount}, i32);
  const ir::Buffer steps("steps", {step}, i32);
  struct Kind {
    std::function<Expr(const Expr&)> index;
    int64_t extent;
    bool is_one_to_one;
  };
  const std::vector<Kind> kinds{
      {[](const Expr& i) { return i; }, kCount, true},
      {[](const Expr& i) { return kCount - 1 - i; }, kCount, true},
      {[](const Expr& i) { return i * 2; }, 2 * kCount - 1, true},
      {[](const Expr& i) { return (kCount - 1 - i) * 3; }, 3 * kCount - 2, true},
      {[](const Expr& i) { return i * 17; }, 17 * kCount - 16, true},
      {[&](const Expr& i) { return i * step; }, 3 * kCount - 2, true},
      {[&](const Expr& i) { return cast(i64, order(i)); }, kCount, true},
      {[](const Expr& i) { return i % 4 * 12 + i / 4; }, kCount, true},
      {[](const Expr& i) { return (i + 1) / 2; }, kCount / 2 + 1, false},
      {[](const Expr& i) { return i * 5 / 7; }, (kCount - 1) * 5 / 7 + 1, false},
      {[](const Expr& i) { return i * i / 50; }, (kCount - 1) * (kCount - 1) / 50 + 1, false},
      {[](const Expr& i) { return clamp(i - 3, 0, 40); }, 41, false},
      {[](const Expr&) { return cast(i64, 0); }, 1, false}};

  std::vector<double> shuffled;
  for (int i = 0; i < kCount; ++i) shuffled.push_back(i * 29 % kCount);
  std::vector<ir::Buffer> parameters{order, steps};
  std::vector<Array> arrays{from_doubles(shuffled, {kCount}, i32), random_array({3}, i32)};
  const auto parameter = [&](const std::string& name, const Array& array) {
    arrays.push_back(array);
    return parameters.emplace_back(name, Shape{array.size()}, dtype);
  };
  std::vector<ir::Stmt> loops;
  for (const Kind& kind : kinds) {
    const std::string name = to_string(kind.index(Var("i")));
    const ir::Buffer source = parameter("source", random_array({kind.extent}, dtype));
    loops.push_back(in_lanes(kCount, lanes, [&](const Expr& i) {
      const Expr index = arith::simplify(kind.index(i), {});
      const Expr inside = index - 2 >= 0 && i % 5 != 0;
      const Expr masked = ir::make(ir::Op::MaskedLoad, dtype, {index - 2, inside}, source);
      std::vector<ir::Stmt> stores{
          ir::store(parameter("load " + name, junk({kCount}, dtype)), {i}, source(index)),
          ir::store(parameter("masked load " + name, junk({kCount}, dtype)), {i}, masked)};
      if (kind.is_one_to_one) {
        const ir::Buffer target = parameter("store " + name, junk({kind.extent}, dtype));
        stores.push_back(ir::make(ir::If{order(i) < 30, ir::store(target, {index}, source(i)),
                                         ir::store(target, {index}, 1)}));
        stores.push_back(ir::store(parameter("plain store " + name, junk({kind.extent}, dtype)),
                                   {index}, target(index)));
      }
      return ir::sequence(stores);
    }));
  }
  expect_as_interpreted(finished(parameters, ir::sequence(loops), {step}), arrays, {3}, run, fence);
}

}  // namespace tenter::testing
