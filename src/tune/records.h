// What was measured of a whole definition, in memory and in a file.
#pragma once

#include <unordered_map>

#include "tune/problem.h"

namespace tenter::tuning {

/// What became of one candidate.
struct Record {
  Knobs knobs;
  Json trace = {};                     ///< null if the template threw
  std::optional<double> seconds = {};  ///< none if it failed
  std::string failure = {};
  bool is_final = false;  ///< timed in turn with the other finalists of a search

  /// What is equal for records of one candidate.
  std::string identity() const;
};

/// The records of one problem from one machine. A later record of a candidate supersedes the
/// earlier ones.
class History {
 public:
  /// Adds a record.
  void remember(Record record);
  /// Whether the same candidate has a record.
  bool has(const Record& record) const { return latest_.contains(record.identity()); }
  /// The number of candidates.
  size_t size() const { return latest_.size(); }

  /// The candidates that worked, fastest first.
  std::vector<Record> by_time() const { return ranked(0); }
  /// The same, but those that a final has passed over come last: their times may have been luck.
  std::vector<Record> by_merit() const { return ranked(last_final_); }

 private:
  std::vector<Record> ranked(size_t open_from) const;

  std::vector<Record> records_;
  std::unordered_map<std::string, size_t> latest_;
  size_t last_final_ = 0;
};

/// The histories of one problem. Those of different machines are never compared.
class Records {
 public:
  /// Reads `path`, if there is one, and adds to `notes` what it skips.
  Records(const Problem& problem, std::filesystem::path path, std::vector<std::string>& notes);

  /// Makes sure that the file can be written, so that no measurement is made in vain.
  void open_for_writing() const;
  /// From now on, `own` and `add` are about `machine`.
  void measure_on(const std::string& machine) { machine_ = machine; }
  /// That machine.
  const std::string& machine() const { return machine_; }
  /// The history of that machine.
  const History& own() { return histories_[machine_]; }
  /// Adds a record to it, and writes it to the file.
  void add(const Record& record);

  /// That history, if something in it worked; else that of the machine that was last written for;
  /// else that of version 1.
  const History& nearest();
  /// The winners of earlier searches, which a final must beat: that machine's fastest, and the
  /// best of each other history unless it has been tried here.
  std::vector<Record> standing_winners();

 private:
  std::string take(const Json& line);

  Json key_;  // the fields that every record of this problem starts with
  std::filesystem::path path_;
  std::map<std::string, History> histories_;  // by machine, which is "" in version 1
  std::string machine_, last_machine_;
};

}  // namespace tenter::tuning
