// The measuring side of tuning: it answers messages, and knows nothing of the search.
#pragma once

#include <memory>

#include "tune/request.h"
#include "tune/worker.h"

namespace tenter::tuning {

/// Keeps the last problem's reference and worker process, since the next message is likely to be
/// about the same.
class Bench {
 public:
  /// The outcome of a message, as text. Throws DeviceError if this machine cannot measure it, and
  /// ArgumentError if the message or its data is bad.
  std::string measure(std::string_view message);

 private:
  struct Loaded {
    explicit Loaded(std::string_view written, Problem read)
        : text(written), problem(std::move(read)) {}

    std::string text;
    Problem problem;
    std::optional<Reference> reference;
    std::optional<Worker> worker;
  };

  void time_in_turn(const Request& request, Outcome& outcome);

  std::unique_ptr<Loaded> loaded_;
};

}  // namespace tenter::tuning
