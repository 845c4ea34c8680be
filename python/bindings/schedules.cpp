// Schedules, their stages, and lowering.
#include "bindings.h"

namespace tenter::python {
namespace {

using Loops = std::vector<Axis>;

// The line of Python that is running.
CallSite caller() {
  PyFrameObject* frame = PyEval_GetFrame();
  if (frame == nullptr) return {"<unknown>", 0};
  const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  const nb::bytes file(code.attr("co_filename").attr("encode")("utf-8", "replace"));
  return {std::string(file.c_str(), file.size()), PyFrame_GetLineNumber(frame)};
}

// A primitive as a function that fills in its last parameter, the CallSite.
template <class Result, class Owner, class... Parameters>
auto from_caller(Result (Owner::*primitive)(Parameters...)) {
  using All = std::tuple<Parameters...>;
  return [primitive]<size_t... I>(std::index_sequence<I...>) {
    return [primitive](Owner& owner, std::tuple_element_t<I, All>... arguments) {
      return (owner.*primitive)(arguments..., caller());
    };
  }(std::make_index_sequence<sizeof...(Parameters) - 1>());
}

// The items of `f(a, b)` or of `f([a, b])`.
template <class T>
std::vector<T> spread_or_listed(const nb::args& given, std::string_view rule) {
  return expect<OneOrMore<T>>(given.size() == 1 ? given[0] : nb::handle(given), rule).list;
}

template <class Result>
auto from_caller_on_loops(Result (Stage::*primitive)(const Loops&, CallSite)) {
  return [primitive](Stage& stage, const nb::args& loops) {
    return (stage.*primitive)(spread_or_listed<Axis>(loops, "expected loops"), caller());
  };
}

void bind_choices(nb::module_& module) {
  nb::enum_<Scope>(module, "Scope", "Who can see a buffer: every thread, one block, or one thread.")
      .value("Global", Scope::Global)
      .value("Shared", Scope::Shared)
      .value("Local", Scope::Local);
  nb::enum_<Gpu>(module, "Gpu", "What a loop can be bound to on a GPU.")
      .value("BlockX", Gpu::BlockX)
      .value("BlockY", Gpu::BlockY)
      .value("BlockZ", Gpu::BlockZ)
      .value("ThreadX", Gpu::ThreadX)
      .value("ThreadY", Gpu::ThreadY)
      .value("ThreadZ", Gpu::ThreadZ)
      .value("Virtual", Gpu::Virtual);
  nb::enum_<Unroll>(module, "Unroll", "Who unrolls a loop of CUDA code: NVRTC, or Tenter.")
      .value("Hint", Unroll::Hint)
      .value("Explicit", Unroll::Explicit);
}

void bind_loop_primitives(nb::class_<Stage>& stage) {
  stage
      .def_prop_ro(
          "axes", [](const Stage& self) { return self.axes(); },
          "The spatial axes before any split.")
      .def_prop_ro(
          "reduce_axes", [](const Stage& self) { return self.reduce_axes(); },
          "The reduce axes before any split.")
      .def_prop_ro("loops", &Stage::loops, "The present nest, outermost first.")
      .def(
          "split",
          [](Stage& self, const Axis& loop, const nb::args& factors) {
            return self.split(loop, spread_or_listed<int64_t>(factors, "factors must be ints"),
                              caller());
          },
          "loop"_a, "factors"_a,
          "Splits a loop, outermost part first. The factors are the extents of the inner loops.")
      .def("split_parts", from_caller(&Stage::split_parts), "loop"_a, "outer_extent"_a,
           "Splits a loop in two, giving the extent of the outer part.")
      .def("tile", from_caller(&Stage::tile), "x"_a, "y"_a, "x_factor"_a, "y_factor"_a,
           "Splits two loops and orders the parts: x.outer, y.outer, x.inner, y.inner.")
      .def("fuse", from_caller_on_loops(&Stage::fuse), "adjacent"_a,
           "Merges adjacent loops, all spatial or all reduce, into one.")
      .def("skew", from_caller(&Stage::skew), "loop"_a, "other"_a, "factor"_a = 1,
           "Replaces `loop` with one over `loop + factor * other`.")
      .def("rebase", from_caller(&Stage::rebase), "axis"_a,
           "Starts a reduce axis at the lowest begin that any element gives it.")
      .def("tighten", from_caller(&Stage::tighten), "axis"_a,
           "Replaces a reduce axis with one over just the terms that a remainder lets through.")
      .def("reorder", from_caller_on_loops(&Stage::reorder), "outermost_first"_a,
           "Puts these loops in this order, in the places that they held.");
}

void bind_running_primitives(nb::class_<Stage>& stage) {
  stage
      .def("vectorize", from_caller(&Stage::vectorize), "loop"_a,
           "Runs a spatial loop of constant extent in vector lanes.")
      .def("vectorize_reduce", from_caller(&Stage::vectorize_reduce), "loop"_a,
           "Runs a reduce loop in vector lanes. Its extent is a constant power of two.")
      .def("unroll", from_caller(&Stage::unroll), "loop"_a, "Expands a loop of constant extent.")
      .def("auto_unroll", from_caller(&Stage::auto_unroll), "below"_a, "max_steps"_a,
           "how"_a = Unroll::Hint,
           "Unrolls `below` and the loops inside it, up to `max_steps` statements.")
      .def("parallel", from_caller(&Stage::parallel), "loop"_a,
           "Runs a spatial loop on the CPU's threads.")
      .def("bind", from_caller(&Stage::bind), "loop"_a, "index"_a, "Runs a loop on a GPU index.")
      .def("tensorize", from_caller(&Stage::tensorize), "row"_a, "column"_a, "term"_a,
           "Runs the three innermost loops of a narrow product on a matrix unit.")
      .def("tensorize_warpgroup", from_caller(&Stage::tensorize_warpgroup), "row"_a, "column"_a,
           "term"_a, "The same on the matrix unit of a warpgroup, which sm_90 alone has.")
      .def("persist", from_caller(&Stage::persist), "band"_a = 8, "blocks"_a = 0,
           "Launches only so many blocks, which take the iterations of the block loops in turn.")
      .def("prefetch", from_caller(&Stage::prefetch), "tensor"_a, "loop"_a, "distance"_a = 1,
           "In each iteration of `loop`, asks the cache for what a later one touches of `tensor`.")
      .def(
          "accumulate_in_blocks", from_caller(&Stage::accumulate_in_blocks), "terms"_a,
          "Starts the accumulators afresh after about `terms` terms, and combines them in a tree.");
}

void bind_placing_primitives(nb::class_<Stage>& stage) {
  stage
      .def("compute_at", from_caller(&Stage::compute_at), "consumer"_a, "loop"_a,
           "In each iteration of the consumer's `loop`, computes just what that iteration reads.")
      .def("compute_inline", from_caller(&Stage::compute_inline),
           "Stores nothing: each reader computes the elements that it reads.")
      .def("compute_root", from_caller(&Stage::compute_root),
           "Computes the whole tensor once, before its readers. This is the default.")
      .def("inline_reduction", from_caller(&Stage::inline_reduction), "reduction"_a,
           "Computes `reduction` in this map's loops, so that the map becomes its epilogue.")
      .def("compute_with", from_caller(&Stage::compute_with), "sibling"_a,
           "Computes another map of the same shape in this one's loops.")
      .def("set_scope", from_caller(&Stage::set_scope), "scope"_a,
           "Says who can see the stage's buffer.")
      .def("store_as", from_caller_on_loops(&Stage::store_as), "dimensions"_a,
           "Gives the buffer these dimensions: its spatial axes, or their parts, in any order.")
      .def("pad_rows", from_caller(&Stage::pad_rows), "elements"_a,
           "Adds unused elements to each row of the buffer, against bank and cache conflicts.")
      .def("stream_stores", from_caller(&Stage::stream_stores),
           "On a CPU, writes an output's vectors straight to memory.")
      .def("pipeline", from_caller(&Stage::pipeline), "depth"_a,
           "Gives a Shared stage `depth` buffers, and fills them ahead of its loop.")
      .def("pipeline_bulk", from_caller(&Stage::pipeline_bulk), "depth"_a,
           "The same, filled by a warpgroup of its own. It needs sm_90 or later.");
}

void bind_schedule(nb::module_& module) {
  nb::class_<Schedule>(module, "Schedule", "A stage for each tensor that some outputs need.")
      .def(
          "__init__",
          [](Schedule* self, const OneOrMore<Tensor>& outputs) {
            new (self) Schedule(outputs.list);
          },
          "outputs"_a, "The plain schedule: each tensor whole, in order, in serial loops.")
      .def(
          "__copy__", [](const Schedule& self) { return self; },
          "A copy has the steps so far, and none of the later ones.")
      .def("__getitem__", &Schedule::operator[], "tensor"_a, "The stage that computes a tensor.")
      .def_prop_ro("tensors", &Schedule::tensors,
                   "The definition's tensors, producers first, and then those that steps made.")
      .def("tensor", &Schedule::tensor, "name"_a, "which"_a = nb::none(),
           "The tensor that has this name. Where several have, `which` counts them from 0.")
      .def("reduction", from_caller(&Schedule::reduction), "tensor"_a, "axis"_a,
           "The tensor that reduces over `axis` inside a larger expression.")
      .def("cache_read", from_caller(&Schedule::cache_read), "tensor"_a, "scope"_a, "readers"_a,
           "A copy of `tensor`, which `readers` then read instead.")
      .def("widen", from_caller(&Schedule::widen), "tensor"_a, "dtype"_a, "readers"_a,
           "The same, but the copy is of a type that holds every value and has more bits.")
      .def("cache_write", from_caller(&Schedule::cache_write), "tensor"_a, "scope"_a,
           "A new stage that computes `tensor`; the old one copies it out.")
      .def("rfactor", from_caller(&Schedule::rfactor), "tensor"_a, "axis"_a, "position"_a = 0,
           "A new stage of partial results, with the reduce loop `axis` as a dimension.")
      .def("recompute", from_caller(&Schedule::recompute), "tensor"_a, "readers"_a,
           "A second stage with the definition of `tensor`, which `readers` then read instead.")
      .def("carry", from_caller(&Schedule::carry), "tensor"_a, "loop"_a,
           "Runs a prefix, such as a sum over `k <= i`, in linear time. Returns the new stages.")
      .def("hoist", from_caller(&Schedule::hoist), "tensor"_a, "axes"_a,
           "A new stage for the parts of a map's formula that use these axes and no other.")
      .def("separate", from_caller(&Schedule::separate), "tensor"_a, "axis"_a,
           "A new stage for the part of a formula that stands at several indices along `axis`.")
      .def("specialize", from_caller(&Schedule::specialize), "tensor"_a, "dimension"_a, "most"_a,
           "Keeps the steps so far for calls with at most `most` elements along `dimension`, and "
           "starts again for all others.")
      .def("to_cpp", &Schedule::to_cpp, "The steps taken, as C++ statements.")
      .def("__repr__", [](const Schedule& self) { return to_string(self); });
}

}  // namespace

void bind_schedules(nb::module_& module) {
  bind_choices(module);
  nb::class_<Stage> stage(module, "Stage",
                          "The loops and storage of one tensor. A primitive keeps the answer, or "
                          "raises ScheduleError and leaves the schedule as it was.");
  bind_loop_primitives(stage);
  bind_running_primitives(stage);
  bind_placing_primitives(stage);
  bind_schedule(module);
  module.def(
      "lower",
      [](const Schedule& schedule, const Tensors& arguments, const std::string& name) {
        return on_copy_without_gil(
            schedule, [&](const Schedule& copy) { return lower(copy, arguments, name); });
      },
      "schedule"_a, "arguments"_a, "name"_a = "kernel",
      "The schedule as loop IR. `arguments` gives the order of the call.");
}

}  // namespace tenter::python
