// Checks a candidate's output. A schedule may reorder a sum, so floats may differ by a few units
// in the last place, plus a multiple of the error that the reference itself has against f64.
#include "tune/reference.h"

#include <cmath>
#include <cstring>
#include <random>

#include "analysis/reads.h"
#include "autoschedule/scans.h"
#include "ir/serial.h"
#include "runtime/array_node.h"
#include "schedule/state.h"
#include "support/errors.h"
#include "target/machine.h"
#include "tenter/auto_schedule.h"

namespace tenter::tuning {
namespace {

constexpr int kUnitsInLastPlace = 16, kTimesOwnError = 8;

// Calls `use` with a pointer to the elements, of their own type.
template <class F>
void with_elements(const Array& array, const F& use) {
  const auto one_of = [&]<class... T>(T...) {
    ((array.dtype() == dtype_of<T>() ? use(static_cast<T*>(array.data())) : void()), ...);
  };
  one_of(bool{}, int8_t{}, int16_t{}, int32_t{}, int64_t{}, uint8_t{}, uint16_t{}, uint32_t{},
         uint64_t{}, Half{}, BFloat16{}, float{}, double{});
}

// Floats are quarters, whose sums and products are exact in any order until they grow large.
// Integers are 0 or 1, which can index nearly anything.
Array random_input(const std::vector<int64_t>& shape, DType dtype, std::mt19937& engine) {
  constexpr double kQuarters[] = {-1, -0.75, -0.5, -0.25, 0.25, 0.5, 0.75, 1};
  Array array(shape, dtype);
  with_elements(array, [&]<class T>(T* elements) {
    std::generate_n(elements, array.size(), [&] {
      const size_t draw = engine() % std::size(kQuarters);
      return static_cast<T>(dtype.is_float() ? kQuarters[draw] : static_cast<double>(draw % 2));
    });
  });
  return array;
}

// A long double holds every type exactly.
std::function<long double(int64_t)> element_reader(const Array& array) {
  std::function<long double(int64_t)> reader;
  with_elements(array, [&](const auto* elements) {
    reader = [elements](int64_t at) { return static_cast<long double>(elements[at]); };
  });
  return reader;
}

// The largest finite difference, and the first element that differs by more than `allowed`.
std::pair<long double, std::optional<int64_t>> compare(const Array& a, const Array& b,
                                                       long double allowed) {
  const auto left = element_reader(a), right = element_reader(b);
  long double largest = 0;
  std::optional<int64_t> first;
  for (int64_t at = 0, count = a.size(); at < count; ++at) {
    const long double x = left(at), y = right(at), difference = std::abs(x - y);
    if (x == y || (std::isnan(x) && std::isnan(y))) continue;
    if (std::isfinite(difference)) largest = std::max(largest, difference);
    if (!first && !(difference <= allowed)) first = at;
  }
  return {largest, first};
}

long double rounding_allowance(const Array& want) {
  const DType dtype = want.dtype();
  if (!dtype.is_float()) return 0;
  const int fraction_bits = dtype == f64 ? 52 : dtype == f32 ? 23 : dtype == f16 ? 10 : 7;
  const long double magnitude = compare(want, Array(want.shape(), u8), 0).first;
  return std::ldexp(magnitude * kUnitsInLastPlace, -fraction_bits);
}

// A product that walks down columns is tens of times slower. No element's order of terms changes.
void put_columns_innermost(Schedule& schedule, const Tensor& tensor) {
  const ir::Definition& definition = schedule->stage_of(tensor)->definition;
  if (!definition.is<ir::Reduce>() || definition.axes.size() < 2 ||
      !analysis::has_plain_bounds(definition))
    return;
  std::vector<Axis> order = schedule[tensor].reduce_axes();
  order.push_back(schedule[tensor].axes().back());
  schedule[tensor].reorder(order);
}

// On a CPU, plain loops with the outermost in parallel. A GPU needs every stage bound to threads.
Schedule reference_schedule(const std::vector<Tensor>& outputs, const Target& target) {
  if (target->is_gpu()) return auto_schedule(outputs, target);
  Schedule schedule(outputs);
  // As written, a running sum takes quadratic time.
  for (const Tensor& tensor : schedule.tensors()) {
    if (!is_input(tensor) && ir::result_index(tensor) == 0 && !tensor->overwrites)
      autoschedule::carry_whole(schedule, tensor);
  }
  for (const Tensor& tensor : schedule.tensors()) {
    if (is_input(tensor) || ir::result_index(tensor) != 0 || tensor->overwrites) continue;
    put_columns_innermost(schedule, tensor);
    if (!tensor->steps.empty()) continue;  // waking threads at each step of a scan is slow
    for (const Axis& loop : schedule[tensor].loops()) {
      if (loop.extent().as_int() == 1) continue;
      try {
        schedule[tensor].parallel(loop);
      } catch (const ScheduleError&) {  // a reduce axis or a scan's steps, which stay serial
      }
      break;
    }
  }
  return schedule;
}

}  // namespace

Reference::Reference(const Problem& problem, const TuneOptions& options) : problem_(problem) {
  std::mt19937 engine(options.seed);
  for (size_t at = 0; at < problem.arguments.size(); ++at) {
    const Tensor& argument = problem.arguments[at];
    const auto given =
        std::ranges::find(options.inputs, argument, &std::pair<Tensor, Array>::first);
    if (given != options.inputs.end()) {
      arrays_.push_back(given->second.to(Device::Cpu).dense());
    } else {
      const std::vector<int64_t> none = {0};
      arrays_.push_back(
          random_input(is_input(argument) ? problem.shapes[at] : none, argument.dtype(), engine));
    }
  }
  try {
    arrays_ = compute(problem.arguments);
  } catch (const ArgumentError& error) {
    refuse<ArgumentError>("{}. Give the tuner valid data in the options inputs and sizes",
                          error.what());
  }
}

std::vector<Array> Reference::compute(std::vector<Tensor> arguments) const {
  // An output in place gets an array of its own, so that the inputs stay as they are.
  for (Tensor& argument : arguments) {
    if (!argument->overwrites) continue;
    argument = tenter::compute(argument.shape(), [&](const Tuple& at) { return argument(at); });
  }
  const Device device = problem_.target.device();
  std::vector<Tensor> outputs;
  std::vector<Array> arrays;
  for (size_t at = 0; at < arguments.size(); ++at) {
    if (is_input(arguments[at])) {
      arrays.push_back(arrays_[at].to(device));
    } else {
      outputs.push_back(arguments[at]);
      arrays.emplace_back(problem_.shapes[at], arguments[at].dtype(), device);
    }
  }
  build(reference_schedule(outputs, problem_.target), arguments, problem_.target).call(arrays);
  for (size_t at = 0; at < arguments.size(); ++at) {
    arrays[at] = is_input(arguments[at]) ? arrays_[at] : arrays[at].to(Device::Cpu);
  }
  return arrays;
}

std::optional<std::string> Reference::find_error(size_t argument, const Array& got) {
  const Array& want = arrays_[argument];
  if (std::memcmp(got.data(), want.data(), want->bytes()) == 0) return std::nullopt;
  const long double rounding = rounding_allowance(want);
  if (!compare(got, want, rounding).second) return std::nullopt;

  if (wide_.empty()) wide_ = compute(ir::read_definition(problem_.definition, ir::Precision::Wide));
  const long double own_error = compare(want, wide_[argument], 0).first;
  const auto wrong = compare(got, want, rounding + kTimesOwnError * own_error).second;
  if (!wrong) return std::nullopt;
  return fmt::format("element {} of {} is {}, not {}", *wrong, problem_.arguments[argument].name(),
                     element_reader(got)(*wrong), element_reader(want)(*wrong));
}

}  // namespace tenter::tuning
