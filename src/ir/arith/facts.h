// What is known at a point of a program, and what follows from it.
#pragma once

#include <functional>

#include "ir/stmt.h"

namespace tenter::arith {

/// Inclusive bounds. A side is missing where none is known.
struct Interval {
  std::optional<Expr> low, high;
};

/// Ranges of variables and conditions that hold. A value: extending it is cheap and leaves it
/// alone. Every answer is sound, and "unknown" is always allowed. Answers are cached, so a value
/// and those made from it belong to one thread.
class Facts {
 public:
  /// Knows only that sizes lie in [0, kMaxExtent].
  Facts();

  /// Adds `begin <= variable < begin + extent`, and so `extent >= 1`. The bounds may use variables
  /// that were added before.
  [[nodiscard]] Facts with_range(const Var& variable, const Expr& begin, const Expr& extent) const;
  /// Adds `0 <= variable < extent`.
  [[nodiscard]] Facts with_loop(const Var& variable, const Expr& extent) const;
  /// Adds the ranges of a reduction's axes.
  [[nodiscard]] Facts with_domain(const std::vector<ir::Domain>& domain) const;
  /// Adds a condition. Where nothing can be learnt from it, the result is `same_as` this.
  [[nodiscard]] Facts assuming(const Expr& condition) const;
  /// Whether the two are copies of one value.
  bool same_as(const Facts& other) const { return state_ == other.state_; }

  /// Whether `condition` holds wherever the facts do.
  bool proves(const Expr& condition) const;
  /// Constant bounds of an integer expression.
  std::optional<int64_t> lowest(const Expr& index) const;
  std::optional<int64_t> highest(const Expr& index) const;
  /// A number that always divides `index`: the largest known, or 0 if `index` is 0.
  int64_t divisor(const Expr& index) const;

  /// Simplified bounds of `index` as the `relaxed` variables run over their ranges, in terms of
  /// the other variables. They hold for every value at which the facts do. Where both are given,
  /// `high - low + 1` does not wrap.
  Interval bounds(const Expr& index, const ir::ExprSet& relaxed) const;

  /// For this folder alone: see state.h.
  struct State;
  explicit Facts(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

/// What holds throughout a function: its sizes are in range, and its requirements are met.
Facts facts_of(const ir::FunctionNode& function);

/// `stmt` with `change` applied to each child, given what holds inside that child: a loop's range,
/// a branch's condition, a launch's indices. A fact about memory that the child writes is left out.
ir::Stmt map_children(const ir::Stmt& stmt, const Facts& facts,
                      const std::function<ir::Stmt(const ir::Stmt&, const Facts&)>& change);

}  // namespace tenter::arith
