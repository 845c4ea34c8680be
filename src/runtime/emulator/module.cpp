// Compiles CUDA C++ against the shim with the system's compiler, and loads the result.
#include "runtime/emulator/module.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "runtime/emulator/threads.h"

namespace tenter::runtime::emulator {
namespace {

namespace fs = std::filesystem;

constexpr const char* kShim =
#include "runtime/emulator/shim.h.in"
    ;

// A new folder that only this user can enter, removed with all that it holds.
struct PrivateFolder {
  PrivateFolder() {
    const char* temporary = std::getenv("TMPDIR");
    std::string name = fs::path(temporary != nullptr ? temporary : "/tmp") / "tenter-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) {
      refuse<DeviceError>("The CUDA emulator cannot make the folder {}: {}. Set TMPDIR.", name,
                          std::strerror(errno));
    }
    path = fs::absolute(name);
  }
  ~PrivateFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;

  fs::path path;
};

// Runs the compiler with no shell, and waits for it. Its messages go to `log`.
void run_compiler(std::vector<std::string> command, const fs::path& log) {
  std::vector<char*> words(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) words[i] = command[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    refuse<DeviceError>(
        "The CUDA emulator cannot start the compiler {}: {}. Install g++ or clang++, or name one "
        "in TENTER_EMULATOR_CXX.",
        command[0], std::strerror(error));
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (status == 0) return;
  std::ostringstream messages;
  messages << std::ifstream(log).rdbuf();
  refuse<DeviceError>("The CUDA emulator's compiler {} failed:\n{}", command[0], messages.str());
}

Library compile(const std::string& source, const std::vector<std::string>& symbols) {
  const PrivateFolder folder;
  const fs::path input = folder.path / "kernel.cpp", output = folder.path / "kernel.so";
  std::ofstream text(input);
  text << kShim << source << '\n';
  for (const std::string& symbol : symbols) {
    text << fmt::format(
        "extern \"C\" TN_EXPORT void tn_run_{0}(tn_host* tn_h, void** tn_a) {{ tn_run({0}, tn_h, "
        "tn_a); }}\n",
        symbol);
  }
  if (!text.flush()) refuse<DeviceError>("The CUDA emulator cannot write {}.", input.string());

  // Unoptimised: compiling takes longer than running. The C library is the host program's.
  const char* compiler = std::getenv("TENTER_EMULATOR_CXX");
  run_compiler({compiler != nullptr ? compiler : "c++", "-std=c++17", "-O0", "-w", "-pipe",
                "-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-ffp-contract=off",
                "-fsanitize=alignment", "-nostdinc", "-nostdlib", input, "-o", output},
               folder.path / "log");
  return Library({output}, "The CUDA emulator cannot load its code. Point TMPDIR elsewhere.");
}

}  // namespace

Module::Module(const std::string& source, const std::vector<std::string>& symbols)
    : library_(compile(source, symbols)) {}

void Module::launch(const std::string& symbol, const std::array<unsigned, 3>& blocks,
                    const std::array<unsigned, 3>& threads, size_t shared_bytes,
                    void** arguments) const {
  auto* const kernel = library_.find<void(ThreadView*, void**)>("tn_run_" + symbol);
  auto* const shared = library_.find<unsigned char>("tn_shared");
  const std::lock_guard lock(running_);
  run_threads(
      blocks, threads, [&] { std::memset(shared, 0xff, shared_bytes); },
      [&](ThreadView* thread) { kernel(thread, arguments); });
}

}  // namespace tenter::runtime::emulator
