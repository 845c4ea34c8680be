// Tuning a graph kernel by kernel, its records, and asking and telling.
#include <future>
#include <nlohmann/json.hpp>
#include <set>

#include "tenter/tenter.h"
#include "testing/data.h"
#include "testing/files.h"

namespace tenter::testing {
namespace {

using Line = nlohmann::ordered_json;

// A narrowing layer, and then equal ones.
struct Layers {
  explicit Layers(int equal, const std::string& name = "layer")
      : x(placeholder({24, 80}, f32, name + ".x")), y(x) {
    for (int layer = 0; layer <= equal; ++layer) {
      const Array weights = random_between({48, layer == 0 ? 80 : 48}, f32, -0.3, 0.3);
      y = ops::relu(ops::linear(y, constant(weights, name + ".w"), {}, name));
    }
  }

  Tuned tuned(const TuneOptions& options) const {
    return auto_tune({y}, {x, y}, Target::host(), options);
  }
  void expect_right(const Schedule& schedule) const {
    const Array input = random_array({24, 80}), output = junk({24, 48});
    build(schedule, {x, y})(input, output);
    expect_close(output, evaluate({y}, {{x, input}})[0]);
  }

  Tensor x, y;
};

std::vector<Line> records_in(const std::filesystem::path& path, const char* with_field) {
  std::vector<Line> records;
  std::ifstream file(path);
  for (std::string text; std::getline(file, text);) {
    if (const Line line = Line::parse(text); line.contains(with_field)) records.push_back(line);
  }
  return records;
}

TEST_CASE("auto_tune: equal kernels are tuned once, and their records serve another model") {
  const TemporaryFolder folder;
  const Layers first(4), second(2, "other");
  const Tuned tuned = first.tuned({.trials = 3, .records = folder / "log"});
  CHECK(tuned.measured == 3);
  first.expect_right(tuned.schedule);
  CHECK(first.tuned({.trials = 0, .records = folder / "log"}).schedule.to_cpp() ==
        tuned.schedule.to_cpp());

  // Whichever was fastest, make winners of settings that are not the defaults.
  std::set<std::string> kernels;
  std::string forced, for_more_threads;
  for (Line record : records_in(folder / "log", "kernel")) {
    if (record.contains("final") || !kernels.insert(record.at("kernel")).second) continue;
    record["final"] = true;
    forced += record.dump() + '\n';
    record["threads"] = num_threads() + 1;
    for_more_threads += record.dump() + '\n';
  }
  CHECK(kernels.size() == 2);
  const auto served = [&](const std::string& records) {
    write_file(folder / "kernels", records);
    return auto_schedule_from(folder / "kernels", {second.y});
  };
  const std::string usual = auto_schedule({second.y}).to_cpp();
  CHECK(served(for_more_threads).to_cpp() == usual);
  const Schedule schedule = served(forced);
  CHECK(schedule.to_cpp() != usual);
  second.expect_right(schedule);
  CHECK(second.tuned({.trials = 0, .records = folder / "kernels"}).schedule.to_cpp() ==
        schedule.to_cpp());
  refuses<ArgumentError>([&] { auto_schedule_from(folder / "none", {second.y}); },
                         {"no records", "none"});

  first.tuned({.trials = 1, .records = folder / "log"});
  std::set<std::string> settings;
  for (const Line& record : records_in(folder / "log", "kernel")) {
    if (!record.contains("final"))
      CHECK(settings.insert(record.at("kernel").dump() + record.at("picks").dump()).second);
  }
}

struct Doubling {
  Tensor x = placeholder({96}, i32, "x");
  Tensor y = compute({96}, [&](Var i) { return x(i) * 2; }, "y");

  Schedule operator()(Trial& trial) const {
    Schedule s(y);
    s[y].vectorize(s[y].split(s[y].axes()[0], trial.choose("lanes", {1, 2, 4, 8, 16}))[1]);
    return s;
  }
  Tuned tuned(const TuneOptions& options) const {
    return tune(*this, {x, y}, Target::host(), options);
  }
  TuneSession session(const TuneOptions& options) const {
    return TuneSession::of_template(*this, {x, y}, Target::host(), options);
  }
};

TEST_CASE("records: they are kept apart by threads, features, machine and version") {
  const TemporaryFolder folder;
  const auto log = folder / "log";
  const Doubling doubling;
  const double seconds = doubling.tuned({.trials = 1, .records = log}).seconds;
  const Line own = records_in(log, "final").at(0);
  const auto faster_with = [&](const char* field, const Line& value) {
    Line record = own;
    record["seconds"] = 1e-15;
    record["schedule"]["steps"] = Line::array();
    record[field] = value;
    return record.dump() + '\n';
  };
  const auto replayed = [&](const std::string& records) {
    write_file(log, records);
    return doubling.tuned({.trials = 0, .records = log});
  };
  const std::string old = faster_with("tenter_record", 1), unlike = faster_with("machine", "big");
  const std::string apart = faster_with("threads", 999) + faster_with("features", "0");
  CHECK(replayed(old + own.dump() + '\n' + unlike + apart).seconds == seconds);
  CHECK(replayed(old).seconds == 1e-15);
  CHECK(replayed(unlike).seconds == 1e-15);
  refuses<ArgumentError>([&] { replayed(apart); }, {"number of threads, 999", "CPU features"});

  // An old winner is timed again, and its old time counts for nothing.
  write_file(log, old);
  CHECK(doubling.tuned({.trials = 1, .records = log}).seconds > 1e-12);
  CHECK(records_in(log, "final").size() == 3);

  refuses<ArgumentError>([&] { replayed(Line::array({own}).dump(2)); }, {"JSON array", "Lines"});
  refuses<ArgumentError>([&] { replayed(own.dump(2)); }, {"pretty-printed", "Lines"});
}

TEST_CASE("session: results come in any order, and a lost one costs only its candidate") {
  const Doubling doubling;
  std::vector<std::string> failures;
  const auto note = [&](const TuneProgress& now) { failures.push_back(now.failure); };
  TuneSession session = doubling.session({.trials = 4, .on_progress = note});
  refuses<ArgumentError>([&] { session.result(); }, {"not ended"});
  size_t most_out = 0;
  while (!session.is_done()) {
    std::vector<TuneRequest> out;
    while (const auto request = session.ask()) out.insert(out.begin(), *request);
    if (out.size() > 1 && most_out < 2) {
      const TuneRequest& last = out[0];
      const std::string result = measure_candidate(last.message);
      refuses<ArgumentError>([&] { session.tell(last.id, result.substr(0, 20)); }, {"no result"});
      Line elsewhere = Line::parse(result);
      elsewhere["machine"] = "a faster one";
      elsewhere["rounds"][0][0]["seconds"] = 1e-15;
      session.tell(last.id, elsewhere.dump());
      refuses<ArgumentError>([&] { session.tell(last.id, result); }, {"told of already"});
      session.lose(out[1].id, "unplugged");
      most_out = out.size();
      out.erase(out.begin(), out.begin() + 2);
    }
    // On threads that then end, as an executor's may.
    for (const TuneRequest& request : out)
      session.tell(request.id,
                   std::async(std::launch::async, measure_candidate<>, request.message).get());
  }
  const Tuned tuned = session.result();
  CHECK(most_out == 3);
  CHECK(tuned.measured == 4);
  CHECK(tuned.seconds > 1e-12);
  CHECK(failures == std::vector<std::string>{"", "lost: unplugged", "", "", ""});
  CHECK_THAT(tuned.notes.at(0), containing("a faster one cannot be compared"));
}

TEST_CASE("session: a result with no times is refused for a request that needs some") {
  const Doubling doubling;
  TuneSession session =
      TuneSession::automatic({doubling.y}, {doubling.x, doubling.y}, Target::host(), {.trials = 1});
  const TuneRequest probe = session.ask().value();
  const std::string no_times = measure_candidate(probe.message);
  session.tell(probe.id, no_times);
  const TuneRequest defaults = session.ask().value();
  refuses<ArgumentError>([&] { session.tell(defaults.id, no_times); }, {"not for that candidate"});
  session.tell(defaults.id, measure_candidate(defaults.message));
}

TEST_CASE("session: it needs no GPU, and gives up when nothing can measure") {
  const Doubling doubling;
  const Array given = random_array({96}, i32);
  TuneSession session =
      TuneSession::automatic({doubling.y}, {doubling.x, doubling.y}, Target::cuda("sm_90"),
                             {.inputs = {{doubling.x, given}}});
  const TuneRequest first = session.ask().value();
  CHECK(!session.ask());
  if (cuda::device_count() == 0)
    refuses<DeviceError>([&] { measure_candidate(first.message); }, {"no GPU", "sm_90"});

  session.lose(first.id, "no GPU");
  const auto lose_all = [&] {
    while (true) session.lose(session.ask().value().id, "no GPU");
  };
  refuses<DeviceError>(lose_all, {"20 measurements", "no GPU"});

  const std::string whole =
      doubling.session({.inputs = {{doubling.x, given}}}).ask().value().message;
  for (const size_t length :
       {size_t{0}, size_t{19}, size_t{40}, whole.size() / 2, whole.size() - 1})
    refuses<ArgumentError>([&] { measure_candidate(whole.substr(0, length)); }, {"message"});
}

}  // namespace
}  // namespace tenter::testing
