// A stage's expressions over axes that can be split and skewed, before they become a Space.
#pragma once

#include "autoschedule/space.h"

namespace tenter::autoschedule {

/// Whether `value` spreads out the bytes that it reads, as quantised weights are unpacked.
bool unpacks_bytes(const Expr& value);

/// The expressions of one stage, in variables that count from 0.
class Iteration {
 public:
  /// Over the stage's own axes. `layouts`, if any, must outlive this.
  Iteration(const scheduling::State& schedule, size_t stage, const Region& region,
            const Layouts* layouts = nullptr);

  /// The same, but where an inlined operand unpacks bytes, its reads are the operands. They can
  /// then be packed as they are. Nothing if there is no such operand.
  std::optional<Iteration> over_sources() const;
  /// Takes a Split or a Skew.
  void reshape(const Reshape& step);
  /// The least number of steps along an axis after which a quotient or remainder of it in an index
  /// or a condition repeats; 0 if there is none.
  int64_t period(size_t axis) const;
  /// Counts what it reads and computes.
  Space space() const;

  const std::vector<Extent>& axes() const { return axes_; }

 private:
  void add_axis(const Axis& variable, const Expr& extent, bool is_reduce);
  void substitute(const ir::ExprMap<Expr>& values);
  void add_operands(Space& space, analysis::AccessFinder& finder) const;
  void add_terms(Space& space, analysis::AccessFinder& finder) const;

  const ir::Definition* definition_;
  const Layouts* layouts_;
  bool has_inner_reduction_ = false;
  std::vector<Reshape> reshapes_;
  std::vector<Extent> axes_;
  Tuple variables_;   // one for each axis
  Tuple term_;        // a reduction's sources, and then its condition
  Tuple operands_;    // the reads in those
  Tuple expansions_;  // each operand, with the inlined stages expanded
  Tuple element_;     // what is evaluated once for each element
  Tuple results_;     // the elements that are written, as reads
  Tuple factors_;     // for each operand, what the stage's definition reads in its place
};

}  // namespace tenter::autoschedule
