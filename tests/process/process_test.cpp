// Tenter as a guest in a process: at exit, under limits on CPUs and files, and after chdir.
#include <sched.h>

#include "deploy/exported.h"
#include "target/machine.h"

namespace tenter::testing {
namespace {

namespace fs = std::filesystem;

// Runs scenarios.cpp through `env`, and returns what it wrote to stderr. Freed memory is spoiled.
std::string run_scenario(const std::vector<std::string>& words,
                         const std::vector<std::string>& before = {}) {
  std::vector<std::string> command{"env"};
  command.insert(command.end(), before.begin(), before.end());
  command.insert(command.end(), {"env", "MALLOC_PERTURB_=165", TENTER_SCENARIOS});
  command.insert(command.end(), words.begin(), words.end());
  const support::PrivateFolder folder;
  support::run_compiler(command, folder, "");
  return folder.read("log");
}

TEST_CASE("exit: destructors and exit handlers can call and build") {
  CHECK(run_scenario({"late"}, {"TENTER_NUM_THREADS=3"}) ==
        "thread thread_local main atexit static ");
}

TEST_CASE("exit: other threads may be building and calling") {
  // A leak checker cannot see all that a running thread holds.
  CHECK(
      run_scenario({"exit_among_threads"}, {"TENTER_NUM_THREADS=3", "ASAN_OPTIONS=detect_leaks=0"})
          .empty());
}

TEST_CASE("exit: after dlopen, a handler older than the library can call, but is refused a build") {
  const support::PrivateFolder folder;
  support::run_compiler({"env", "MALLOC_PERTURB_=165", TENTER_HOST, TENTER_PLUGIN}, folder, "");
  INFO(folder.read("log"));
  CHECK(folder.read("log").starts_with(
      "called, built\ncalled, built\ncalled, Tenter cannot compile for a CPU now"));
}

TEST_CASE("exit: the program's streams are still flushed") {
  CHECK(run_scenario({"buffered_output"}) == "flushed");
}

TEST_CASE("freeing kernels writes to no freed memory") {
  CHECK(run_scenario({"free_kernels"}).empty());
}

#ifdef __x86_64__
TEST_CASE("AMX: with no permission, the host does without, and other kernels say why") {
  const TemporaryFolder folder;
  const std::string log = run_scenario({"small_signal_stack", folder / "test.so"});
  const bool has_amx = target::has_feature(target::machine_of(Target::host()), "amx-int8");
  const char* cause = has_amx ? "lacks Linux's permission for AMX" : "lacks ";
  INFO(log);
  CHECK(log.find(cause) < log.find('\n'));
  CHECK(log.find(cause, log.find('\n')) != std::string::npos);
}
#endif

TEST_CASE("cache: a folder that cannot be written gives the kernel and one warning") {
  const auto [kind, cause] = GENERATE(table<std::string, std::string>(
      {{"full", "too large"}, {"read-only", "Permission denied"}, {"a file", "Not a directory"}}));
  const TemporaryFolder folder;
  write_file(folder / "file", "kept");
  permissions(folder.path(), fs::perms(kind == "read-only" ? 0555 : 0755));
  const std::string warning =
      run_scenario({"bad_cache", kind == "a file" ? folder / "file" : folder.path(), kind});
  permissions(folder.path(), fs::perms::owner_all);
  INFO(warning);
  CHECK(std::ranges::count(warning, '\n') == 1);
  for (const std::string& words : {cause, folder.path().string(), std::string("TENTER_CACHE")}) {
    CHECK(warning.find(words) != std::string::npos);
  }
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
  CHECK(read_file(folder / "file") == "kept");
}

TEST_CASE("chdir: the library, its worker and relative folders are still found") {
  const TemporaryFolder folder;
  create_directory_symlink(fs::path(TENTER_SCENARIOS).parent_path(), folder / "lib");
  create_directory(folder / "elsewhere");
  const std::vector<std::string> relative{"-C", folder.path(), "LD_LIBRARY_PATH=lib",
                                          "TENTER_CACHE=cache", "TENTER_DUMP=dump"};
  run_scenario({"change_folder", "elsewhere"}, relative);
  CHECK(is_empty(folder / "elsewhere"));
  CHECK(!is_empty(folder / "dump"));
  run_scenario({"change_folder", "."}, relative);
  CHECK(std::distance(fs::directory_iterator(folder / "cache"), {}) == 1);
  run_scenario({"change_folder", "elsewhere", "tune"},
               {"-C", folder.path(), "LD_LIBRARY_PATH=lib"});
}

TEST_CASE("chdir: set_cache_folder keeps the folder that it was given") {
  const TemporaryFolder folder;
  const fs::path start = fs::current_path();
  current_path(folder.path());
  set_cache_folder("cache");
  current_path(start);
  const Tensor y = compute({3}, [](Var i) { return i; }, "y");
  build(Schedule(y), {y});
  set_cache_folder({});
  CHECK(!is_empty(folder / "cache"));
}

TEST_CASE("threads: the default follows the affinity mask and the cgroup's quota",
          "[needs_two_cores]") {
  cpu_set_t mask;
  REQUIRE(sched_getaffinity(0, sizeof mask, &mask) == 0);
  if (CPU_COUNT(&mask) < 2) return skip("this needs two cores");
  std::vector<int> cores;
  for (int core = 0; cores.size() < 2; ++core) {
    if (CPU_ISSET(core, &mask)) cores.push_back(core);
  }

  const TemporaryFolder folder;
  const Tensor y = compute({64}, [](Var i) { return cast(i32, i); }, "y");
  Schedule schedule(y);
  schedule[y].parallel(schedule[y].axes()[0]);
  export_kernel(lower(schedule, {y}, "test"), folder / "test.so");
  const auto threads_on = [&](const std::string& list) {
    return run_scenario({"count_threads", folder.path(), folder / "test.so"},
                        {"-u", "TENTER_NUM_THREADS", "taskset", "-c", list});
  };
  const std::string both = fmt::format("{},{}", cores[0], cores[1]);
  CHECK(threads_on(both) == "2 2");
  CHECK(threads_on(std::to_string(cores[1])) == "1 1");

  // A stand-in for /proc/self and /sys/fs/cgroup. As in a container, version 1 shows only a part.
  write_file(folder / "cgroup", "3:cpuset:/other\n2:cpuacct,cpu:/pod/job\n0::/slice/job\n");
  write_file(folder / "mountinfo",
             fmt::format("1 0 8:1 / / rw - ext4 /dev/sda rw\n"
                         "2 1 0:1 /pod {0}/v1 rw shared:1 - cgroup cgroup rw,cpuacct,cpu\n"
                         "3 1 0:2 / {0}/v2 rw - cgroup2 cgroup2 rw\n",
                         folder.path().string()));
  create_directories(folder / "v1/job");
  create_directories(folder / "v2/slice/job");
  write_file(folder / "v1/job/cpu.cfs_period_us", "50000\n");
  const auto under = [&](const char* v1, const char* v2_parent, const char* v2) {
    write_file(folder / "v1/job/cpu.cfs_quota_us", v1);
    write_file(folder / "v2/slice/cpu.max", v2_parent);
    write_file(folder / "v2/slice/job/cpu.max", v2);
    return threads_on(both);
  };
  CHECK(under("-1\n", "max 100000\n", "junk") == "2 2");
  CHECK(under("50000\n", "max 100000\n", "") == "1 1");
  CHECK(under("-1\n", "max 100000\n", "20000 100000\n") == "1 1");
  CHECK(under("-1\n", "100000 100000\n", "800000 100000\n") == "1 1");
  CHECK(under("75000\n", "900000 100000\n", "150000 100000\n") == "2 2");
}

}  // namespace
}  // namespace tenter::testing
