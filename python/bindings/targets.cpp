// Targets, threads, GPUs and the disk cache.
#include "bindings.h"

namespace tenter::python {
namespace {

void bind_cuda(nb::module_& module) {
  nb::module_ gpu = module.def_submodule("cuda", "Choosing a GPU and a stream; waiting; timing.");
  gpu.def("device_count", cuda::device_count, "The number of GPUs: 0 where there is no driver.");
  gpu.def("has_nvrtc", cuda::has_nvrtc, "Whether NVRTC, which `Target.cuda` needs, is installed.");
  gpu.def("set_device", cuda::set_device, "index"_a,
          "Picks this thread's GPU, and returns the thread to the default stream.");
  gpu.def("device", cuda::device, "The GPU that this thread uses.");
  gpu.def(
      "set_stream", [](uintptr_t stream) { cuda::set_stream(reinterpret_cast<void*>(stream)); },
      "stream"_a, "Makes this thread's kernels run on the live stream that has this handle.");
  gpu.def(
      "stream", [] { return reinterpret_cast<uintptr_t>(cuda::stream()); },
      "The handle of this thread's stream: 0 for the default one.");
  gpu.def("synchronize", cuda::synchronize, ReleasesGil(), "Waits for this thread's stream.");
  gpu.def("time", cuda::time, "work"_a,
          "Calls `work`, and returns the GPU's seconds for what it put on this thread's stream.");

  using cuda::Resources;
  nb::class_<Resources>(gpu, "Resources", "What one of a kernel's launches takes from the chip.")
      .def_ro("stage", &Resources::stage, "The name of the stage that it computes.")
      .def_ro("threads", &Resources::threads, "In a block.")
      .def_ro("registers", &Resources::registers, "For each thread.")
      .def_ro("spill_bytes", &Resources::spill_bytes, "Stored because the registers ran out.")
      .def_ro("local_bytes", &Resources::local_bytes, "Of each thread's slow memory.")
      .def_ro("shared_bytes", &Resources::shared_bytes, "For a block; None if a size decides.");
}

}  // namespace

void bind_targets(nb::module_& module) {
  nb::class_<Target>(module, "Target", "A chip to compile for.")
      .def_static("host", &Target::host, "This machine's CPU.")
      .def_static("cpu", &Target::cpu, "name"_a, "triple"_a = "",
                  "A CPU by LLVM's name for it, such as \"x86-64-v3\".")
      .def_static("cuda", &Target::cuda, "arch"_a = "",
                  "The GPU in this machine, or an architecture such as \"sm_90\".")
      .def_static("cuda_emulator", &Target::cuda_emulator, "arch"_a = "sm_90",
                  "Runs the CUDA code for `arch` on CPU arrays. It needs a C++ compiler.")
      .def_prop_ro("name", &Target::name, "The name of the CPU or of the CUDA architecture.")
      .def_prop_ro("device", &Target::device, "Where the arrays of its kernels must lie.")
      .def("__repr__", [](const Target& self) { return fmt::format("<Target {}>", self.name()); });
  bind_cuda(module);

  module.def("num_threads", num_threads, "How many CPU threads run a parallel loop.");
  module.def("set_num_threads", set_num_threads, "count"_a, "Sets that, for the whole process.");
  module.def(
      "set_cache_folder",
      [](const std::optional<std::filesystem::path>& folder) {
        set_cache_folder(folder.value_or(""));
      },
      "folder"_a.none(), "Keeps compiled kernels in `folder`. None turns the cache off.");
  module.def("set_cache_limit", set_cache_limit, "bytes"_a,
             "Keeps the cache within about `bytes`, by removing what was used longest ago.");
}

}  // namespace tenter::python
