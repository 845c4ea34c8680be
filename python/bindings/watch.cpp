// Notices writes to weights that PyTorch does not count, such as those through `tensor.data`.
#include <cstring>

#include "bindings.h"

namespace tenter::python {
namespace {

// Reading every weight would cost as much as a call does. So a small array is kept whole, and of a
// large one, lines that are spread over it.
class Watch {
 public:
  explicit Watch(const std::vector<nb::object>& arrays) : arrays_(arrays_from(arrays)) {
    constexpr size_t kWholeBytes = 16384, kLineBytes = 64, kLines = 64;
    for (const Array& array : arrays_) {
      if (array.device() != Device::Cpu || !array.is_dense()) {
        throw ArgumentError("only a dense array on the CPU can be watched");
      }
      const char* data = static_cast<const char*>(array.data());
      const size_t bytes = array.size() * array.dtype().bytes();
      if (bytes <= kWholeBytes) {
        parts_.emplace_back(data, bytes);
        continue;
      }
      for (size_t line = 0; line < kLines; ++line) {
        parts_.emplace_back(data + (bytes - kLineBytes) * line / (kLines - 1), kLineBytes);
      }
    }
    for (const std::string_view part : parts_) seen_ += part;
  }

  bool is_unchanged() const {
    std::string_view rest = seen_;
    for (const std::string_view part : parts_) {
      if (!rest.starts_with(part)) return false;
      rest.remove_prefix(part.size());
    }
    return true;
  }

 private:
  std::vector<Array> arrays_;
  std::vector<std::string_view> parts_;
  std::string seen_;
};

}  // namespace

void bind_watch(nb::module_& module) {
  nb::class_<Watch>(module, "_Watch", "Internal: samples of some arrays' elements.")
      .def(nb::init<const std::vector<nb::object>&>(), "arrays"_a, "Takes the samples.")
      .def("is_unchanged", &Watch::is_unchanged, "Whether the arrays still hold them.");
}

}  // namespace tenter::python
