// Finds NVRTC, opens it, and keeps it usable while the process exits.
#include "runtime/cuda/nvrtc_library.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>
#include <sstream>
#include <thread>
#include <utility>

#include "tenter/cuda.h"

namespace tenter::runtime::cuda {
namespace {

using OpenNvrtc = std::shared_ptr<const Nvrtc>;

// In the order of preference. A toolkit has lib64, and NVIDIA's wheels have lib.
std::vector<std::string> nvrtc_files() {
  const char* chosen = std::getenv("CUDA_HOME");
  std::vector<std::string> homes = {chosen != nullptr ? chosen : "/usr/local/cuda"};
  if (const char* further = std::getenv("TENTER_CUDA_HOMES")) {
    std::istringstream list(further);
    for (std::string home; std::getline(list, home, ':');) homes.push_back(home);
  }
  std::vector<std::string> files = {"libnvrtc.so.13", "libnvrtc.so.12"};
  for (const std::string& home : homes) {
    for (const char* folder : {"lib64", "lib"}) {
      for (const char* name : {"libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"}) {
        files.push_back(fmt::format("{}/{}/{}", home, folder, name));
      }
    }
  }
  return files;
}

// NVRTC opens its builtins by name alone, which fails if they are not on the library path. Loading
// the ones beside it first makes that work. If there are none, NVRTC reports it.
void load_builtins(const Nvrtc& api) {
  Dl_info found{};
  dladdr(reinterpret_cast<void*>(api.error_text), &found);
  const std::string name = "libnvrtc-builtins.so." + api.version().name();
  dlopen(std::filesystem::path(found.dli_fname).replace_filename(name).c_str(), RTLD_NOW);
}

// The open libraries. `exit` destroys NVRTC's statics, and NVRTC then crashes until it is closed
// and opened again. So once `exit` has begun, the next use does that.
class OpenNvrtcs {
 public:
  OpenNvrtc open(const std::string& file) {
    std::unique_lock lock(mutex_);
    if (is_retired_) {
      // Gives `exit` time to run NVRTC's destructors and end the process. If it has not, it is
      // waiting for this build.
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::seconds(1));
      lock.lock();
    }
    if (std::exchange(is_retired_, false)) by_file_.clear();
    if (!by_file_.contains(file)) {
      auto api = std::make_shared<const Nvrtc>(Nvrtc{support::Library({file}, "")});
      load_builtins(*api);
      by_file_.emplace(file, std::move(api));
      watch_for_exit();
    }
    return by_file_.at(file);
  }

  // Has `exit` call `retire` before it destroys any static that exists now.
  void watch_for_exit() {
    process_ = getpid();
    on_exit([](int, void* self) { static_cast<OpenNvrtcs*>(self)->retire(); }, this);
  }

 private:
  void retire() {
    if (getpid() != process_) return;  // a child of `fork` lacks the threads to wait for
    const std::lock_guard lock(mutex_);
    is_retired_ = true;
    for (const auto& [file, api] : by_file_) {
      while (api.use_count() > 1) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  std::mutex mutex_;
  std::map<std::string, OpenNvrtc> by_file_;
  bool is_retired_ = false;
  std::atomic<pid_t> process_;
};

OpenNvrtcs& open_nvrtcs() {
  static OpenNvrtcs all;
  return all;
}

// A compilation may make more statics, which `exit` would destroy before it ran an earlier handler.
// So the handler is registered again after each use.
OpenNvrtc watched(const OpenNvrtc& api) {
  return {api.get(), [api](const Nvrtc*) { open_nvrtcs().watch_for_exit(); }};
}

// The first NVRTC that `suits`, or null. Adds a line to `passed` for each file before it.
OpenNvrtc find_nvrtc(const std::function<bool(const Nvrtc&)>& suits, std::string& passed) {
  for (const std::string& file : nvrtc_files()) {
    try {
      OpenNvrtc api = open_nvrtcs().open(file);
      if (suits(*api)) return api;
      passed += fmt::format("\n  {} is NVRTC {}", file, api->version().name());
    } catch (const DeviceError& error) {
      passed += error.what();
    }
  }
  return nullptr;
}

}  // namespace

void nvrtc_failed(const char* function, int code) {
  refuse<DeviceError>("{} failed with NVRTC's error {}", function, code);
}

Version Nvrtc::version() const {
  Version version;
  get_version(&version.major, &version.minor);
  return version;
}

bool Nvrtc::knows(int compute_capability) const {
  int count = 0;
  count_architectures(&count);
  std::vector<int> known(count);
  get_architectures(known.data());
  return std::ranges::count(known, compute_capability) > 0;
}

std::shared_ptr<const Nvrtc> nvrtc_for(const std::string& arch) {
  const int capability = std::stoi(arch.substr(arch.find('_') + 1));
  const std::optional<Version> present = driver_version();
  const auto knows_it = [&](const Nvrtc& api) { return api.knows(capability); };
  const auto runs_here = [&](const Nvrtc& api) {
    return knows_it(api) && (!present || api.version().major <= present->major);
  };
  std::string passed;
  if (OpenNvrtc api = find_nvrtc(runs_here, passed)) return watched(api);
  // Code that cannot run here can still be read and exported.
  passed.clear();
  if (OpenNvrtc api = find_nvrtc(knows_it, passed)) return watched(api);
  if (tenter::cuda::has_nvrtc()) {
    refuse<DeviceError>(
        "No NVRTC that was found compiles for {}. Point CUDA_HOME at a CUDA Toolkit that does.{}",
        arch, passed);
  }
  refuse<DeviceError>(
      "NVRTC was not found. Install the CUDA Toolkit, 12 or later, and point CUDA_HOME at it; or "
      "use Target::cuda_emulator(), which needs no CUDA.{}",
      passed);
}

}  // namespace tenter::runtime::cuda

bool tenter::cuda::has_nvrtc() {
  std::string passed;
  return runtime::cuda::find_nvrtc([](const auto&) { return true; }, passed) != nullptr;
}
