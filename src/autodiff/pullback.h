// The chain rule inside one operation: from the gradients of its results to those of its reads.
//
// A gradient is one more definition. Operations are visited from the output back, each read yields
// a Contribution to the gradient of what it read, and those are added up by a gather or a scatter.
#pragma once

#include <unordered_set>

#include "autodiff/contribution.h"
#include "tenter/gradient.h"

namespace tenter::autodiff {

/// The gradient `value` of `node`, wherever the guards hold. Elsewhere it has none.
struct Seed {
  Expr node, value;
  Guards guards;
};

/// Walks the expressions of one operation backwards.
class Pullback {
 public:
  /// `operation` has had its reductions lifted, and computes the values of `original` and its
  /// siblings. Only the reads of `active` tensors lead to an input.
  Pullback(const ir::Operation& operation, Tensor original,
           const std::unordered_set<Tensor>& active, const GradientOptions& options);

  /// The contributions of its reads, given a gradient for each result that has one, and the
  /// elements that those reach.
  std::vector<Contribution> run(const std::vector<std::optional<Tensor>>& gradients,
                                const Guards& reached);

 private:
  // derivatives.cpp
  bool is_active(const Expr& e);
  void walk(const std::vector<Seed>& seeds, const std::vector<ir::Domain>& domain);
  std::vector<Seed> operand_seeds(const Seed& seed);
  Seed through_extreme(const Seed& seed, size_t operand) const;
  Expr partial(const Expr& e, size_t operand, const Expr& g) const;
  void share_work();

  // reductions.cpp
  void through_reduction(const Seed& seed, const std::vector<ir::Domain>& domain);
  void through_scatter(const Tensor& gradient);
  void keep_ties_whole(const Tuple& combined, const ir::Reduction& reduction);
  Tuple as_constants(const ir::Reduction& reduction);

  const ir::Operation& operation_;
  Tensor original_;
  const std::unordered_set<Tensor>& active_;
  const GradientOptions& options_;
  ir::ExprSet whole_ties_;  // the nodes that never share a tie
  ir::ExprMap<bool> is_active_;
  std::vector<Contribution> contributions_;
};

/// `operation` in a form whose gradient is cheap, and the new tensors that it reads, producers
/// first: reductions are lifted, and a long product or custom reduction becomes a tree.
struct Prepared {
  ir::Operation operation;
  std::vector<Tensor> parts;
};
Prepared prepare(const ir::Operation& operation);

}  // namespace tenter::autodiff
