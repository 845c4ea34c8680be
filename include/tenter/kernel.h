// Compiling functions, and calling the result.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "tenter/array.h"
#include "tenter/handle.h"
#include "tenter/loop_ir.h"
#include "tenter/target.h"
#include "tenter/tensor.h"

#pragma GCC visibility push(default)
namespace tenter {

class Schedule;
namespace driver {
struct KernelNode;
/// Internal: one argument of a call.
using Argument = std::variant<const Array*, bool, int64_t, uint64_t, double>;
}  // namespace driver

/// The forms in which a kernel can be read.
enum class Code : uint8_t { LoopIr, LlvmIr, Assembly, Cuda, Ptx };

/// A compiled function. Copies share the code, and may be called from many threads at once.
class Kernel {
 public:
  /// An empty one, to be assigned later. Any other use throws.
  Kernel() = default;

  /// Runs it on arrays, one for each parameter; a number may stand for an input of rank 0.
  /// Throws ArgumentError, naming the argument, if one is not as the definition says.
  template <class... A>
  void operator()(const A&... arrays_or_scalars) const {
    run(std::array<Argument, sizeof...(A)>{argument(arrays_or_scalars)...});
  }
  /// The same, for a list of arrays.
  void call(const std::vector<Array>& arrays) const;

  /// Its text in one form. Throws DeviceError for a form that its target does not have.
  std::string source(Code code) const;

  /// Internal: wraps a node of the compiler's.
  explicit Kernel(std::shared_ptr<const driver::KernelNode> node) : node_(std::move(node)) {}
  /// Internal: the node, which is opaque outside the compiler.
  const driver::KernelNode* operator->() const { return node_.get(); }
  /// Internal: a call whose count of arguments is known only as it runs.
  void run(std::span<const driver::Argument> arguments) const;

 private:
  using Argument = driver::Argument;

  static Argument argument(const Array& array) { return &array; }
  template <Element T>
  static Argument argument(T number) {
    if constexpr (std::is_same_v<T, bool>) {
      return number;
    } else if constexpr (std::is_integral_v<T>) {
      return static_cast<std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>(number);
    } else if constexpr (std::is_same_v<T, double>) {
      return number;
    } else {
      return double{static_cast<float>(number)};
    }
  }

  ir::Handle<const driver::KernelNode> node_;
};

/// Compiles `function` for `target`.
Kernel compile(const Function& function, const Target& target = Target::host());

/// Short for `compile(lower(schedule, arguments), target)`.
Kernel build(const Schedule& schedule, const std::vector<Tensor>& arguments,
             const Target& target = Target::host());

/// Calls `kernel` on its inputs, and returns new arrays for the outputs that take an argument.
template <class = void>
std::vector<Array> results_of(const Kernel& kernel, const std::vector<Array>& inputs);

}  // namespace tenter
#pragma GCC visibility pop
