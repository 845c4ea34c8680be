#include "tune/kernel_records.h"

#include "tune/record_file.h"

namespace tenter::tuning {

KernelRecords::KernelRecords(const Target& target, std::filesystem::path path)
    : fields_(target_fields(target)), path_(std::move(path)) {
  std::vector<std::string> ignored;  // Records reports the damaged lines
  read_records(path_, ignored, [&](const Json& line) {
    if (!line.contains("kernel") || !other_target(line, fields_).empty()) return "";
    const KernelRecord record{line.at("kernel"),          line.at("machine"),
                              line.at("picks"),           line.at("seconds"),
                              line.at("default_seconds"), line.value("final", false)};
    if (record.seconds > 0 && record.default_seconds > 0) records_.push_back(record);
    return "";
  });
}

std::map<std::string, Picks> KernelRecords::winners(const std::string& machine) const {
  std::map<std::string, Picks> here, elsewhere;
  for (const KernelRecord& record : records_) {
    if (record.is_final)
      (record.machine == machine ? here : elsewhere)[record.kernel] = record.picks;
  }
  here.merge(elsewhere);
  return here;
}

void KernelRecords::write(const std::vector<KernelRecord>& records) const {
  std::string lines;
  for (const KernelRecord& record : records) {
    Json line = {{"tenter_record", kRecordVersion}, {"kernel", record.kernel}};
    line.update(fields_);
    line["machine"] = record.machine;
    line["seconds"] = record.seconds;
    line["default_seconds"] = record.default_seconds;
    if (record.is_final) line["final"] = true;
    line["picks"] = record.picks;
    lines += one_line(line) + '\n';
  }
  append_records(path_, lines);
}

}  // namespace tenter::tuning
