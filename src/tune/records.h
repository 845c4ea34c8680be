// What was measured, in memory and in a file. docs/tuning.md has the format.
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

/// The records of one problem. A later record of a candidate supersedes the earlier ones.
class Records {
 public:
  /// Reads `path`, if there is one, and adds to `notes` what it skips.
  Records(const Problem& problem, std::filesystem::path path, std::vector<std::string>& notes);

  /// Makes sure that the file can be written, so that no measurement is made in vain.
  void open_for_writing() const { append(""); }
  /// Adds a record, and writes it to the file.
  void add(const Record& record);
  /// Whether the same candidate has a record.
  bool has(const Record& record) const { return latest_.contains(record.identity()); }
  /// The number of candidates.
  size_t size() const { return latest_.size(); }

  /// The candidates that worked, fastest first.
  std::vector<Record> by_time() const;
  /// The same, but a candidate that missed a later final comes after all that did not.
  std::vector<Record> by_merit() const;

 private:
  std::string take_line(std::string_view line);
  void remember(Record record);
  std::vector<Record> ranked(size_t open_from) const;
  void append(const std::string& line) const;

  Json key_;  // the fields that every record of this problem starts with
  std::filesystem::path path_;
  std::vector<Record> records_;
  std::unordered_map<std::string, size_t> latest_;
  size_t last_final_ = 0;
};

}  // namespace tenter::tuning
