// Random inputs on which a wrong index or an overflow shows.
#pragma once

#include "tune/problem.h"

namespace tenter::tuning {

/// Calls `use` with a pointer to the elements, of their own type.
template <class F>
void with_elements(const Array& array, const F& use) {
  const auto one_of = [&]<class... T>(T...) {
    ((array.dtype() == dtype_of<T>() ? use(static_cast<T*>(array.data())) : void()), ...);
  };
  one_of(bool{}, int8_t{}, int16_t{}, int32_t{}, int64_t{}, uint8_t{}, uint16_t{}, uint32_t{},
         uint64_t{}, Half{}, BFloat16{}, float{}, double{});
}

/// What to try as the bound of random integers that serve as indices, the largest first.
std::vector<int64_t> index_bounds(const Problem& problem);

/// An array for each argument: the given input, a random one, or an empty one for an output.
/// Integers from which an index, a bound or a destination is worked out are below `index_bound`.
std::vector<Array> test_inputs(const Problem& problem, int64_t index_bound);

}  // namespace tenter::tuning
