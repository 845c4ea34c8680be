// Reads, ranks and appends the records of a whole definition.
#include "tune/records.h"

#include "support/digest.h"
#include "tune/record_file.h"

namespace tenter::tuning {

std::string Record::identity() const {
  return one_line(trace.is_null() ? Json::array({knobs, failure}) : trace);
}

void History::remember(Record record) {
  latest_[record.identity()] = records_.size();
  if (record.is_final) last_final_ = records_.size();
  records_.push_back(std::move(record));
}

// Records before `open_from` that are not final come last.
std::vector<Record> History::ranked(size_t open_from) const {
  std::vector<std::tuple<bool, double, size_t>> order;
  for (const auto& [identity, at] : latest_) {
    const Record& record = records_[at];
    if (record.seconds) order.emplace_back(!record.is_final && at < open_from, *record.seconds, at);
  }
  std::ranges::sort(order);
  std::vector<Record> result;
  result.reserve(order.size());
  for (const auto& [is_closed, seconds, at] : order) result.push_back(records_[at]);
  return result;
}

Records::Records(const Problem& problem, std::filesystem::path path,
                 std::vector<std::string>& notes)
    : key_({{"tenter_record", kRecordVersion},
            {"definition", support::digest(one_line(problem.definition.at("structure")))},
            {"shapes", problem.shapes}}),
      path_(std::move(path)) {
  key_.update(target_fields(problem.target));
  read_records(path_, notes, [&](const Json& line) { return take(line); });
}

// Returns why it was skipped, if it was.
std::string Records::take(const Json& line) {
  if (line.contains("kernel")) return other_target(line, key_);
  const auto differs = [&](const char* field) { return line.at(field) != key_.at(field); };
  if (differs("definition")) return "for another definition or other shapes";
  if (differs("shapes")) return "for other sizes";
  if (std::string reason = other_target(line, key_); !reason.empty()) return reason;
  Record record = {.knobs = line.at("knobs"),
                   .trace = line.at("schedule"),
                   .is_final = line.value("final", false)};
  if (line.contains("failure")) {
    record.failure = line.at("failure");
  } else {
    record.seconds = line.at("seconds").get<double>();
    if (!(*record.seconds > 0)) return kDamaged;
  }
  const std::string machine = line.at("tenter_record") == 1 ? Json("") : line.at("machine");
  if (record.seconds && !machine.empty()) last_machine_ = machine;
  histories_[machine].remember(std::move(record));
  return "";
}

void Records::open_for_writing() const { append_records(path_, ""); }

void Records::add(const Record& record) {
  Json line = key_;
  line["machine"] = machine_;
  if (record.seconds) line["seconds"] = *record.seconds;
  if (record.is_final) line["final"] = true;
  if (!record.seconds) line["failure"] = record.failure;
  line["knobs"] = record.knobs;
  line["schedule"] = record.trace;
  append_records(path_, one_line(line) + '\n');
  histories_[machine_].remember(record);
}

const History& Records::nearest() {
  return machine_.empty() || own().by_time().empty() ? histories_[last_machine_] : own();
}

std::vector<Record> Records::standing_winners() {
  const History& here = own();
  std::vector<Record> winners;
  for (const auto& [machine, history] : histories_) {
    const std::vector<Record> ranked = &history == &here ? here.by_time() : history.by_merit();
    const auto best = std::ranges::find_if(ranked, [&](const Record& record) {
      return &history == &here ? record.is_final : !here.has(record);
    });
    if (best != ranked.end() && (&history == &here || best == ranked.begin()))
      winners.push_back(*best);
  }
  return winners;
}

}  // namespace tenter::tuning
