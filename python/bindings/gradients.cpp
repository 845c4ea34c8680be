// Gradients, and checking them.
#include "bindings.h"

namespace tenter::python {
namespace {

using PythonBackward = std::function<nb::object(Tensor)>;

std::function<Tensors(const Tensor&)> backward_from(PythonBackward backward) {
  if (!backward) return {};
  return [backward = std::move(backward)](const Tensor& head) {
    const WithGil held;
    return expect<OneOrMore<Tensor>>(backward(head), "`backward` must return tensors").list;
  };
}

}  // namespace

void bind_gradients(nb::module_& module) {
  module.def(
      "gradient",
      [](const Tensor& output, const OneOrMore<Tensor>& inputs, const std::optional<Tensor>& head,
         bool share_ties) {
        const GradientOptions options{share_ties};
        return head ? gradient(output, inputs.list, *head, options)
                    : gradient(output, inputs.list, options);
      },
      "output"_a, "inputs"_a, "head"_a = nb::none(), nb::kw_only(), "share_ties"_a = false,
      "For each input, the derivative of the sum of `head * output`. An output of one element "
      "needs no head. With `share_ties`, a tie in `maximum` or `minimum` gives each side half.");
  module.def(
      "with_gradient",
      [](const Tensor& value, const OneOrMore<Tensor>& inputs, PythonBackward backward) {
        return with_gradient(value, inputs.list, backward_from(std::move(backward)));
      },
      "value"_a, "inputs"_a, "backward"_a,
      "A copy of `value`, whose gradients for `inputs` are what `backward` makes from the head.");

  nb::class_<GradientCheck>(module, "GradientCheck",
                            "The element at which a gradient is furthest from its differences.")
      .def_ro("passed", &GradientCheck::passed, "Whether `error` is within the tolerance.")
      .def_ro("checked", &GradientCheck::checked, "How many elements were tried.")
      .def_ro("input", &GradientCheck::input, "The name of the input.")
      .def_ro("index", &GradientCheck::index, "The element's indices.")
      .def_ro("analytic", &GradientCheck::analytic, "What the gradient says.")
      .def_ro("numeric", &GradientCheck::numeric, "The central difference.")
      .def_ro("error", &GradientCheck::error, "The distance, over `1 + abs(numeric)`.")
      .def("__bool__", [](const GradientCheck& check) { return check.passed; })
      .def("__repr__", [](const GradientCheck& check) { return to_string(check); });
  const GradientCheckOptions usual;
  module.def(
      "check_gradient",
      [](const Tensor& output, const OneOrMore<Tensor>& inputs, const Inputs& values,
         PythonBackward backward, std::optional<double> tolerance, double step, int64_t samples,
         uint64_t seed) {
        const auto arrays = inputs_from(values);
        const GradientCheckOptions options{backward_from(std::move(backward)), tolerance, step,
                                           samples, seed};
        const WithoutGil released;
        return check_gradient(output, inputs.list, arrays, options);
      },
      "output"_a, "inputs"_a, "values"_a, nb::kw_only(), "backward"_a = nb::none(),
      "tolerance"_a = nb::none(), "step"_a = usual.step, "samples"_a = usual.samples,
      "seed"_a = usual.seed,
      "Compares the gradients for the placeholders `inputs` with finite differences at `values`.");
}

}  // namespace tenter::python
