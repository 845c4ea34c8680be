// Copies of a list with one item more or less, as for shapes and indices.
#pragma once

#include <cstddef>
#include <type_traits>
#include <vector>

namespace tenter::ir {

/// `list` with `item` at `position`.
template <class T>
std::vector<T> inserted(std::vector<T> list, size_t position, const std::type_identity_t<T>& item) {
  list.insert(list.begin() + static_cast<ptrdiff_t>(position), item);
  return list;
}
/// `list` without the item at `position`.
template <class T>
std::vector<T> without(std::vector<T> list, size_t position) {
  list.erase(list.begin() + static_cast<ptrdiff_t>(position));
  return list;
}

}  // namespace tenter::ir
