// Automatic schedules, compiling, and seeing inside a kernel.
#include "bindings.h"

namespace tenter::python {
namespace {

void bind_automatic(nb::module_& module) {
  module.def(
      "auto_schedule",
      [](const OneOrMore<Tensor>& outputs, const Target& target,
         const std::optional<std::filesystem::path>& records) {
        return records ? auto_schedule_from(*records, outputs.list, target)
                       : auto_schedule(outputs.list, target);
      },
      "outputs"_a, host_by_default(), "records"_a = nb::none(), ReleasesGil(),
      "A good schedule for any definition, at once and with no measuring. A kernel that is in "
      "`records` gets what `auto_tune` found best for it.");
  module.def(
      "auto_build",
      [](const OneOrMore<Tensor>& inputs, const OneOrMore<Tensor>& outputs, const Target& target) {
        return auto_build(inputs.list, outputs.list, target);
      },
      "inputs"_a, "outputs"_a, host_by_default(), ReleasesGil(),
      "A kernel under the automatic schedule, which takes the inputs and then the outputs.");
  module.def("auto_schedule_rest", auto_schedule_rest, "schedule"_a, host_by_default(),
             "Schedules each stage that has no steps yet, and leaves the others as they are.");
  module.def("inline_cheap_maps", inline_cheap_maps, "schedule"_a,
             "Inlines each map that is cheaper to compute again than to store.");
  module.def("inline_elementwise_producers", inline_elementwise_producers, "schedule"_a,
             "consumer"_a, "Inlines each map that `consumer` reads one element at a time.");
}

void bind_compiling(nb::module_& module) {
  nb::enum_<Code>(module, "Code", "The forms in which a kernel can be read.")
      .value("LoopIr", Code::LoopIr)
      .value("LlvmIr", Code::LlvmIr)
      .value("Assembly", Code::Assembly)
      .value("Cuda", Code::Cuda)
      .value("Ptx", Code::Ptx);
  nb::class_<Kernel>(module, "Kernel", "A compiled function. Many threads may call it at once.")
      .def("__call__", call_kernel,
           "Runs it on an array for each parameter, outputs included, with no copy. A number may "
           "stand for an input of rank 0.")
      .def("source", &Kernel::source, "code"_a, ReleasesGil(), "Its text in one form.");

  module.def("compile", compile, "function"_a, host_by_default(), ReleasesGil(),
             "Compiles `function` for `target`.");
  module.def(
      "build",
      [](const Schedule& schedule, const Tensors& arguments, const Target& target) {
        return on_copy_without_gil(
            schedule, [&](const Schedule& copy) { return build(copy, arguments, target); });
      },
      "schedule"_a, "arguments"_a, host_by_default(),
      "Short for `compile(lower(schedule, arguments), target)`.");
  module.def(
      "results_of",
      [](const Kernel& kernel, const std::vector<nb::object>& inputs) {
        const std::vector<Array> arrays = arrays_from(inputs);
        const WithoutGil released;
        return results_of(kernel, arrays);
      },
      "kernel"_a, "inputs"_a, "Calls `kernel` on its inputs, and returns new arrays as outputs.");
  module.def(
      "export_kernel",
      [](const Function& function, const std::filesystem::path& file, const Target& target) {
        export_kernel(function, file, target);
      },
      "function"_a, "file"_a, host_by_default(), ReleasesGil(),
      "Writes a \".o\" or \".so\" file and a C header, which need neither Tenter nor LLVM.");
  nb::cast<nb::module_>(module.attr("cuda"))
      .def("resources", cuda::resources, "kernel"_a, "NVRTC's report on each launch of a kernel.");
}

void bind_inspecting(nb::module_& module) {
  nb::class_<PassResult>(module, "PassResult", "The printed IR that one pass left.")
      .def_ro("name", &PassResult::pass, "The name of the pass.")
      .def_ro("ir", &PassResult::ir, "The whole function.");
  module.def("trace_passes", trace_passes, "function"_a, host_by_default(), ReleasesGil(),
             "What each of the passes that `compile` runs makes of `function`, in order.");
  module.def("ir_after", ir_after, "name"_a, "function"_a, host_by_default(), ReleasesGil(),
             "The printed IR after the pass of this name.");
  module.def(
      "write_report",
      [](const std::filesystem::path& path, const Schedule& schedule, const Tensors& arguments,
         const std::string& name, const Target& target, const Sizes& sizes) {
        const ReportOptions options{name, target, sizes_from(sizes)};
        on_copy_without_gil(
            schedule, [&](const Schedule& copy) { write_report(path, copy, arguments, options); });
      },
      "path"_a, "schedule"_a, "arguments"_a, nb::kw_only(), "name"_a = "kernel", host_by_default(),
      "sizes"_a = nb::dict(), "Compiles the schedule, and writes one HTML page on it.");

  nb::class_<StageTime>(module, "StageTime", "The time of one stage in one call.")
      .def_ro("stage", &StageTime::stage, "Its name.")
      .def_ro("seconds", &StageTime::seconds, "Its time, without the stages inside it.")
      .def("__repr__", [](const StageTime& time) {
        return fmt::format("<{}: {:.3g} s>", time.stage, time.seconds);
      });
  module.def(
      "profile",
      [](const Function& function, const std::vector<nb::object>& arguments, int calls,
         const Target& target) {
        const std::vector<Array> arrays = arrays_from(arguments);
        const WithoutGil released;
        return profile(function, arrays, calls, target);
      },
      "function"_a, "arguments"_a, "calls"_a = 10, host_by_default(),
      "Compiles and runs `function`, and gives the time of each stage, the slowest first.");
}

}  // namespace

void bind_kernels(nb::module_& module) {
  bind_automatic(module);
  bind_compiling(module);
  bind_inspecting(module);
}

}  // namespace tenter::python
