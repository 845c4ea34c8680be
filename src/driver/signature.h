// What a function asks of its arguments, checked at each call.
#pragma once

#include <span>

#include "ir/signature.h"
#include "runtime/size_formula.h"
#include "tenter/kernel.h"

namespace tenter::driver {

/// Each check throws an ArgumentError that names the argument. None allocates unless it throws.
class Signature {
 public:
  /// The signature of `function`, whose arrays must lie on `device`.
  Signature(const Function& function, Device device);

  /// Checks the arguments, and fills in `sizes`: one for each of the function's.
  void check(std::span<const Argument> arguments, std::span<int64_t> sizes) const;

  /// A number given for an input of rank 0, as an element of that input's type in the low bytes.
  uint64_t to_element(size_t parameter, const Argument& number) const;

 private:
  using Arguments = std::span<const Argument>;
  using Sizes = std::span<const int64_t>;

  void check_one(size_t parameter, const Argument& argument) const;
  void solve(Arguments arguments, std::span<int64_t> sizes) const;
  void check_shape(size_t parameter, const Array& array, Sizes sizes) const;
  void check_overlap(size_t output, Arguments arguments) const;
  [[noreturn]] void refuse_count(size_t given) const;
  [[noreturn]] void refuse_argument(size_t parameter, const std::string& problem) const;
  std::string declared(size_t parameter) const;
  std::string explain(const Tuple& expressions, Sizes sizes) const;

  Function function_;
  Device device_;
  std::vector<ir::SizeEquation> equations_;
  std::vector<runtime::SizeFormula> offsets_;               // for each equation
  std::vector<std::vector<runtime::SizeFormula>> extents_;  // for each parameter
  std::vector<runtime::SizeFormula> requirements_;
};

}  // namespace tenter::driver
