// What each native side of the benchmark is asked, and what it gives back. native.py mirrors it.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace benchmark {

/// An array that the driver owns. It is dense, but for the operation "products".
struct Operand {
  float* data;  ///< most hold f32
  int64_t element_bytes;
  int64_t rank;
  int64_t extents[6];
  int64_t strides[6];  ///< in elements

  /// The extents that are in use.
  std::vector<int64_t> shape() const { return {extents, extents + rank}; }
  /// The number of elements.
  int64_t size() const {
    int64_t count = 1;
    for (const int64_t extent : shape()) count *= extent;
    return count;
  }
};

/// One computation on given arrays. rows.py lists the operations and their attributes. One more,
/// "products", multiplies matrices of any strides along two batch dimensions.
struct Job {
  const char* operation;
  const char* layout;
  const char* variant;  ///< which of a side's ways to take
  const char* records;  ///< where tuning keeps its results
  const char* target;   ///< the CPU that Tenter compiles for, if not the host
  const char* folder;   ///< of a model's weights
  const Operand* arrays;
  int64_t inputs, outputs;  ///< how many of `arrays` are each, inputs first
  int64_t stride, padding, threads, tune_seconds, tune_trials;

  /// Whether this is the operation.
  bool is(std::string_view name) const { return name == operation; }
  /// Whether this is the variant.
  bool wants(std::string_view name) const { return name == variant; }
  /// Whether images have their channels innermost.
  bool channels_last() const { return std::string_view(layout) == "NHWC"; }
  /// The first output.
  const Operand& output() const { return arrays[inputs]; }
};

/// A job that is ready to run.
struct Call {
  std::function<void()> run;
  std::map<std::string, std::function<std::string()>> notes = {};  ///< such as "version"
};

/// A note that is already known.
inline std::function<std::string()> fixed(std::string text) {
  return [text = std::move(text)] { return text; };
}

/// How long an action takes, in seconds.
template <class F>
double seconds_of(F&& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Each side defines this. It gives nothing for a job that the side has no way to do.
[[gnu::visibility("hidden")]] std::optional<Call> prepare(const Job& job);

/// The C interface of a side. Text lasts until the next call.
extern "C" {
/// Null if the side cannot do the job; then `error` is the reason, if it tried and failed.
[[gnu::used]] inline Call* side_prepare(const Job* job, const char** error) {
  static std::string reason;
  try {
    auto call = prepare(*job);
    return call ? new Call(std::move(*call)) : nullptr;
  } catch (const std::exception& failure) {
    reason = failure.what();
    *error = reason.c_str();
    return nullptr;
  }
}
/// The seconds that `count` calls take.
[[gnu::used]] inline double side_time(const Call* call, int64_t count) {
  return seconds_of([&] {
    for (int64_t i = 0; i < count; ++i) call->run();
  });
}
/// A note of the call's, or empty text.
[[gnu::used]] inline const char* side_note(const Call* call, const char* name) {
  static std::string text;
  text = call->notes.contains(name) ? call->notes.at(name)() : "";
  return text.c_str();
}
/// Ends a call's life.
[[gnu::used]] inline void side_free(const Call* call) { delete call; }
}

}  // namespace benchmark
