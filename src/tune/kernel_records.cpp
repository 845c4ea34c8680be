#include "tune/kernel_records.h"

#include "tune/record_file.h"

namespace tenter::tuning {

KernelRecords::KernelRecords(const Target& target, std::filesystem::path path)
    : fields_(target_fields(target)), path_(std::move(path)) {
  read_records(path_, notes_, [&](const Json& line) -> std::string {
    if (!line.contains("kernel"))
      return "for a whole definition, which auto_tune replays with trials = 0";
    if (std::string reason = other_target(line, fields_); !reason.empty()) return reason;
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
