// Searching, surviving bad candidates, and records.
#include "tenter/tune.h"

#include <fmt/ranges.h>

#include <csignal>
#include <regex>
#include <set>
#include <thread>

#include "tenter/tenter.h"
#include "testing/data.h"
#include "testing/files.h"

namespace tenter::testing {
namespace {

using namespace std::chrono_literals;

struct TunedMatmul {
  Expr rows = 24;
  std::string name = "C", knob = "columns";
  Tensor a = placeholder({rows, 24}, f32, name + "a"), b = placeholder({24, 24}, f32, name + "b");
  Axis k = reduce_axis(24, name + "k");
  Tensor c = compute({rows, 24}, [&](Var i, Var j) { return sum(a(i, k) * b(k, j), k); }, name);

  Schedule operator()(Trial& trial) const {
    Schedule s(c);
    auto [jo, ji] = s[c].split(s[c].axes()[1], trial.choose(knob, {1, 2, 3, 4, 8}));
    s[c].reorder({jo, k, ji}).vectorize(ji);
    return s;
  }
  Tuned tuned(const TuneOptions& options, const Target& target = Target::host()) const {
    return tune(*this, {a, b, c}, target, options);
  }
  void expect_right(const Schedule& schedule) const {
    const Array x = random_array({24, 24}), y = random_array({24, 24}), z = junk({24, 24});
    build(schedule, {a, b, c})(x, y, z);
    expect_close(z, evaluate({c}, {{a, x}, {b, y}})[0]);
  }
};

std::vector<std::string> lines_of(const std::filesystem::path& path) {
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

std::string replaced(const std::string& text, const std::string& pattern, const std::string& with) {
  return std::regex_replace(text, std::regex(pattern), with);
}

void expect_mentions(const std::vector<std::string>& texts, const std::vector<std::string>& words) {
  const std::string all = fmt::format("{}", fmt::join(texts, "\n"));
  for (const std::string& word : words) {
    INFO(word << " in: " << all);
    CHECK(all.find(word) != std::string::npos);
  }
}

// `measure_candidate` keeps its worker, so an earlier test may have left one.
std::vector<int> children() {
  std::ifstream list("/proc/thread-self/children");
  return {std::istream_iterator<int>(list), {}};
}

TEST_CASE("tune: a search keeps the order of a recurrence's terms") {
  const Reducer recurrence({1, 0},
                           [](auto& x, auto& y) { return Tuple{x[0] * y[0], x[1] * y[0] + y[1]}; });
  const Tensor x = placeholder({37, 70, 2}, f32, "x");
  const Axis k = reduce_axis(70, "k");
  const Tensor y = compute({37}, [&](Var i) { return recurrence({x(i, k, 0), x(i, k, 1)}, k)[1]; });
  const Array input = random_array({37, 70, 2}), output = junk({37});
  build(auto_tune({y}, {x, y}, Target::host(), {.trials = 3}).schedule, {x, y})(input, output);
  expect_close(output, evaluate({y}, {{x, input}})[0], 1e-4);
}

TEST_CASE("tune: one candidate throws, one crashes, one never returns and one is wrong") {
  const Tensor a = placeholder({64, 64}, f32, "A"), b = placeholder({64, 64}, f32, "B");
  const Tensor w = placeholder({1 << 20}, f32, "W");
  const Axis k = reduce_axis(64, "k"), r = reduce_axis(1 << 20, "r");
  const Tensor scale = compute({}, [&] { return max(w(r), r); }, "scale");
  // No term reaches the cap, nor does a trial of the Reducer, but the partial sums of an rfactor
  // do.
  const Reducer capped({0.0}, [](auto& x, auto& y) { return Tuple{x[0] + minimum(y[0], 100)}; });
  const auto element = [&](Var i, Var j) {
    return capped({a(i, k) * b(k, j) * scale() + cast(f32, k)}, k)[0];
  };
  const Tensor c = compute({64, 64}, element, "C");

  const std::vector<int> before = children();
  int calls = 0;
  const auto make = [&](Trial&) {
    const int candidate = calls++ % 12;
    Schedule s(c);
    auto [ko, ki] = s[c].split(k, candidate + 1);
    if (candidate == 1) throw std::runtime_error("the template gave up");
    if (calls == 3) kill(children().back(), SIGKILL);
    if (candidate == 3) s[scale].compute_at(s[c], ki);
    if (candidate == 7) {
      const Tensor parts = s.rfactor(c, ki, 2);
      s[parts].vectorize(s[parts].axes()[2]);
    }
    return s;
  };
  std::vector<std::string> failures;
  const auto note = [&](const TuneProgress& now) { failures.push_back(now.failure); };
  const TemporaryFolder folder;
  const Tuned tuned = tune(make, {a, b, w, c}, Target::host(),
                           {.trials = 11, .records = folder / "log", .on_progress = note});

  REQUIRE(failures.size() == 12);
  CHECK(std::ranges::count(failures, "") == 8);
  CHECK(failures[1] == "refused: the template gave up");
  CHECK(failures[2].starts_with("crashed: Killed"));
  CHECK(failures[3].starts_with("stopped: it took over"));
  CHECK(failures[7].starts_with("wrong: element 0 of C is"));
  expect_mentions(lines_of(folder / "log"), failures);
  CHECK(tuned.measured == 11);
  CHECK(children() == before);

  const Array x = random_array({64, 64}), y = random_array({64, 64}), got = junk({64, 64});
  const Array weights = random_array({1 << 20}), want = junk({64, 64});
  build(tuned.schedule, {a, b, w, c})(x, y, weights, got);
  build(Schedule(c), {a, b, w, c})(x, y, weights, want);
  expect_close(got, want);
}

TEST_CASE("tune: candidates run on as many threads as the caller has set") {
  const Tensor a = placeholder({1 << 16}, f32, "A");
  const Tensor b = compute({1 << 16}, [&](Var i) { return exp(a(i)); }, "B");
  const auto make = [&](Trial&) {
    Schedule s(b);
    s[b].parallel(s[b].axes()[0]);
    return s;
  };
  ptrdiff_t running = 0;
  const auto count = [&](const TuneProgress&) {
    const int worker = children().back();
    running = std::distance(
        std::filesystem::directory_iterator(fmt::format("/proc/{}/task", worker)), {});
  };
  const int before = num_threads(), wanted = GENERATE(1, 3);
  set_num_threads(wanted);
  tune(make, {a, b}, Target::host(), {.trials = 1, .on_progress = count});
  set_num_threads(before);
  CHECK((running > 1) == (wanted > 1));
}

TEST_CASE("tune: a sum that is more accurate than the plain one is not called wrong") {
  const Tensor a = placeholder({1 << 18}, f32, "A");
  const Axis k = reduce_axis(1 << 18, "k");
  const Tensor total = compute({}, [&] { return sum(a(k), k); }, "total");
  const auto make = [&](Trial&) {
    Schedule s(total);
    s.rfactor(total, s[total].split(k, 512)[0]);
    return s;
  };
  const Array tenths = Array::from(std::vector<float>(1 << 18, 0.1F), {1 << 18});
  CHECK(tune(make, {a, total}, Target::host(), {.inputs = {{a, tenths}}}).measured == 1);
}

TEST_CASE("tune: records resume, and replay under other names with nothing measured") {
  const TemporaryFolder folder;
  const auto log = folder / "log.jsonl";
  const TunedMatmul first, renamed{.name = "other \"name\"\xff"};
  CHECK(first.tuned({.trials = 2, .records = log}).measured == 2);
  const Tuned tuned = renamed.tuned({.trials = 100, .records = log});
  CHECK(tuned.measured == 3);
  CHECK(tuned.notes.empty());

  const std::string before = read_file(log);
  const Tuned replayed = first.tuned({.trials = 0, .records = log});
  CHECK(replayed.measured == 0);
  CHECK(replayed.seconds == tuned.seconds);
  CHECK(replayed.knobs == tuned.knobs);
  CHECK(read_file(log) == before);
  first.expect_right(replayed.schedule);
}

// Version 1 of the format. If this stops loading, so do users' records.
std::string stored_record(int factor, const std::string& outcome) {
  return fmt::format(
      R"({{"tenter_record":1,"definition":"98a347f84242b7b1","shapes":[[24,24],[24,24],[24,24]],)"
      R"("target":"sm_90",{0},"knobs":{{"columns":{1}}},"schedule":{{"outputs":[2],"steps":[)"
      R"(["split",2,[1],[{1}],[]],["reorder",2,[3,2,4],[],[]],["vectorize",2,[4],[],[]]]}}}})",
      outcome, factor);
}

Tuned best_of(const std::string& records) {
  const TemporaryFolder folder;
  write_file(folder / "log", records);
  return TunedMatmul().tuned({.trials = 0, .records = folder / "log"}, Target::cuda_emulator());
}

TEST_CASE("tune: bad records never spoil the good ones, and are reported") {
  const std::string good = stored_record(4, R"("seconds":0.5)");
  const std::string fast = stored_record(8, R"("seconds":0.1)");
  const std::string cut = fast.substr(0, 100);
  CHECK(best_of("\xEF\xBB\xBF" + good + "\r\n\r\n \n").notes.empty());

  const std::pair<std::string, std::string> files[] = {
      {good + "\n" + cut, "skipped 1 (the first on line 2): damaged or cut off"},
      {cut + good, "line 1): damaged"},
      {"{}\n[1]\nwords\n" + good, "skipped 3 (the first on line 1): damaged"},
      {replaced(fast, "0\\.1", "-1") + good, "damaged"},
      {good + replaced(fast, "sm_90", "sm_80"), "for another target, sm_80"},
      {good + replaced(fast, "record\":1", "record\":3"), "another version"},
      {good + replaced(fast, "definition\":\"", "definition\":\"0"), "another definition"},
      {replaced(good, "columns", "width"), "do not fit this template"},
      {replaced(good, "\"columns\":4", ""), "do not fit this template"},
      {good + replaced(fast, "reorder", "shuffle"), "next best: \"shuffle\" is not a primitive"},
      {good + replaced(fast, "\\[8\\]", "[\"8\"]"), "next best: its steps are damaged"},
      {good + replaced(fast, "split\",2", "split\",99"), "next best"},
      {good + replaced(fast, "outputs\":\\[2", "outputs\":[9"),
       "next best: there is no argument 9"}};
  for (const auto& [text, note] : files) {
    const Tuned tuned = best_of(text);
    CHECK(tuned.seconds == 0.5);
    expect_mentions(tuned.notes, {note});
  }
  refuses<ArgumentError>([&] { best_of(cut); }, {"no usable record", "sm_90", "cut off"});
}

TEST_CASE("tune: later times supersede earlier ones, and a final closes a search") {
  const std::string lucky =
      stored_record(2, R"("seconds":0.1)") + stored_record(3, R"("seconds":0.2)");
  const std::string final = stored_record(2, R"("seconds":0.4,"final":true)") +
                            stored_record(4, R"("seconds":0.3,"final":true)");
  CHECK(best_of(lucky).seconds == 0.1);
  CHECK(best_of(lucky + stored_record(2, R"("failure":"wrong")")).seconds == 0.2);
  CHECK(best_of(lucky + final).seconds == 0.3);
  CHECK(best_of(lucky + final + stored_record(8, R"("seconds":0.25)")).seconds == 0.25);
}

TEST_CASE("tune: an interrupted search keeps its work, and two may share a file") {
  const TemporaryFolder folder;
  const auto log = folder / "log";
  const TunedMatmul matmul;
  const auto interrupt = [](const TuneProgress& now) {
    if (now.measured == 2) throw std::logic_error("interrupted");
  };
  CHECK_THROWS_AS(matmul.tuned({.records = log, .on_progress = interrupt}), std::logic_error);
  CHECK(lines_of(log).size() == 2);
  write_file(log, read_file(log) + "{\"tenter_rec");
  {
    const std::jthread other([&] { TunedMatmul().tuned({.records = log, .seed = 1}); });
    CHECK(matmul.tuned({.records = log}).measured <= 3);
  }
  const Tuned tuned = matmul.tuned({.trials = 0, .records = log});
  REQUIRE(tuned.notes.size() == 1);
  expect_mentions(tuned.notes, {"skipped 1 (the first on line 3)"});
}

TEST_CASE("tune: a time limit ends the search, after the defaults at least") {
  const TunedMatmul matmul;
  const Tuned tuned = matmul.tuned({.time_limit = 0s});
  CHECK(tuned.measured == 1);
  CHECK(tuned.knobs == Knobs{{"columns", 1}});
}

TEST_CASE("tune: the longest durations mean no limit") {
  const Tuned tuned = TunedMatmul().tuned({.trials = 2,
                                           .time_limit = std::chrono::seconds::max(),
                                           .timeout = std::chrono::milliseconds::max()});
  CHECK(tuned.measured == 2);
}

TEST_CASE("tune: a result unpacks into its schedule, time and count") {
  const TunedMatmul matmul;
  auto [schedule, seconds, measured] = matmul.tuned({.trials = 1});
  matmul.expect_right(schedule);
  CHECK(seconds > 0);
  CHECK(measured == 1);
}

TEST_CASE("tune: symbolic sizes come from the options, and key the records") {
  const TemporaryFolder folder;
  const Var m = size("m");
  const TunedMatmul matmul{.rows = m};
  matmul.expect_right(
      matmul.tuned({.trials = 1, .records = folder / "log", .sizes = {{m, 7}}}).schedule);
  const auto replay = [&](const Array& a) {
    return matmul.tuned({.trials = 0, .records = folder / "log", .inputs = {{matmul.a, a}}});
  };
  CHECK(replay(random_array({7, 24})).notes.empty());
  refuses<ArgumentError>([&] { replay(random_array({8, 24})); }, {"for other sizes"});
  refuses<ArgumentError>([&] { replay(random_array({7, 2})); }, {"Ca", "f32[7, 2]", "f32[7, 24]"});
  refuses<ArgumentError>([&] { matmul.tuned({}); }, {"size m", "sizes"});
}

TEST_CASE("tune: what cannot be tuned is refused") {
  const TunedMatmul matmul;
  const TemporaryFolder folder;
  refuses<DeviceError>([&] { matmul.tuned({}, Target::cuda_emulator()); }, {"emulator", "GPU"});
  if (cuda::device_count() == 0) {
    refuses<DeviceError>([&] { matmul.tuned({}, Target::cuda("sm_90")); }, {"no GPU", "sm_90"});
  }
  refuses<ArgumentError>([&] { matmul.tuned({.trials = -1}); }, {"trials is -1"});
  refuses<ArgumentError>([&] { matmul.tuned({.records = folder / "no/log"}); }, {"cannot write"});
  refuses<ArgumentError>([&] { matmul.tuned({.records = folder.path()}); }, {"directory"});
  refuses<ArgumentError>([&] { matmul.tuned({.inputs = {{matmul.c, junk({24, 24})}}}); },
                         {"C", "not a placeholder"});
  const auto racy = [&](Trial&) {
    Schedule s(matmul.c);
    s[matmul.c].parallel(matmul.k);
    return s;
  };
  refuses<ScheduleError>([&] { tune(racy, {matmul.a, matmul.b, matmul.c}, Target::host()); },
                         {"no candidate worked", "rfactor"});

  const Tensor index = placeholder({9}, i32, "index"), table = placeholder({9}, f32, "table");
  const Tensor picked = compute({9}, [&](Var i) { return table(index(i) - 1); }, "picked");
  refuses<ArgumentError>([&] { auto_tune({picked}, {index, table, picked}, Target::host()); },
                         {"table", "valid data", "inputs"});
}

TEST_CASE("tune: auto_tune starts from auto_schedule, and gives a right schedule") {
  const TunedMatmul m;
  const auto tuned = [&](int trials) {
    return auto_tune({m.c}, {m.a, m.b, m.c}, Target::host(), {.trials = trials}).schedule;
  };
  CHECK(tuned(1).to_cpp() == auto_schedule({m.c}).to_cpp());
  m.expect_right(tuned(5));
}

TEST_CASE("tune: the timer runs the kernel") {
  const TunedMatmul m;
  const Array x = random_array({24, 24}), z = junk({24, 24});
  CHECK(time_kernel(build(Schedule(m.c), {m.a, m.b, m.c}), {x, x, z}, 0s) > 0);
  expect_close(z, evaluate({m.c}, {{m.a, x}, {m.b, x}})[0]);
}

}  // namespace
}  // namespace tenter::testing
