// Finding a fast schedule by measuring. docs/tuning.md covers use and the format of records.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tenter/kernel.h"
#include "tenter/schedule.h"
#include "tenter/trial.h"

#pragma GCC visibility push(default)
namespace tenter {

namespace tuning {
class Session;
}

/// Where a search stands, after a candidate.
struct TuneProgress {
  int measured = 0;                         ///< candidates that were run
  int failed = 0;                           ///< candidates refused, crashed, stopped or wrong
  std::optional<double> best_seconds = {};  ///< none until a candidate has worked
  double seconds_left = 0;                  ///< an estimate
  std::string failure = {};                 ///< why this candidate failed, if it did
};

/// How candidates are picked.
enum class Search : uint8_t {
  Guided,  ///< by the prices and the times so far; for a template, changes to the fastest
  Random   ///< every knob at random: a baseline to compare with
};

/// How long to search, and on what data.
struct TuneOptions {
  int trials = 200;  ///< new candidates to run; with 0, the best in `records` is returned
  std::optional<std::chrono::seconds> time_limit = {};  ///< for the whole search
  std::filesystem::path records = {};  ///< JSON Lines, appended to and resumed from
  uint64_t seed = 0;                   ///< picks the candidates

  std::vector<std::pair<Tensor, Array>> inputs = {};  ///< the others are random
  std::vector<std::pair<Var, int64_t>> sizes = {};    ///< for those that `inputs` do not show
  /// The most that one candidate may take to compile, and to run once.
  std::chrono::milliseconds timeout = std::chrono::seconds(30);
  Search search = Search::Guided;  ///< how candidates are picked
  /// Called after each candidate, in place of the line that a terminal would show.
  std::function<void(const TuneProgress&)> on_progress = {};
  /// Called after each candidate too. To stop the search, throw: `records` keeps what was measured.
  std::function<void()> check_interrupt = {};
};

/// The result of a search. It unpacks as `auto [schedule, seconds, measured]`.
struct Tuned {
  Schedule schedule;                    ///< the fastest
  double seconds;                       ///< for one call
  int measured;                         ///< candidates that this search ran
  Knobs knobs = {};                     ///< the setting that gave `schedule`
  std::vector<std::string> notes = {};  ///< what in `records` was skipped, and why
};

/// Internal: lets a Tuned be unpacked, whatever members follow those three.
template <size_t I, class T>
  requires std::same_as<std::remove_cvref_t<T>, Tuned>
auto&& get(T&& tuned) {
  auto& member = std::get<I>(std::tie(tuned.schedule, tuned.seconds, tuned.measured));
  if constexpr (std::is_lvalue_reference_v<T>) {
    return member;
  } else {
    return std::move(member);
  }
}

/// The fastest schedule that `make` gives, among those whose output was right. `arguments` are as
/// for `build`. Candidates are compiled and run in another process; `make` is called in this one.
Tuned tune(const std::function<Schedule(Trial&)>& make, const std::vector<Tensor>& arguments,
           const Target& target, const TuneOptions& options = {});

/// `tune` over the choices that `auto_schedule` makes, kernel by kernel and starting from its own.
Tuned auto_tune(const std::vector<Tensor>& outputs, const std::vector<Tensor>& arguments,
                const Target& target, const TuneOptions& options = {});

/// `auto_schedule`, but each kernel that `auto_tune` has tuned, in any graph, is as it found best.
template <class = void>
Schedule auto_schedule_from(const std::filesystem::path& records,
                            const std::vector<Tensor>& outputs,
                            const Target& target = Target::host());

/// Something for `measure_candidate` to do, on any machine.
struct TuneRequest {
  int64_t id;           ///< to give back to `tell` or `lose`
  std::string message;  ///< bytes that hold the definition, its data and the schedules
  double patience;      ///< the seconds after which its machine may be taken to hang
};

/// A search that measures nothing itself, so that other machines can. It belongs to one thread at
/// a time, and needs no GPU for a CUDA target.
class TuneSession {
 public:
  /// The search of `tune`.
  static TuneSession of_template(const std::function<Schedule(Trial&)>& make,
                                 const std::vector<Tensor>& arguments, const Target& target,
                                 const TuneOptions& options = {});
  /// The search of `auto_tune`.
  static TuneSession automatic(const std::vector<Tensor>& outputs,
                               const std::vector<Tensor>& arguments, const Target& target,
                               const TuneOptions& options = {});

  /// The next request. There is none if the search is done, or waits for those that are out.
  std::optional<TuneRequest> ask();
  /// Takes what `measure_candidate` returned for a request. Results may come in any order. One from
  /// a machine unlike the first is set aside, and `ask` gives that request again.
  void tell(int64_t id, const std::string& result);
  /// Says that a request will have no result. Throws DeviceError after 20 of these in a row.
  void lose(int64_t id, const std::string& reason);
  /// Whether `ask` has found that the search is over.
  bool is_done() const;
  /// What `tune` would return, once it is.
  Tuned result();

 private:
  explicit TuneSession(std::shared_ptr<tuning::Session> session) : session_(std::move(session)) {}

  std::shared_ptr<tuning::Session> session_;
};

/// Checks and times the message of a TuneRequest, and returns the result for `tell`. It waits while
/// another call measures on the same device. It keeps the last definition's data and its worker
/// process for the next call. Throws DeviceError if this machine cannot run the target. A message
/// is code to run: take one only from a source that you trust.
template <class = void>
std::string measure_candidate(const std::string& message);

/// The seconds that one warm call takes: the least over batches of calls that fill `budget`.
double time_kernel(const Kernel& kernel, const std::vector<Array>& arrays,
                   std::chrono::duration<double> budget = std::chrono::milliseconds(100));

}  // namespace tenter
#pragma GCC visibility pop

/// How many parts a Tuned unpacks into.
template <>
struct std::tuple_size<tenter::Tuned> : std::integral_constant<size_t, 3> {};
/// Their types.
template <size_t I>
struct std::tuple_element<I, tenter::Tuned>
    : std::tuple_element<I, std::tuple<tenter::Schedule, double, int>> {};
