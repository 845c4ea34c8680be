// Checks a candidate's output. A schedule may reorder a sum, so floats may differ by a few units
// in the last place, plus a multiple of the error that the reference itself has against f64.
#include "tune/reference.h"

#include <cmath>
#include <cstring>

#include "analysis/reads.h"
#include "autoschedule/scans.h"
#include "codegen/llvm/backend.h"
#include "ir/serial.h"
#include "runtime/array_node.h"
#include "schedule/state.h"
#include "support/errors.h"
#include "tenter/evaluate.h"
#include "tune/test_data.h"

namespace tenter::tuning {
namespace {

constexpr int kUnitsInLastPlace = 16, kTimesOwnError = 8;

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

// Makes a product tens of times faster, and keeps the order of each element's terms. A GPU's
// problem is also vectorized, or it would take minutes; no GPU candidate uses that code.
void put_columns_innermost(Schedule& schedule, const Tensor& tensor, bool is_for_gpu) {
  constexpr int64_t kLanes = 16;
  const ir::Definition& definition = schedule->stage_of(tensor)->definition;
  if (!definition.is<ir::Reduce>() || definition.axes.size() < 2 ||
      !analysis::has_plain_bounds(definition))
    return;
  std::vector<Axis> order = schedule[tensor].reduce_axes();
  order.push_back(schedule[tensor].axes().back());
  Stage stage = schedule[tensor].reorder(order);
  if (is_for_gpu) stage.vectorize(stage.split(order.back(), kLanes)[1]);
}

// Plain loops for a CPU, whatever the target, with the outermost in parallel.
Schedule reference_schedule(const std::vector<Tensor>& outputs, const Target& target) {
  Schedule schedule(outputs);
  // As written, a running sum takes quadratic time.
  for (const Tensor& tensor : schedule.tensors()) {
    if (!is_input(tensor) && ir::result_index(tensor) == 0 && !tensor->overwrites)
      autoschedule::carry_whole(schedule, tensor);
  }
  for (const Tensor& tensor : schedule.tensors()) {
    if (is_input(tensor) || ir::result_index(tensor) != 0 || tensor->overwrites) continue;
    put_columns_innermost(schedule, tensor, target->is_gpu());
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

// Only a run can tell which integers are valid indices, so it tries ever smaller bounds on them.
Reference::Reference(const Problem& problem) : problem_(problem) {
  const std::vector<int64_t> bounds = index_bounds(problem);
  for (const int64_t bound : bounds) {
    arrays_ = test_inputs(problem, bound);
    try {
      arrays_ = compute(problem.arguments);
      return;
    } catch (const ArgumentError& error) {
      if (bound != bounds.back()) continue;
      refuse<ArgumentError>("{}. Give the tuner valid data in the options inputs and sizes",
                            error.what());
    }
  }
}

std::vector<Array> Reference::compute(std::vector<Tensor> arguments) const {
  // An output in place gets an array of its own, so that the inputs stay as they are.
  for (Tensor& argument : arguments) {
    if (!argument->overwrites) continue;
    argument = tenter::compute(argument.shape(), [&](const Tuple& at) { return argument(at); });
  }
  std::vector<Tensor> outputs;
  std::vector<std::pair<Tensor, Array>> inputs;
  std::vector<Array> arrays = arrays_;
  for (size_t at = 0; at < arguments.size(); ++at) {
    if (is_input(arguments[at])) {
      inputs.emplace_back(arguments[at], arrays[at]);
    } else {
      outputs.push_back(arguments[at]);
      arrays[at] = Array(problem_.shapes[at], arguments[at].dtype());
    }
  }
  if (codegen::has_cpu_back_end()) {
    const Target cpu = problem_.target->is_gpu() ? Target::host() : problem_.target;
    build(reference_schedule(outputs, problem_.target), arguments, cpu).call(arrays);
    return arrays;
  }
  const std::vector<Array> values = evaluate(outputs, inputs);
  for (size_t at = 0, next = 0; at < arguments.size(); ++at) {
    if (!is_input(arguments[at])) arrays[at] = values[next++];
  }
  return arrays;
}

std::optional<std::string> Reference::find_error(size_t argument, const Array& got) {
  const Array& want = arrays_[argument];
  if (std::memcmp(got.data(), want.data(), want->bytes()) == 0) return std::nullopt;
  const long double rounding = rounding_allowance(want);
  if (!compare(got, want, rounding).second) return std::nullopt;

  if (wide_.empty()) {
    wide_ = compute(ir::read_definition(problem_.definition, ir::Precision::Wide,
                                        ir::constants_of(problem_.arguments)));
  }
  const long double own_error = compare(want, wide_[argument], 0).first;
  const auto wrong = compare(got, want, rounding + kTimesOwnError * own_error).second;
  if (!wrong) return std::nullopt;
  return fmt::format("element {} of {} is {}, not {}", *wrong, problem_.arguments[argument].name(),
                     element_reader(got)(*wrong), element_reader(want)(*wrong));
}

}  // namespace tenter::tuning
