// Takes other libraries' arrays, and calls a kernel. These are the bindings whose speed matters.
#include <boost/container/small_vector.hpp>

#include "bindings.h"

namespace tenter::python {
namespace {

// The start of DLPack's DLPackExchangeAPI: a table of C functions on the type of an array, which
// spares the microseconds of a `__dlpack__` that is written in Python.
struct ExchangeApi {
  uint32_t major, minor;
  const void *older, *allocate;
  int (*export_without_waiting)(void* array, DLManagedTensorVersioned** tensor);
};

nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

// Nothing for an array on a GPU, whose library must first order its work before ours.
std::optional<Array> by_exchange_api(nb::handle array) {
  static const nb::handle name = interned("__dlpack_c_exchange_api__");
  static nb::handle last_without;  // a failed look-up makes an exception, which is slow
  if (array.type().is(last_without)) return std::nullopt;
  const nb::object capsule = nb::getattr(array.type(), name, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) {
    last_without = array.type();
    return std::nullopt;
  }
  const auto* api =
      static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (api->major != 1) return std::nullopt;
  DLManagedTensorVersioned* tensor = nullptr;
  if (api->export_without_waiting(array.ptr(), &tensor) != 0) throw nb::python_error();
  Array taken = from_dlpack_versioned(tensor);
  if (taken.device() != Device::Cpu) return std::nullopt;
  return taken;
}

// None, which means the default stream, unless the array is on a GPU and we use another.
nb::object stream_for(nb::handle array) {
  constexpr int kCuda = 2, kCudaManaged = 13;
  if (cuda::stream() == nullptr) return nb::none();
  const int device = nb::cast<int>(nb::int_(array.attr("__dlpack_device__")()[0]));
  if (device != kCuda && device != kCudaManaged) return nb::none();
  return nb::int_(reinterpret_cast<uintptr_t>(cuda::stream()));
}

nb::object ask_for_capsule(nb::handle array, nb::handle method) {
  static const nb::handle version = nb::make_tuple(1, 0).release();
  static const nb::handle keywords =
      nb::make_tuple(interned("stream"), interned("max_version")).release();
  const nb::object stream = stream_for(array);
  const std::array<PyObject*, 2> values{stream.ptr(), version.ptr()};
  if (PyObject* capsule = PyObject_Vectorcall(method.ptr(), values.data(), 0, keywords.ptr())) {
    return nb::steal(capsule);
  }
  if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw nb::python_error();
  PyErr_Clear();  // a library from before DLPack 1.0
  return method("stream"_a = stream);
}

// Renaming a capsule tells its maker that the tensor is now ours to delete.
template <class Managed>
Managed* take(nb::handle capsule, const char* name, const char* used) {
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  auto* tensor = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
  PyCapsule_SetName(capsule.ptr(), used);
  return tensor;
}

std::optional<Array> try_array_from(nb::handle array) {
  if (nb::isinstance<Array>(array)) return nb::cast<Array>(array);
  if (std::optional<Array> taken = by_exchange_api(array)) return taken;
  static const nb::handle name = interned("__dlpack__");
  const nb::object method = nb::getattr(array, name, nb::none());
  if (method.is_none()) return std::nullopt;
  const nb::object capsule = ask_for_capsule(array, method);
  if (auto* tensor = take<DLManagedTensorVersioned>(capsule, "dltensor_versioned",
                                                    "used_dltensor_versioned")) {
    return from_dlpack_versioned(tensor);
  }
  if (auto* tensor = take<DLManagedTensor>(capsule, "dltensor", "used_dltensor")) {
    return from_dlpack(tensor);
  }
  throw nb::type_error("__dlpack__ must return a DLPack capsule that nobody has used");
}

driver::Argument number_from(nb::handle number, size_t position) {
  if (PyBool_Check(number.ptr())) return number.is(Py_True);
  if (int64_t whole = 0; PyIndex_Check(number.ptr()) != 0 && nb::try_cast(number, whole)) {
    return whole;
  }
  if (uint64_t large = 0; PyIndex_Check(number.ptr()) != 0 && nb::try_cast(number, large)) {
    return large;
  }
  if (double real = 0; nb::try_cast(number, real)) return real;
  const std::string message =
      fmt::format("argument {} must be a number, or an array that speaks DLPack, not {}",
                  position + 1, nb::inst_name(number).c_str());
  throw nb::type_error(message.c_str());
}

}  // namespace

Array array_from(nb::handle array) {
  if (std::optional<Array> taken = try_array_from(array)) return std::move(*taken);
  const std::string message =
      fmt::format("expected an array that speaks DLPack, such as NumPy's or PyTorch's, not {}",
                  nb::inst_name(array).c_str());
  throw nb::type_error(message.c_str());
}

void call_kernel(const Kernel& kernel, const nb::args& arguments) {
  constexpr size_t kUsualCount = 16;
  boost::container::small_vector<Array, kUsualCount> arrays;
  boost::container::small_vector<driver::Argument, kUsualCount> all;
  arrays.reserve(arguments.size());  // so that none moves
  for (const nb::handle argument : arguments) {
    const bool is_number = PyFloat_Check(argument.ptr()) || PyLong_Check(argument.ptr());
    if (std::optional<Array> array = is_number ? std::nullopt : try_array_from(argument)) {
      all.emplace_back(&arrays.emplace_back(std::move(*array)));
    } else {
      all.push_back(number_from(argument, all.size()));
    }
  }
  const WithoutGil released;
  kernel.run({all.data(), all.size()});
}

}  // namespace tenter::python
