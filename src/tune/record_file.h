// A file of records, as lines of JSON. docs/tuning.md has the format.
#pragma once

#include <filesystem>
#include <functional>

#include "support/json.h"
#include "tenter/target.h"

namespace tenter::tuning {

/// The version that is written. Version 1 has no features, threads or machine.
constexpr int kRecordVersion = 2;
/// Why a line is skipped that is no record.
constexpr const char* kDamaged = "damaged or cut off";

/// Calls `take` on each record of `path`, if there is such a file. It returns why it skipped the
/// record, or nothing, and those reasons are added to `notes`.
void read_records(const std::filesystem::path& path, std::vector<std::string>& notes,
                  const std::function<std::string(const Json&)>& take);
/// Appends `lines` to `path`, unless that is empty.
void append_records(const std::filesystem::path& path, const std::string& lines);

/// The fields of a record that say what its code was made for.
Json target_fields(const Target& target);
/// Why `record` is not for the target with these fields, or nothing.
std::string other_target(const Json& record, const Json& fields);

/// What tells this machine from those whose times may differ, for so many `threads` or for a GPU.
/// It is empty if there is no GPU.
std::string this_machine(const Target& target, int threads);

}  // namespace tenter::tuning
