// The checks of a call, and their messages.
#include "driver/signature.h"

#include <fmt/ranges.h>

#include <cmath>
#include <cstring>

#include "ir/dtypes.h"
#include "ir/limits.h"
#include "ir/print.h"
#include "ir/walk.h"
#include "runtime/array_node.h"
#include "support/deep_stack.h"
#include "support/errors.h"
#include "tenter/cuda.h"

namespace tenter::driver {
namespace {

// Null for a number.
const Array* array_in(const Argument& argument) {
  const auto* array = std::get_if<const Array*>(&argument);
  return array == nullptr ? nullptr : *array;
}

std::string described(const Array& array) { return runtime::describe(array->dtype, array->shape); }

bool share_memory(const Array& a, const Array& b) {
  const auto start = [](const Array& array) {
    return reinterpret_cast<uintptr_t>(array->lowest());
  };
  const auto end = [&](const Array& array) {
    return start(array) + array->span * array->dtype.bytes();
  };
  return std::max(start(a), start(b)) < std::min(end(a), end(b)) && a->device == b->device;
}

template <class Float>
std::optional<uint64_t> float_bits(Float rounded, long double number) {
  if (std::isinf(static_cast<double>(rounded)) && !std::isinf(number)) return std::nullopt;
  uint64_t bits = 0;
  std::memcpy(&bits, &rounded, sizeof rounded);
  return bits;
}

// Nothing if it does not fit. A long double holds each kind of argument exactly.
std::optional<uint64_t> element_bits(long double number, DType dtype) {
  if (dtype == f32) return float_bits(static_cast<float>(number), number);
  if (dtype == f64) return float_bits(static_cast<double>(number), number);
  if (dtype == f16) return float_bits(Half(static_cast<double>(number)), number);
  if (dtype == bf16) return float_bits(BFloat16(static_cast<double>(number)), number);
  const long double half = uint64_t{1} << (dtype == boolean ? 0 : dtype.bits() - 1);
  const long double lowest = ir::is_signed(dtype) ? -half : 0;
  if (!(number >= lowest && number < lowest + 2 * half)) return std::nullopt;
  const auto magnitude = static_cast<uint64_t>(std::abs(number));
  if (magnitude != std::abs(number)) return std::nullopt;
  return (number < 0 ? -magnitude : magnitude) & (~uint64_t{0} >> (64 - dtype.bits()));
}

}  // namespace

Signature::Signature(const Function& function, Device device)
    : function_(function), device_(device), equations_(ir::solve_sizes(*function.operator->())) {
  const std::vector<Var>& sizes = function->sizes;
  for (const ir::SizeEquation& equation : equations_) offsets_.emplace_back(equation.offset, sizes);
  for (const ir::Parameter& parameter : function->parameters) {
    extents_.emplace_back();
    for (const Expr& extent : parameter.buffer->shape) extents_.back().emplace_back(extent, sizes);
  }
  for (const ir::Requirement& one : function->requirements) {
    requirements_.emplace_back(one.holds, sizes);
  }
}

void Signature::check(Arguments arguments, std::span<int64_t> sizes) const {
  if (arguments.size() != extents_.size()) refuse_count(arguments.size());
  for (size_t at = 0; at < arguments.size(); ++at) check_one(at, arguments[at]);
  solve(arguments, sizes);
  for (size_t at = 0; at < arguments.size(); ++at) {
    if (const Array* array = array_in(arguments[at])) check_shape(at, *array, sizes);
  }
  for (size_t at = 0; at < arguments.size(); ++at) {
    if (function_->parameters[at].is_output) check_overlap(at, arguments);
  }
  for (size_t at = 0; at < requirements_.size(); ++at) {
    if (requirements_[at](sizes) != 0) continue;
    const ir::Requirement& broken = function_->requirements[at];
    refuse<ArgumentError>("{}: {}{}", function_->name, broken.message,
                          explain({broken.holds}, sizes));
  }
}

void Signature::check_one(size_t parameter, const Argument& argument) const {
  const auto& [buffer, is_output] = function_->parameters[parameter];
  const bool is_scalar_input = buffer->shape.empty() && !is_output;
  const auto wrong = [&](const std::string& problem) { refuse_argument(parameter, problem); };
  if (array_in(argument) == nullptr) {
    if (is_scalar_input) return;
    wrong(fmt::format("is a number, but must be an array of {}", declared(parameter)));
  }
  const Array& array = *array_in(argument);
  if (array->dtype != buffer->dtype || array->shape.size() != buffer->shape.size()) {
    wrong(fmt::format("has the wrong {}: it is {}, but must be {}",
                      array->dtype != buffer->dtype ? "dtype" : "rank", described(array),
                      declared(parameter)));
  }
  if (array->device != device_ && !(is_scalar_input && array->device == Device::Cpu)) {
    wrong(device_ == Device::Cpu
              ? "is on a GPU, but this kernel runs on the CPU. Copy it with to(Device::Cpu)"
              : "is on the CPU, but this kernel runs on a GPU. Copy it with to(Device::Cuda)");
  }
  if (array->device == Device::Cuda && !array->managed && array->device_index != cuda::device()) {
    wrong(fmt::format("is on GPU {}, but this thread uses GPU {}", array->device_index,
                      cuda::device()));
  }
  if (!array->is_dense && buffer->strides.empty()) {
    wrong(fmt::format(
        "is {} with strides [{}], but must be dense and row-major. Copy it with dense(){}",
        described(array), fmt::join(array->strides, ", "),
        is_output ? "" : ", or declare its placeholder with {.strided = true}"));
  }
  if (!array->is_aligned()) {
    wrong(fmt::format("is not aligned to its {}-byte elements. Copy it with dense()",
                      array->dtype.bytes()));
  }
  if (is_output && array->read_only) wrong("is an output, but the array is read-only");
}

void Signature::solve(Arguments arguments, std::span<int64_t> sizes) const {
  for (size_t at = 0; at < equations_.size(); ++at) {
    const ir::SizeEquation& equation = equations_[at];
    const Array& array = *array_in(arguments[equation.parameter]);
    if (equation.is_stride) {
      // The stride of a dimension with one element is arbitrary, and 1 gives the fastest code.
      const bool matters = array->size != 0 && array->shape[equation.dimension] > 1;
      sizes[equation.size] = matters ? array->strides[equation.dimension] : 1;
      continue;
    }
    int64_t multiple = 0;
    const bool wraps =
        __builtin_sub_overflow(array->shape[equation.dimension], offsets_[at](sizes), &multiple);
    const int64_t size = equation.scale == 1 ? multiple : multiple / equation.scale;
    if (wraps || size * equation.scale != multiple || size < 0 || size > ir::kMaxExtent) {
      refuse_argument(
          equation.parameter,
          fmt::format("has the wrong shape: it is {}, which is not {} for any size {}{}",
                      described(array), declared(equation.parameter),
                      function_->sizes[equation.size].name(), explain({equation.offset}, sizes)));
    }
    sizes[equation.size] = size;
  }
}

void Signature::check_shape(size_t parameter, const Array& array, Sizes sizes) const {
  for (size_t at = 0; at < array->shape.size(); ++at) {
    if (array->shape[at] == extents_[parameter][at](sizes)) continue;
    const Expr& extent = function_->parameters[parameter].buffer->shape[at];
    refuse_argument(parameter,
                    fmt::format("has the wrong shape: it is {}, but must be {}{}", described(array),
                                declared(parameter), explain({extent}, sizes)));
  }
}

void Signature::check_overlap(size_t output, Arguments arguments) const {
  for (size_t other = 0; other < arguments.size(); ++other) {
    const Array* array = array_in(arguments[other]);
    if (other == output || !array || !share_memory(*array, *array_in(arguments[output]))) continue;
    refuse_argument(output, fmt::format("is an output, but overlaps argument {} ({}). Give it "
                                        "memory of its own, or overwrite an input with in_place",
                                        other + 1, function_->parameters[other].buffer->name));
  }
}

uint64_t Signature::to_element(size_t parameter, const Argument& number) const {
  const DType dtype = function_->parameters[parameter].buffer->dtype;
  const auto convert = [&]<class T>(T value) -> uint64_t {
    if constexpr (std::is_arithmetic_v<T>) {
      if (const std::optional<uint64_t> bits = element_bits(value, dtype)) return *bits;
      refuse_argument(parameter,
                      fmt::format("is {}, which does not fit in {}", value, dtype.name()));
    }
    internal_error("an array is not a number");
  };
  return std::visit(convert, number);
}

void Signature::refuse_count(size_t given) const {
  std::vector<std::string> names;
  names.reserve(extents_.size());
  for (const ir::Parameter& one : function_->parameters) names.push_back(one.buffer->name);
  refuse<ArgumentError>("{} takes {} argument{} ({}), but was given {}", function_->name,
                        names.size(), names.size() == 1 ? "" : "s", fmt::join(names, ", "), given);
}

void Signature::refuse_argument(size_t parameter, const std::string& problem) const {
  refuse<ArgumentError>("{}: argument {} ({}) {}", function_->name, parameter + 1,
                        function_->parameters[parameter].buffer->name, problem);
}

// "f32[m, 512]"
std::string Signature::declared(size_t parameter) const {
  const ir::Buffer& buffer = function_->parameters[parameter].buffer;
  return ir::to_string(buffer->dtype, buffer->shape);
}

// " (m = 3 from A, n = 4 from B)", for the sizes that `expressions` use.
std::string Signature::explain(const Tuple& expressions, Sizes sizes) const {
  const std::vector<Var> used =
      support::on_deep_stack([&] { return ir::free_variables(expressions); });
  const ir::ExprSet is_used(used.begin(), used.end());
  std::vector<std::string> parts;
  for (const ir::SizeEquation& equation : equations_) {
    const Var& size = function_->sizes[equation.size];
    if (!is_used.contains(size)) continue;
    parts.push_back(fmt::format("{} = {} from {}", size.name(), sizes[equation.size],
                                function_->parameters[equation.parameter].buffer->name));
  }
  return parts.empty() ? "" : fmt::format(" ({})", fmt::join(parts, ", "));
}

}  // namespace tenter::driver
