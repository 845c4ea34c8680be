// Finding a fast schedule by measuring.
#include "bindings.h"

namespace tenter::python {
namespace {

using Template = nb::typed<nb::callable, Schedule(Trial)>;

// The tuner takes a std::exception from a template for a refused candidate. This is none.
struct RaisedInTemplate {
  nb::python_error error;
};

template <size_t N = 1>
std::vector<int64_t> factors_of(Trial& trial, const std::string& knob, const Axis& axis,
                                size_t count, int64_t largest) {
  constexpr size_t kMostFactors = 8;
  if constexpr (N > kMostFactors) {
    throw ArgumentError(fmt::format("factors: give a count from 1 to {}.", kMostFactors));
  } else {
    if (count != N) return factors_of<N + 1>(trial, knob, axis, count, largest);
    const std::array<int64_t, N> chosen = trial.factors<N>(knob, axis, largest);
    return {chosen.begin(), chosen.end()};
  }
}

// The template gets a copy of the trial, since it could keep it for longer than the tuner does.
Schedule call_template(nb::handle make, Trial& trial) {
  const WithGil held;
  const nb::object own = nb::cast(Trial(trial));
  try {
    const nb::object schedule = make(own);
    trial = nb::cast<Trial>(own);
    if (nb::isinstance<Schedule>(schedule)) return nb::cast<Schedule>(schedule);
    PyErr_SetString(PyExc_TypeError, "a template must return a Schedule");
    throw nb::python_error();
  } catch (const nb::python_error& error) {
    trial = nb::cast<Trial>(own);
    if (!error.matches(nb::module_::import_("tenter._core").attr("Error"))) {
      throw RaisedInTemplate{error};
    }
    throw ScheduleError(nb::str(error.value()).c_str());
  }
}

std::function<Schedule(Trial&)> subject_of(const Template& make) {
  return [&make](Trial& trial) { return call_template(make, trial); };
}
Tensors subject_of(const OneOrMore<Tensor>& outputs) { return outputs.list; }

template <class Duration>
Duration duration_of(double seconds, const char* name) {
  constexpr double kOverThirtyYears = 1e9;
  if (!(seconds >= 0)) throw ArgumentError(fmt::format("{} must be 0 seconds or more.", name));
  return std::chrono::ceil<Duration>(
      std::chrono::duration<double>(std::min(seconds, kOverThirtyYears)));
}

void check_signals() {
  const WithGil held;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

// `run` searches on this machine, and `start` makes the same search for an executor.
template <class First, class Run, class Start>
void bind_search(nb::module_& module, const char* name, nb::arg first, Run* run, Start* start,
                 const char* doc) {
  constexpr int kUsualParallel = 4;
  const TuneOptions usual;
  module.def(
      name,
      [=](const First& what, const Tensors& arguments, const Target& target, int trials,
          std::optional<double> time_limit, const std::optional<std::filesystem::path>& records,
          uint64_t seed, const Inputs& inputs, const Sizes& sizes, double timeout, Search search,
          const std::function<void(TuneProgress)>& on_progress, const nb::any& executor,
          int parallel) {
        TuneOptions options{.trials = trials,
                            .records = records.value_or(""),
                            .seed = seed,
                            .inputs = inputs_from(inputs),
                            .sizes = sizes_from(sizes),
                            .timeout = duration_of<std::chrono::milliseconds>(timeout, "timeout"),
                            .search = search,
                            .on_progress = on_progress,
                            .check_interrupt = check_signals};
        if (time_limit) {
          options.time_limit = duration_of<std::chrono::seconds>(*time_limit, "time_limit");
        }
        if (executor.is_none()) {
          const WithoutGil released;
          return run(subject_of(what), arguments, target, options);
        }
        if (parallel < 1) throw ArgumentError("parallel must be 1 or more.");
        const nb::object search_on = nb::module_::import_("tenter._executor").attr("search_on");
        return nb::cast<Tuned>(
            search_on(executor, start(subject_of(what), arguments, target, options), parallel));
      },
      first, "arguments"_a, host_by_default(), nb::kw_only(), "trials"_a = usual.trials,
      "time_limit"_a = nb::none(), "records"_a = nb::none(), "seed"_a = usual.seed,
      "inputs"_a = nb::dict(), "sizes"_a = nb::dict(),
      "timeout"_a = std::chrono::duration<double>(usual.timeout).count(), "search"_a = usual.search,
      "on_progress"_a.none() = nb::none(), "executor"_a = nb::none(), "parallel"_a = kUsualParallel,
      doc);
}

// What tenter._executor works with.
void bind_session(nb::module_& module) {
  const auto text_of = [](const nb::bytes& bytes) {
    return std::string(bytes.c_str(), bytes.size());
  };
  const auto bytes_of = [](const std::string& text) { return nb::bytes(text.data(), text.size()); };
  using Request = std::tuple<int64_t, nb::bytes, double>;
  nb::class_<TuneSession>(module, "_TuneSession")
      .def("ask",
           [=](TuneSession& session) -> std::optional<Request> {
             const auto request = without_gil([&] { return session.ask(); });
             if (!request) return std::nullopt;
             return Request(request->id, bytes_of(request->message), request->patience);
           })
      .def("tell", [=](TuneSession& session, int64_t id,
                       const nb::bytes& result) { session.tell(id, text_of(result)); })
      .def("lose", &TuneSession::lose)
      .def("result", &TuneSession::result);
  module.def("_measure_candidate", [=](const nb::bytes& message) {
    const std::string text = text_of(message);
    return bytes_of(without_gil([&] { return measure_candidate(text); }));
  });
}

}  // namespace

void bind_tuning(nb::module_& module) {
  nb::class_<Trial>(module, "Trial", "One setting of a template's knobs.")
      .def(nb::init<Knobs>(), "wanted"_a = nb::dict(),
           "Gives each knob the option nearest to its `wanted` value, or else its first option.")
      .def("choose", &Trial::choose, "knob"_a, "options"_a,
           "One of `options`, of which the first is the default.")
      .def("factors", factors_of<>, "knob"_a, "axis"_a, "count"_a, "largest"_a = 1024,
           "`count` factors for `Stage.split`, each at most `largest` and 1 by default.")
      .def_prop_ro("knobs", &Trial::knobs, "The answers so far.")
      .def_prop_ro("options", &Trial::options, "The options of each knob that was asked for.");
  nb::enum_<Search>(module, "Search", "How candidates are picked.")
      .value("Guided", Search::Guided)
      .value("Random", Search::Random);
  nb::class_<TuneProgress>(module, "TuneProgress", "Where a search stands, after a candidate.")
      .def_ro("measured", &TuneProgress::measured, "Candidates that were run.")
      .def_ro("failed", &TuneProgress::failed, "Candidates refused, crashed, stopped or wrong.")
      .def_ro("best_seconds", &TuneProgress::best_seconds, "None until a candidate has worked.")
      .def_ro("seconds_left", &TuneProgress::seconds_left, "An estimate.")
      .def_ro("failure", &TuneProgress::failure, "Why this candidate failed, if it did.");
  nb::class_<Tuned>(module, "Tuned", "The result of a search.")
      .def_ro("schedule", &Tuned::schedule, "The fastest schedule.")
      .def_ro("seconds", &Tuned::seconds, "Its time for one call.")
      .def_ro("measured", &Tuned::measured, "Candidates that this search ran.")
      .def_ro("knobs", &Tuned::knobs, "The setting that gave `schedule`.")
      .def_ro("notes", &Tuned::notes, "What in `records` was skipped, and why.");

  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (RaisedInTemplate& raised) {
      raised.error.restore();
    }
  });
  bind_session(module);
  bind_search<Template>(
      module, "tune", "make"_a, tune, TuneSession::of_template,
      "The fastest right schedule that `make` gives for a Trial. Times are in seconds. "
      "Ctrl-C stops the search, and `records` keeps what was measured. With a "
      "`concurrent.futures.Executor`, up to `parallel` candidates are out on it at once.");
  bind_search<OneOrMore<Tensor>>(
      module, "auto_tune", "outputs"_a, auto_tune, TuneSession::automatic,
      "`tune` over the choices that `auto_schedule` makes, kernel by kernel.");
  module.def(
      "time_kernel",
      [](const Kernel& kernel, const std::vector<nb::object>& arguments, double budget) {
        const std::vector<Array> arrays = arrays_from(arguments);
        const WithoutGil released;
        return time_kernel(kernel, arrays,
                           duration_of<std::chrono::microseconds>(budget, "budget"));
      },
      "kernel"_a, "arrays"_a, "budget"_a = 0.1,
      "The seconds of one warm call: the least over batches of calls that fill `budget` seconds.");
}

}  // namespace tenter::python
