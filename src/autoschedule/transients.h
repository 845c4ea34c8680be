// Transients: a product of two operands, and the maps of it, where all that reads them reduces one
// of their last two dimensions away. Attention's scores are the common case. They grow with the
// square of the length while their inputs and their readers do not, so they should never be stored
// whole.
#pragma once

#include <functional>

#include "schedule/state.h"

namespace tenter::autoschedule {

/// With longer products than this, to compute a transient again costs more than to store it.
constexpr int64_t kMostTransientDepth = 256;

/// A reduction along the rows or the columns of a transient.
struct Sink {
  size_t stage;
  Expr read;                  ///< of the transient
  size_t row;                 ///< its dimension that runs along the transient's other side
  std::optional<Expr> other;  ///< in a product, the second operand, which has its last dimension
};

/// The transients of a schedule, by the definitions as they were written.
class Transients {
 public:
  /// Only the stages that are `is_free` take part.
  explicit Transients(const scheduling::State& schedule,
                      const std::function<bool(size_t stage)>& is_free = {});

  /// Their readers that are not transients, producers first.
  const std::vector<Sink>& sinks() const { return sinks_; }
  /// The transients that a sink needs, each once.
  std::vector<size_t> needed_by(const Sink& sink) const;
  /// Whether a transient product is short, and its table far larger than its operands.
  bool is_large(size_t product) const;
  /// For each large one, the stages that must be one kernel for it never to be stored: the product
  /// first, and last the root, which is the first stage that all its uses lead through.
  std::vector<std::vector<size_t>> kernels() const;

 private:
  std::optional<size_t> stage_of(const Expr& read) const;
  Tuple transient_reads(size_t stage) const;
  std::vector<size_t> kernel_of(size_t product) const;
  bool is_sink(size_t stage) const;
  std::optional<Sink> as_sink(size_t stage) const;

  const scheduling::State& schedule_;
  std::vector<bool> is_transient_;
  std::vector<bool> is_partly_unread_;  // by a sink that skips some of its terms
  std::vector<std::vector<size_t>> readers_;
  std::vector<Sink> sinks_;
};

}  // namespace tenter::autoschedule
