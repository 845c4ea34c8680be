// What was measured of single kernels. Such a record serves any graph that has the kernel.
#pragma once

#include <filesystem>

#include "autoschedule/guide.h"
#include "support/json.h"
#include "tenter/target.h"

namespace tenter::tuning {

using autoschedule::Picks;

/// A kernel's time with some picks, and with none, as they took turns in one graph on one machine.
struct KernelRecord {
  std::string kernel, machine;
  Picks picks;
  double seconds, default_seconds;
  bool is_final = false;  ///< the winner of a search
};

/// The records of kernels for one target.
class KernelRecords {
 public:
  /// Reads `path`, if there is one.
  KernelRecords(const Target& target, std::filesystem::path path);

  /// Those that were read, in order.
  const std::vector<KernelRecord>& all() const { return records_; }
  /// What else the file has, and why it was skipped.
  const std::vector<std::string>& notes() const { return notes_; }
  /// For each kernel, the picks of its last winner: on `machine`, or else on any.
  std::map<std::string, Picks> winners(const std::string& machine) const;
  /// Appends some to the file.
  void write(const std::vector<KernelRecord>& records) const;

 private:
  Json fields_;
  std::filesystem::path path_;
  std::vector<KernelRecord> records_;
  std::vector<std::string> notes_;
};

}  // namespace tenter::tuning
