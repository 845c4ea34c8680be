// State that outlives a call, such as a cache or an optimiser's moments. See docs/models.md.
//
// Definitions stay pure: `update` gives a new tensor, and `in_place` only says where one is stored.
#pragma once

#include <string>
#include <vector>

#include "tenter/tensor.h"

#pragma GCC visibility push(default)
namespace tenter {

/// `base`, with the box that begins at `start` replaced by `part`. `start` may come from data; a
/// box that leaves `base` is an ArgumentError at the call, and then no part of it is written.
template <class = void>
Tensor update(const Tensor& base, const std::vector<Expr>& start, const Tensor& part,
              const std::string& name = "update");

/// An output with the elements of `value`, which the call leaves in the array of `input`, a dense
/// placeholder of the same shape and type. Every read of `input` still sees the old elements: where
/// the order of writes cannot ensure that, a temporary does. For an `update` of `input`, only the
/// box is written. Its stage in a schedule is that of `value`.
///
/// It is listed for `build` and `lower` like any output, but takes no array at the call, where
/// `input`'s is checked as an output's is. Two for one input are a DefinitionError.
template <class = void>
Tensor in_place(const Tensor& input, const Tensor& value);

}  // namespace tenter
#pragma GCC visibility pop
