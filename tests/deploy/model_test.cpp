// An exported model: its weights, and the threads and memory that it keeps.
#include <future>

#include "deploy/exported.h"

namespace tenter::testing {
namespace {

TEST_CASE("an exported model holds its weights, and needs only the C library") {
  const Tensor x = placeholder({size("rows"), 40}, f32, "x");
  const Tensor gain = constant(from_doubles({0.25}, {}), "gain");
  Tensor y = x;
  for (int layer = 0; layer < 6; ++layer) {
    const Tensor weights = ops::multiply(constant(random_array({40, 40}), "w"), gain);
    y = ops::gelu(ops::linear(y, weights, constant(random_array({40}), "b")));
  }
  const Function function = lower(auto_schedule({y}), {x, y}, "test");
  const Exported model(function);
  const auto call_with = [&](int64_t rows, const Array& input) {
    const Array output = junk({rows, 40});
    return std::pair(model({input, output}, {.threads = 2}), output);
  };
  std::vector<Array> inputs;
  std::vector<std::future<std::pair<std::string, Array>>> calls;
  for (const int64_t rows : {0, 1, 7, 131}) {
    inputs.push_back(random_array({rows, 40}));
    calls.push_back(std::async(std::launch::async, call_with, rows, inputs.back()));
  }
  for (size_t at = 0; at < calls.size(); ++at) {
    const auto [outcome, output] = calls[at].get();
    CHECK(outcome == "0 ");
    expect_close(output, evaluate({y}, {{x, inputs[at]}})[0]);
  }

  const TemporaryFolder folder;
  export_kernel(function, folder / "test.so");
  CHECK_NOTHROW(run_program(
      {"sh", "-c", "! readelf -d \"$0\" | grep NEEDED | grep -v 'lib[cm].so\\|ld-linux' >&2",
       folder / "test.so"}));
}

constexpr const char* kLifeOfThreads = R"c(
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include "test.h"
#define REQUIRE(holds) if (!(holds)) fprintf(stderr, "line %d\n", __LINE__), _exit(1)
static __typeof__(tenter_test)* kernel;

/* The sum of their ids. A thread that has been joined may still be listed for a moment. */
static long threads_are(int wanted) {
  for (;; usleep(1000)) {
    long sum = 0, count = 0;
    DIR* tasks = opendir("/proc/self/task");
    for (struct dirent* task; (task = readdir(tasks)); count += task->d_name[0] != '.')
      sum += atol(task->d_name);
    closedir(tasks);
    if (count == wanted) return sum;
  }
}
static void call_on(int threads) {
  static int32_t y[9001];
  for (int i = 0; i < 9001; ++i) y[i] = -1;
  TenterCall call = TENTER_CALL_INIT;
  call.threads = threads;
  REQUIRE(kernel(&(TenterArray){y, TENTER_I32, 1, (int64_t[]){9001}}, 1, &call) == TENTER_OK);
  for (int i = 0; i < 9001; ++i) REQUIRE(y[i] == 3 * (9000 - i));
}
static void call_late(void) { call_on(2); }
static void* load(const char* path) {
  void* library = dlopen(path, RTLD_NOW);
  kernel = dlsym(library, "tenter_test");
  return library;
}
static void in_child(void work(void)) {
  int status = -1;
  if (fork() == 0) alarm(60), work(), exit(0);
  wait(&status);
  REQUIRE(status == 0);
}
static void call_on_new_threads(void) { call_on(3), threads_are(3); }
static void stay_alone(void) { threads_are(1); }

int main(int count, char** words) {
  alarm(60);
  for (int round = 0; round < 3; ++round) {
    void* library = load(words[1]);
    call_on(4);
    const long first = threads_are(4);
    for (int again = 0; again < 200; ++again) call_on(again % 4 + 1), usleep(again % 7 ? 0 : 500);
    REQUIRE(threads_are(4) == first);
    in_child(call_on_new_threads);
    dlclose(library);
    threads_are(1);
    in_child(stay_alone);
  }
  atexit(call_late);
  load(words[1]);
  call_on(4);
})c";

TEST_CASE("an exported kernel keeps its threads, until it is unloaded or the process forks") {
  const Tensor thrice = compute({9001}, [](Var i) { return cast(i32, 3 * i); }, "thrice");
  const Tensor y = compute({9001}, [&](Var i) { return thrice(9000 - i); }, "y");
  Schedule schedule(y);
  for (const Tensor& stage : {thrice, y}) schedule[stage].parallel(schedule[stage].axes()[0]);
  const TemporaryFolder folder;
  export_kernel(lower(schedule, {y}, "test"), folder / "test.so");
  write_file(folder / "main.c", kLifeOfThreads);
  run_program({"cc", folder / "main.c", "-o", folder / "main", "-ldl"});
  CHECK_NOTHROW(run_program({folder / "main", folder / "test.so"}));
}

}  // namespace
}  // namespace tenter::testing
