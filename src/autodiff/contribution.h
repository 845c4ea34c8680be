// What one read gives to a gradient, and the steps that find such contributions and add them up.
#pragma once

#include <functional>

#include "ir/operation.h"

namespace tenter::autodiff {

/// Conditions that must all hold. Each guards the reads in those after it.
using Guards = std::vector<Expr>;
/// The guards as one condition.
Expr conjunction(const Guards& guards);

/// The points of `domain` at which the guards hold.
struct Points {
  std::vector<ir::Domain> domain;
  Guards guards;
};

/// At each of `points`, `value` is added to the gradient of `target` at `indices`.
struct Contribution {
  Tensor target;
  std::vector<Expr> indices;
  Expr value;
  Points points;
};

/// The functions whose value or derivative may not be finite where their operands are.
inline constexpr ir::Op kUnbounded[] = {ir::Op::Sqrt,  ir::Op::Exp,   ir::Op::Log,  ir::Op::Pow,
                                        ir::Op::Expm1, ir::Op::Log1p, ir::Op::Tan,  ir::Op::Asin,
                                        ir::Op::Acos,  ir::Op::Atan2, ir::Op::Sinh, ir::Op::Cosh};

/// Whether the two shapes are equal at every size.
bool same_shape(const Shape& a, const Shape& b);
/// Refuses what a hand-written `backward` gave, unless it has the shapes and types of `inputs`.
void require_gradients(const std::string& caller, const std::vector<Tensor>& gradients,
                       const std::vector<Tensor>& inputs);
/// The operations that a gradient of `roots` may reach, producers first. The inputs of a custom
/// backward pass are among them, whether or not they are read.
std::vector<Tensor> reachable(std::vector<Tensor> roots);
/// The whole of an operation's shape, in its axes.
Points points_of(const ir::Operation& operation);
/// Tensors with the shape and the axis names of `like`, whose `values` are written in its axes.
std::vector<Tensor> define_like(const ir::Operation& like, std::string name, const Tuple& values);
/// The elements of `tensor` at the axes of `operation`.
Expr at_axes(const Tensor& tensor, const ir::Operation& operation);
/// `reduction` with new axes, so that none can hide or capture another.
ir::Reduction with_new_axes(const ir::Reduction& reduction);

/// A sum over `points`, which may have no axes, for each element of a tensor.
struct Gather {
  Points points;
  Expr value;
};
/// `contribution` as the element at `axes` receives it, unless that takes much more work.
std::optional<Gather> as_gather(const Contribution& contribution, const std::vector<Axis>& axes);
/// The rough value of an extent, for comparing costs. The sizes in `shape` are taken to be large.
double estimate_extent(const Expr& extent, const Shape& shape);

/// The same sum, in which reads through fixed tables of indices can be gathered. New tables are
/// named after `name`.
std::vector<Contribution> transpose_resampling(const std::vector<Contribution>& contributions,
                                               const std::string& name);

/// The sum of `contributions`, as a tensor with the shape of `like`.
Tensor add_up(const Tensor& like, DType dtype, const std::string& name,
              const std::vector<Contribution>& contributions);

}  // namespace tenter::autodiff
