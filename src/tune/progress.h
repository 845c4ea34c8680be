// The line that shows how a search is going.
#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

#include "tenter/tune.h"

namespace tenter::tuning {

/// Tells the user's callback; or else, if standard error is a terminal, keeps one line there live.
class ProgressDisplay {
 public:
  /// For a search with these options.
  explicit ProgressDisplay(const TuneOptions& options)
      : options_(options), is_live_(!options.on_progress && isatty(STDERR_FILENO) == 1) {}
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay() {
    if (is_shown_) std::fputs(kClearLine, stderr);
  }

  /// Shows `progress`.
  void update(const TuneProgress& progress) {
    if (options_.check_interrupt) options_.check_interrupt();
    if (options_.on_progress) options_.on_progress(progress);
    if (!is_live_) return;
    const std::optional<double>& best = progress.best_seconds;
    fmt::print(stderr, "{}tuning: {} of {} trials, best {}, {} failed, {:.0f} s left", kClearLine,
               progress.measured, options_.trials,
               best ? fmt::format("{:.4g} ms", *best * 1e3) : "none", progress.failed,
               progress.seconds_left);
    is_shown_ = true;
  }

  /// Writes a line that stays.
  void note(const std::string& text) const {
    if (is_live_) fmt::print(stderr, "{}{}\n", kClearLine, text);
  }

 private:
  static constexpr const char* kClearLine = "\r\x1b[K";

  const TuneOptions& options_;
  bool is_live_, is_shown_ = false;
};

}  // namespace tenter::tuning
