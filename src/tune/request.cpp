#include "tune/request.h"

#include <algorithm>

#include "support/errors.h"

namespace tenter::tuning {
namespace {

constexpr std::string_view kMessageFormat = "tenter-candidate 1\n";

}  // namespace

std::string write_message(const Request& request, std::string_view problem) {
  Json json = {{"traces", request.traces},
               {"rounds", request.rounds},
               {"turn_seconds", request.turn_seconds},
               {"by_stage", request.is_by_stage},
               {"seen", request.seen},
               {"timeout", request.timeout}};
  if (request.best_seconds) json["best_seconds"] = *request.best_seconds;
  if (request.seconds_left) json["seconds_left"] = *request.seconds_left;
  return std::string(kMessageFormat).append(one_line(json)).append("\n").append(problem);
}

Request take_request(std::string_view& message) try {
  if (!message.starts_with(kMessageFormat)) {
    refuse<ArgumentError>(
        "this is no message from TuneSession::ask, or is from another version of Tenter");
  }
  message.remove_prefix(kMessageFormat.size());
  const size_t end = std::min(message.find('\n'), message.size() - 1);
  const Json json = Json::parse(message.substr(0, end));
  message.remove_prefix(end + 1);
  Request request{.traces = json.at("traces").get<std::vector<Json>>(),
                  .rounds = json.at("rounds"),
                  .turn_seconds = json.at("turn_seconds"),
                  .is_by_stage = json.at("by_stage"),
                  .seen = json.at("seen").get<std::set<std::string>>(),
                  .timeout = json.at("timeout")};
  if (json.contains("best_seconds")) request.best_seconds = json.at("best_seconds").get<double>();
  if (json.contains("seconds_left")) request.seconds_left = json.at("seconds_left").get<double>();
  return request;
} catch (const Json::exception& error) {
  refuse<ArgumentError>("a candidate's message is damaged: {}", error.what());
}

Json write_turn(const Turn& turn) {
  return {{"seconds", turn.seconds}, {"by_stage", turn.by_stage}};
}

Turn read_turn(const Json& json) {
  return {json.at("seconds"), json.at("by_stage").get<std::map<size_t, double>>()};
}

std::string write_outcome(const Outcome& outcome) {
  Json rounds = Json::array();
  for (const std::vector<Turn>& round : outcome.rounds) {
    rounds.push_back(Json::array());
    for (const Turn& turn : round) rounds.back().push_back(write_turn(turn));
  }
  return one_line({{"machine", outcome.machine},
                   {"loop_ir", outcome.loop_ir},
                   {"rounds", rounds},
                   {"failure", outcome.failure},
                   {"failed", outcome.failed},
                   {"out_of_time", outcome.is_out_of_time}});
}

Outcome read_outcome(std::string_view text, const Request& request) try {
  const Json json = Json::parse(text);
  Outcome outcome{.machine = json.at("machine"),
                  .loop_ir = json.at("loop_ir"),
                  .failure = json.at("failure"),
                  .failed = json.at("failed"),
                  .is_out_of_time = json.at("out_of_time")};
  bool fits = outcome.failure.empty() || outcome.failed < request.traces.size();
  for (const Json& round : json.at("rounds")) {
    std::vector<Turn>& turns = outcome.rounds.emplace_back();
    for (const Json& turn : round) {
      turns.push_back(read_turn(turn));
      fits = fits && turns.back().seconds > 0;
    }
    fits = fits && turns.size() == request.traces.size();
  }
  const bool may_lack_times = request.traces.empty() || !outcome.failure.empty() ||
                              request.seen.contains(outcome.loop_ir) ||
                              (outcome.is_out_of_time && request.seconds_left);
  if (!fits || (outcome.rounds.empty() && !may_lack_times))
    refuse<ArgumentError>("this result is not for that candidate");
  return outcome;
} catch (const Json::exception& error) {
  refuse<ArgumentError>("this is no result of measure_candidate: {}", error.what());
}

}  // namespace tenter::tuning
