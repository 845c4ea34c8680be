// The module tenter._core: Tenter's exceptions, and then each part of the public API.
#include <cstring>

#include "bindings.h"

namespace tenter::python {
namespace {

// A message may quote a file, whose bytes need not be UTF-8.
template <class E>
nb::object bind_error(nb::module_& module, const std::string& name, nb::handle base,
                      const char* doc) {
  const std::string full_name = "tenter._core." + name;
  const nb::handle type = PyErr_NewExceptionWithDoc(full_name.c_str(), doc, base.ptr(), nullptr);
  module.attr(name.c_str()) = type;
  const auto translate = [](const std::exception_ptr& thrown, void* as_type) {
    try {
      std::rethrow_exception(thrown);
    } catch (const E& error) {
      const auto length = static_cast<Py_ssize_t>(std::strlen(error.what()));
      const nb::object text = nb::steal(PyUnicode_DecodeUTF8(error.what(), length, "replace"));
      PyErr_SetObject(static_cast<PyObject*>(as_type), text.ptr());
    }
  };
  nb::register_exception_translator(translate, type.ptr());
  return nb::borrow(type);
}

void bind_errors(nb::module_& module) {
  const nb::object base =
      bind_error<Error>(module, "Error", PyExc_RuntimeError, "The base of Tenter's exceptions.");
  bind_error<DefinitionError>(module, "DefinitionError", base,
                              "A malformed expression, tensor or loop program.");
  bind_error<ScheduleError>(module, "ScheduleError", base,
                            "A schedule that would change the answer, or that cannot run.");
  bind_error<ArgumentError>(
      module, "ArgumentError", base,
      "Wrong arrays at a call, an unreadable file, or an index out of range.");
  bind_error<DeviceError>(module, "DeviceError", base,
                          "A missing back end or driver, or a failed launch.");
  bind_error<InternalError>(module, "InternalError", base,
                            "A fault in Tenter itself. Please report it.");
}

}  // namespace
}  // namespace tenter::python

NB_MODULE(_core, module) {
  using namespace tenter::python;
  // A tensor may hold a Python function that holds the tensor, and both then outlive the module.
  nb::set_leak_warnings(false);
  module.doc() = "The C++ library. Use it through `tenter`.";
  module.attr("_version") = TENTER_VERSION;
  bind_errors(module);
  bind_expressions(module);
  bind_arrays(module);
  bind_tensors(module);
  bind_gradients(module);
  bind_loop_ir(module);
  bind_schedules(module);
  bind_targets(module);
  bind_kernels(module);
  bind_tuning(module);
  bind_ops(module);
  bind_watch(module);
}
