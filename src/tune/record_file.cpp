#include "tune/record_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <map>

#include "runtime/cpu_services.h"
#include "support/digest.h"
#include "support/errors.h"
#include "target/machine.h"
#include "tenter/cuda.h"

namespace tenter::tuning {
namespace {

constexpr std::string_view kRecordStart = R"({"tenter_record")", kBlanks = " \t\r";

// Its lines would all be called damaged, and appending to it would spoil it.
void require_json_lines(std::string_view first_line, const std::filesystem::path& path) {
  first_line.remove_prefix(first_line.find_first_not_of(kBlanks));
  const bool is_array = first_line.starts_with('[') && Json::accept(std::ifstream(path));
  if (!is_array && first_line.substr(0, first_line.find_last_not_of(kBlanks) + 1) != "{") return;
  refuse<ArgumentError>(
      "{} is {}, but records are JSON Lines: one object on each line. `jq -c '{}'` converts it",
      path.string(), is_array ? "a JSON array" : "pretty-printed JSON", is_array ? ".[]" : ".");
}

std::string cpu_model() {
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 1);
  }
  return "";
}

}  // namespace

void read_records(const std::filesystem::path& path, std::vector<std::string>& notes,
                  const std::function<std::string(const Json&)>& take) {
  std::ifstream file(path, std::ios::binary);
  if (!file && errno != ENOENT) {
    refuse<ArgumentError>("cannot read {}: {}", path.string(), std::strerror(errno));
  }
  const auto take_text = [&](std::string_view text) -> std::string {
    try {
      const Json record = Json::parse(text);
      const Json& version = record.at("tenter_record");
      if (version != 1 && version != kRecordVersion) return "in another version of the format";
      return take(record);
    } catch (const Json::exception&) {
      return kDamaged;
    }
  };
  std::map<std::string, std::vector<size_t>> skipped;  // line numbers, by reason
  size_t number = 0;
  bool is_first = true;
  for (std::string text; std::getline(file, text);) {
    ++number;
    std::string_view line = text;
    if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
    // Joining two files glues a line with no end to the next record.
    while (line.find_first_not_of(kBlanks) != std::string_view::npos) {
      if (std::exchange(is_first, false)) require_json_lines(line, path);
      const size_t length = std::min(line.find(kRecordStart, line.find('{') + 1), line.size());
      if (const std::string reason = take_text(line.substr(0, length)); !reason.empty()) {
        skipped[reason].push_back(number);
      }
      line.remove_prefix(length);
    }
  }
  if (file.bad()) refuse<ArgumentError>("cannot read {}: {}", path.string(), std::strerror(errno));
  for (const auto& [reason, lines] : skipped) {
    notes.push_back(fmt::format("{}: skipped {} (the first on line {}): {}", path.string(),
                                lines.size(), lines[0], reason));
  }
}

// Under a lock, since another process may share the file. A last line with no end gets one.
void append_records(const std::filesystem::path& path, const std::string& lines) {
  if (path.empty()) return;
  const int file = open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0) refuse<ArgumentError>("cannot write {}: {}", path.string(), std::strerror(errno));
  flock(file, LOCK_EX);
  char last = '\n';
  const bool is_cut = pread(file, &last, 1, lseek(file, 0, SEEK_END) - 1) == 1 && last != '\n';
  const std::string text = is_cut ? '\n' + lines : lines;
  errno = ENOSPC;  // which a short write does not say
  const bool written = write(file, text.data(), text.size()) == std::ssize(text);
  const int cause = errno;
  close(file);
  if (!written) refuse<ArgumentError>("cannot write {}: {}", path.string(), std::strerror(cause));
}

Json target_fields(const Target& target) {
  if (target->is_gpu()) return {{"target", target.name()}};
  return {{"target", target.name()},
          {"features", support::digest(target->features)},
          {"threads", num_threads()}};
}

std::string other_target(const Json& record, const Json& fields) {
  const auto differs = [&](const char* field) {
    return fields.contains(field) && record.at(field) != fields.at(field);
  };
  if (differs("target")) return "for another target, " + record.at("target").get<std::string>();
  if (record.at("tenter_record") == 1) return "";
  if (differs("features")) return "for other CPU features";
  if (differs("threads")) return "for another number of threads, " + record.at("threads").dump();
  return "";
}

std::string this_machine(const Target& target, int threads) {
  if (target->is_gpu()) {
    if (cuda::device_count() == 0) return "";
    const Target present = Target::cuda();
    return fmt::format("{}, {} multiprocessors", present.name(), present->multiprocessors);
  }
  return fmt::format("{}{}, {} cores", Target::host().name(), cpu_model(),
                     std::min(threads, runtime::usable_cores()));
}

}  // namespace tenter::tuning
