// tenter_fuzz: checks many random schedules. docs/testing.md describes it.
#include <fmt/core.h>
#include <sys/time.h>
#include <unistd.h>

#include <charconv>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <span>

#include "fuzz/fuzzer.h"
#include "tenter/error.h"

namespace {

using namespace tenter;
using namespace tenter::fuzz;

constexpr const char* kUsage =
    "usage: tenter_fuzz [--gpu] [--hopper] [--auto] [--scans] [--prefixes] [--state] [--quick]\n"
    "                   [--narrow] [--ir] [--seed S] [--seconds T] [--shrink T] [--show] N\n"
    "  N            how many seeds: S, S + 1 and so on\n"
    "  --gpu        GPU schedules, on the emulator; with ON_GPU=1, on the device\n"
    "  --hopper     the same, with tensorize_warpgroup, pipeline_bulk and persist\n"
    "  --auto       auto_schedule in place of random schedules\n"
    "  --scans      programs with scans\n"
    "  --prefixes   programs that are mostly prefixes, triangles and bands\n"
    "  --state      programs with updates, outputs in place, strided inputs and constants\n"
    "  --narrow     products of narrow types, on the matrix instructions of many CPUs\n"
    "  --quick      check the kernel alone: not each pass, and not with NVRTC\n"
    "  --ir         check the loop IR, and compile no kernel\n"
    "  --seconds T  stop after T seconds\n"
    "  --shrink T   seconds to spend on shrinking each failure; 20 unless given\n"
    "  --show       print every case, its loop IR and its verdict";

struct Options {
  Mode mode;
  int64_t count = -1, seed = 0, seconds = -1, shrink = 20;
  bool show = false;
};

int64_t parse_number(std::string_view text) {
  int64_t value = -1;
  const char* end = std::from_chars(text.begin(), text.end(), value).ptr;
  if (value < 0 || end != text.end()) {
    throw ArgumentError(fmt::format("expected a number, not \"{}\"\n{}", text, kUsage));
  }
  return value;
}

Options parse(std::span<char*> words) {
  Options options;
  for (size_t at = 1; at < words.size(); ++at) {
    const std::string_view word = words[at];
    const auto number = [&] { return parse_number(++at < words.size() ? words[at] : ""); };
    if (word == "--gpu") {
      options.mode.gpu = true;
    } else if (word == "--hopper") {
      options.mode.gpu = options.mode.hopper = true;
    } else if (word == "--auto") {
      options.mode.automatic = true;
    } else if (word == "--scans") {
      options.mode.scans = true;
    } else if (word == "--quick") {
      options.mode.quick = true;
    } else if (word == "--prefixes") {
      options.mode.prefixes = true;
    } else if (word == "--state") {
      options.mode.state = true;
    } else if (word == "--narrow") {
      options.mode.narrow = true;
    } else if (word == "--ir") {
      options.mode.with_kernel = false;
    } else if (word == "--show") {
      options.show = true;
    } else if (word == "--seed") {
      options.seed = number();
    } else if (word == "--seconds") {
      options.seconds = number();
    } else if (word == "--shrink") {
      options.shrink = number();
    } else {
      options.count = parse_number(word);
    }
  }
  if (options.count < 0) throw ArgumentError(kUsage);
  return options;
}

std::string last_words;  // made beforehand, since a signal handler cannot format

void report_crash(int signal) {
  [[maybe_unused]] const auto written = write(STDOUT_FILENO, last_words.data(), last_words.size());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void show(const Case& one) {
  fmt::print("{}", one.to_cpp());
  try {
    const Program program = one.program();
    fmt::print("/*\n{}*/\n", to_string(lower(one.schedule(program), program.arguments())));
  } catch (const Error& error) {
    fmt::print("// no loop IR: {}\n", error.what());
  }
}

Verdict fuzz_one(const Case& one, int64_t seed, const Options& options) {
  const itimerval patience{.it_value = {.tv_sec = 60 + options.shrink}};  // in CPU time
  setitimer(ITIMER_PROF, &patience, nullptr);
  if (options.show) show(one);
  const Verdict verdict = one.run();
  if (verdict.kind != Verdict::Kind::Wrong) {
    if (options.show)
      fmt::print("seed {}: {}\n", seed,
                 verdict.reason.empty() ? "right" : "refused: " + verdict.reason);
    return verdict;
  }
  fmt::print("seed {} is WRONG: {}\n", seed, verdict.reason);
  if (options.shrink == 0) return verdict;
  const Case small = one.shrunk(static_cast<double>(options.shrink));
  fmt::print("shrunk, it is wrong in {}\n", small.run().reason);
  show(small);
  return verdict;
}

int fuzz_all(const Options& options) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::seconds(options.seconds);
  Tally tally;
  for (int64_t seed = options.seed; seed - options.seed < options.count; ++seed) {
    if (options.seconds >= 0 && Clock::now() > deadline) break;
    last_words = fmt::format("seed {} crashed or hung; --show prints it\n", seed);
    for (const Case& one : cases_of(seed, options.mode)) tally.add(fuzz_one(one, seed, options));
  }
  fmt::print("{}\n", tally.summary());
  return tally.wrong == 0 ? 0 : 1;
}

}  // namespace

int main(int count, char** words) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGPROF})
    std::signal(signal, report_crash);
  try {
    return fuzz_all(parse({words, static_cast<size_t>(count)}));
  } catch (const Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 2;
  }
}
