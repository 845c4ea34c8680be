// The disk cache of CPU kernels, cubins and automatic schedules. An entry is a line with its format
// and checksum, and then MessagePack. It holds its whole key, so two keys with one hash only
// displace each other.
#include "driver/cache.h"

#include <cstdio>
#include <fstream>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <sstream>

#include "driver/cache_limit.h"
#include "driver/compile.h"
#include "ir/print.h"
#include "runtime/cuda/nvrtc_library.h"
#include "support/digest.h"
#include "support/errors.h"
#include "support/files.h"
#include "tenter/deploy.h"

namespace tenter {
namespace {

std::mutex cache_mutex;
std::optional<std::filesystem::path> chosen_cache;
std::set<std::filesystem::path> unwritable_caches;
support::FolderVariable cache_variable("TENTER_CACHE");

std::filesystem::path cache_folder() {
  const std::scoped_lock lock(cache_mutex);
  return chosen_cache.value_or(cache_variable.folder());
}

void warn_once(const std::filesystem::path& folder, std::string_view cause) {
  const std::scoped_lock lock(cache_mutex);
  if (!unwritable_caches.insert(folder).second) return;
  const std::string warning = fmt::format(
      "Tenter: warning: a kernel was not cached: {}. Give TENTER_CACHE or set_cache_folder a "
      "folder that can be written.\n",
      cause);
  std::fputs(warning.c_str(), stderr);
}

// This very build of Tenter: two with one version number may still generate different code. It is
// read as the library loads, since the file may be replaced later.
const std::string kCompilerIdentity = [] {
  std::error_code unknown;
  const auto written = std::filesystem::last_write_time(support::this_library(), unknown);
  return fmt::format("{} {}", std::filesystem::file_size(support::this_library(), unknown),
                     written.time_since_epoch().count());
}();

std::string key_of(const std::string& text, const target::Machine& machine) {
  return fmt::format("{}\n{} {} {}\n{} {} {}\n{}", kCompilerIdentity, machine.triple, machine.name,
                     machine.features, machine.l1_bytes, machine.l2_bytes, machine.l3_bytes, text);
}

std::string first_line(std::string_view contents) {
  return fmt::format("tenter-kernel 1 {}\n", support::digest(contents));
}

std::optional<nlohmann::json> read_entry(const std::filesystem::path& path,
                                         const std::string& key) {
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return std::nullopt;
  std::ostringstream file;
  file << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string_view contents = file.view().substr(file.view().find('\n') + 1);
  if (!file.view().starts_with(first_line(contents))) return std::nullopt;
  nlohmann::json entry = nlohmann::json::from_msgpack(contents);
  if (entry.at("key") != key) return std::nullopt;
  return entry;
}

void write_entry(const std::filesystem::path& path, const nlohmann::json& entry) {
  std::string contents;
  nlohmann::json::to_msgpack(entry, contents);
  std::error_code reported_by_the_write;
  std::filesystem::create_directories(path.parent_path(), reported_by_the_write);
  try {
    support::write_atomically(path, {first_line(contents), contents});
    driver::keep_cache_within_limit(path.parent_path(), contents.size());
  } catch (const ArgumentError& error) {
    warn_once(path.parent_path(), error.what());
  }
}

// The good entry that `folder` has for `key`, or else a new one with the fields that `make` gives.
nlohmann::json entry_for(const std::filesystem::path& folder, const std::string& key,
                         const std::function<nlohmann::json()>& make) {
  const std::filesystem::path path = folder / (support::digest(key) + ".kernel");
  if (std::optional<nlohmann::json> entry = read_entry(path, key)) return std::move(*entry);
  nlohmann::json entry = make();
  entry["key"] = key;
  write_entry(path, entry);
  return entry;
}

}  // namespace

void set_cache_folder(const std::filesystem::path& folder) {
  const std::scoped_lock lock(cache_mutex);
  chosen_cache = support::anchored(folder);
}

bool driver::has_cache() { return !cache_folder().empty(); }

std::string driver::cached_text(const std::string& key, const target::Machine& machine,
                                const std::function<std::string()>& make) {
  const std::filesystem::path folder = cache_folder();
  if (folder.empty()) return make();
  const auto make_entry = [&] { return nlohmann::json{{"text", make()}}; };
  return entry_for(folder, key_of(key, machine), make_entry).at("text");
}

codegen::CpuObject driver::cached_object(const Function& function, const target::Machine& machine,
                                         const std::function<codegen::CpuObject()>& compile) {
  const std::filesystem::path folder = cache_folder();
  if (folder.empty()) return compile();
  const nlohmann::json entry = entry_for(folder, key_of(ir::key_text(function), machine), [&] {
    const codegen::CpuObject object = compile();
    nlohmann::json files = nlohmann::json::array();
    for (const auto& [symbol, bytes, has_tiles] : object.files)
      files.push_back(nlohmann::json::array({symbol, bytes, has_tiles}));
    return nlohmann::json{{"name", object.name}, {"files", files}, {"messages", object.messages}};
  });
  codegen::CpuObject object{entry.at("name"), {}, entry.at("messages"), {}};
  for (const nlohmann::json& file : entry.at("files"))
    object.files.push_back({file[0], file[1], file[2]});
  // Another process may have had the permission for AMX that this one lacks.
  return object.has_tiles() && machine.is_host && !target::may_use_tiles() ? compile() : object;
}

runtime::cuda::Binary driver::cached_binary(const std::string& source, const std::string& arch) {
  using namespace runtime::cuda;
  const std::filesystem::path folder = cache_folder();
  if (folder.empty()) return compile_with_nvrtc(source, arch);
  // Which NVRTC serves depends on the driver, which may not run another one's code.
  const Version nvrtc = nvrtc_for(arch)->version();
  const std::string key =
      fmt::format("{}\nNVRTC {} {}\n{}", kCompilerIdentity, nvrtc.name(), arch, source);
  const nlohmann::json entry = entry_for(folder, key, [&] {
    const Binary binary = compile_with_nvrtc(source, arch);
    return nlohmann::json{{"ptx", binary.ptx}, {"cubin", binary.cubin}, {"log", binary.log}};
  });
  return {entry.at("ptx"), entry.at("cubin"), entry.at("log"), nvrtc};
}

}  // namespace tenter
