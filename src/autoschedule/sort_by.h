// Sorting that gives one result everywhere.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

namespace tenter::autoschedule {

/// Sorts a short list by a key, and keeps equals in order. The standard library's stable sort uses
/// a deprecated buffer in some versions, which is an error here.
template <class T, class Key>
void sort_by(std::vector<T>& list, const Key& key) {
  for (auto next = list.begin(); next != list.end(); ++next) {
    const auto place =
        std::ranges::upper_bound(list.begin(), next, std::invoke(key, *next), {}, key);
    std::rotate(place, next, next + 1);
  }
}

/// Sorts likewise, and keeps the first `count`.
template <class T, class Key>
void keep_least(std::vector<T>& list, size_t count, const Key& key) {
  sort_by(list, key);
  while (list.size() > count) list.pop_back();
}

}  // namespace tenter::autoschedule
