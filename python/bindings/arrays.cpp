// Arrays, their files, and their way out through DLPack.
#include <fmt/ranges.h>

#include "bindings.h"

namespace tenter::python {
namespace {

// Tenter has no deleter to call but through an array, so an unused capsule makes one and drops it.
template <class Managed, Array (*Take)(Managed*), const char* Name>
nb::object capsule_of(Managed* tensor) {
  return nb::steal(PyCapsule_New(tensor, Name, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, Name) == 0) return;
    const nb::error_scope pending;
    Take(static_cast<Managed*>(PyCapsule_GetPointer(capsule, Name)));
  }));
}

constexpr char kUnversioned[] = "dltensor", kVersioned[] = "dltensor_versioned";

std::pair<int, int> dlpack_device(const Array& array) {
  return {array.device() == Device::Cpu ? 1 : 2, array.device_index()};
}

nb::object export_array(const Array& array, nb::handle /*stream*/,
                        std::optional<std::pair<int, int>> max_version,
                        std::optional<std::pair<int, int>> device, std::optional<bool> copy) {
  if (copy == true || (device && device != dlpack_device(array))) {
    throw nb::buffer_error("a tenter.Array is shared as it is. Copy or move it afterwards");
  }
  if (array.device() == Device::Cuda) cuda::synchronize();
  if (max_version && max_version->first >= 1) {
    return capsule_of<DLManagedTensorVersioned, from_dlpack_versioned<>, kVersioned>(
        to_dlpack_versioned(array));
  }
  return capsule_of<DLManagedTensor, from_dlpack, kUnversioned>(to_dlpack(array));
}

nb::typed<nb::tuple, int, nb::ellipsis> tuple_of(const std::vector<int64_t>& numbers) {
  return nb::tuple(nb::cast(numbers));
}

}  // namespace

std::vector<Array> arrays_from(const std::vector<nb::object>& arrays) {
  std::vector<Array> all;
  all.reserve(arrays.size());
  for (const nb::object& array : arrays) all.push_back(array_from(array));
  return all;
}

std::vector<std::pair<Tensor, Array>> inputs_from(const nb::dict& inputs) {
  std::vector<std::pair<Tensor, Array>> all;
  for (const nb::handle item : inputs.items()) {
    all.emplace_back(expect<Tensor>(item[0], "a key must be a placeholder"), array_from(item[1]));
  }
  return all;
}

void bind_arrays(nb::module_& module) {
  nb::enum_<Device>(module, "Device", "Where an array lies.")
      .value("Cpu", Device::Cpu)
      .value("Cuda", Device::Cuda);

  nb::class_<Array>(module, "Array", "Elements in memory, which other libraries share by DLPack.")
      .def(nb::init<std::vector<int64_t>, DType, Device>(), "shape"_a, "dtype"_a,
           "device"_a = Device::Cpu, "A new dense array of zeros.")
      .def_prop_ro(
          "shape", [](const Array& array) { return tuple_of(array.shape()); },
          "The extent of each dimension.")
      .def_prop_ro(
          "strides", [](const Array& array) { return tuple_of(array.strides()); },
          "The distance between neighbours along each dimension, in elements.")
      .def_prop_ro("dtype", &Array::dtype, "The type of the elements.")
      .def_prop_ro("size", &Array::size, "The number of elements.")
      .def_prop_ro(
          "data", [](const Array& array) { return reinterpret_cast<uintptr_t>(array.data()); },
          "The address of the element whose indices are all 0.")
      .def_prop_ro("device", &Array::device, "Where it lies.")
      .def_prop_ro("device_index", &Array::device_index, "Which GPU it lies on; 0 for the CPU.")
      .def_prop_ro("is_read_only", &Array::is_read_only, "Whether it can only be an input.")
      .def_prop_ro("is_dense", &Array::is_dense, "Whether it is row-major, with no gaps.")
      .def("dense", &Array::dense, ReleasesGil(), "Itself if dense and aligned, else such a copy.")
      .def("to", &Array::to, "device"_a, ReleasesGil(), "Itself if on `device`, else a copy there.")
      .def("__dlpack__", export_array, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", dlpack_device)
      .def(
          "__array__",
          [](const Array& array, nb::handle dtype, nb::handle copy) {
            const nb::module_ numpy = nb::module_::import_("numpy");
            return numpy.attr("array")(numpy.attr("from_dlpack")(Array(array)), dtype,
                                       "copy"_a = copy);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__repr__", [](const Array& array) {
        return fmt::format("<Array {}[{}]{}>", array.dtype(), fmt::join(array.shape(), ", "),
                           array.device() == Device::Cpu ? "" : " on a GPU");
      });

  module.def("from_dlpack", array_from, "array"_a,
             "An Array over the elements of another library's, with no copy.");
  // It has no owner, since letting go of one waits for the GPU.
  module.def(
      "_view_on_gpu",
      [](uintptr_t data, std::vector<int64_t> shape, DType dtype, std::vector<int64_t> strides,
         int gpu) {
        return Array::view({reinterpret_cast<void*>(data), std::move(shape), dtype,
                            std::move(strides), Device::Cuda, gpu});
      },
      "data"_a, "shape"_a, "dtype"_a, "strides"_a, "gpu"_a,
      "Internal: memory that stays valid for the work on this thread's stream.");
  module.def("load_npy", load_npy, "path"_a, ReleasesGil(), "The array in one of NumPy's files.");
  module.def(
      "save_npy",
      [](const std::filesystem::path& path, nb::handle array) {
        save_npy(path, array_from(array));
      },
      "path"_a, "array"_a, "Saves an array. If this fails, whatever was at `path` is still there.");
  module.def("load_safetensors", load_safetensors<>, "path"_a, ReleasesGil(),
             "The arrays of a .safetensors file, by name: mapped, and read-only.");
}

}  // namespace tenter::python
