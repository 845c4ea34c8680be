// What a search asks of a machine, and what comes back.
//
// A message is a line with its format, a line of JSON with the request, and then the problem.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "support/json.h"

namespace tenter::tuning {

/// Some schedules to check, and to time in turn. With none, it only asks which machine answers.
struct Request {
  std::vector<Json> traces = {};
  int rounds = 1;
  double turn_seconds = 0.03;  ///< for each schedule in each round
  bool is_by_stage = false;    ///< whether to time each kernel too, which only a CPU can
  /// A call that takes far longer than this is stopped, or at least not timed with care.
  std::optional<double> best_seconds = {};
  std::set<std::string> seen = {};  ///< the last schedule is not run if its loop IR is one of these
  double timeout = 0;               ///< seconds for each step of each schedule
  std::optional<double> seconds_left = {};  ///< after which it returns what it has
};

/// One timing of one schedule. Rival schedules take turns, since a machine's speed drifts.
struct Turn {
  double seconds;
  std::map<size_t, double> by_stage = {};  ///< of each kernel, under one of its stages
};

/// What became of a request.
struct Outcome {
  std::string machine;
  std::string loop_ir = {};  ///< a digest of the last schedule's
  /// For each round that was finished, a turn of each schedule. None if the last had been seen.
  std::vector<std::vector<Turn>> rounds = {};
  std::string failure = {};  ///< why a schedule failed, which ends the request
  size_t failed = 0;         ///< that schedule
  bool is_out_of_time = false;
};

/// The message for a request about `problem`, which is from `write_problem`.
std::string write_message(const Request& request, std::string_view problem);
/// Takes the request off the front of a message, which leaves the problem. Throws ArgumentError if
/// it is no message.
Request take_request(std::string_view& message);

/// A turn as JSON.
Json write_turn(const Turn& turn);
/// The reverse.
Turn read_turn(const Json& json);

/// An outcome as text.
std::string write_outcome(const Outcome& outcome);
/// The reverse. Throws ArgumentError if the text is no outcome of `request`.
Outcome read_outcome(std::string_view text, const Request& request);

}  // namespace tenter::tuning
