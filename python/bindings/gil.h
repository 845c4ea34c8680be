// Giving up the GIL, and taking it back.
//
// Once the interpreter is exiting, CPython ends a daemon thread that asks for the GIL, by unwinding
// its stack. That would abort the process, so these park the thread instead.
#pragma once

#include <Python.h>
#include <unistd.h>

namespace tenter::python {

/// Never returns.
[[noreturn]] inline void park_thread() {
  while (true) pause();
}

/// While one lives, other threads may run Python.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      park_thread();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

/// While one lives, this thread may run Python.
class WithGil {
 public:
  WithGil() {
    try {
      state_ = PyGILState_Ensure();
    } catch (...) {
      park_thread();
    }
  }
  WithGil(const WithGil&) = delete;
  ~WithGil() {
    if (PyGILState_Check() == 0) park_thread();
    PyGILState_Release(state_);
  }

 private:
  PyGILState_STATE state_;
};

}  // namespace tenter::python
