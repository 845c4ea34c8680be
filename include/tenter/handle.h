// Internal: what the public classes hold.
#pragma once

#include <memory>
#include <utility>

#include "tenter/error.h"

namespace tenter::ir {

/// Internal: a shared pointer that throws where it is used empty.
template <class T>
class Handle {
 public:
  /// An empty one.
  Handle() = default;
  /// One that shares `pointer`.
  Handle(std::shared_ptr<T> pointer) : pointer_(std::move(pointer)) {}

  /// What it points to.
  T* get() const {
    if (!pointer_) {
      throw ArgumentError(
          "a Tensor, Stage, Schedule or Kernel is empty: it was never assigned, or was moved from. "
          "A tensor cannot read itself: write a recurrence with scan.");
    }
    return pointer_.get();
  }
  /// A member of what `get` returns.
  T* operator->() const { return get(); }
  /// What `get` points to.
  T& operator*() const { return *get(); }

  /// Whether the two point to one thing.
  bool operator==(const Handle&) const = default;

 private:
  std::shared_ptr<T> pointer_;
};

}  // namespace tenter::ir
