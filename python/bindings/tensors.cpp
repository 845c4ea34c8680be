// Tensors, and the ways to define one.
#include <fmt/ranges.h>

#include "bindings.h"

namespace tenter::python {
namespace {

using Lambda = nb::typed<nb::callable, nb::ellipsis, nb::any>;

// The names of the first `rank` parameters of a Python function; none if it has fewer.
std::vector<std::string> loop_names(nb::handle body, size_t rank, const std::string& tensor) {
  if (!PyFunction_Check(body.ptr())) return {};
  const nb::object code = body.attr("__code__"), defaults = body.attr("__defaults__");
  const auto count = nb::cast<size_t>(code.attr("co_argcount"));
  const bool takes_more = (nb::cast<int>(code.attr("co_flags")) & CO_VARARGS) != 0;
  if (rank + (defaults.is_none() ? 0 : nb::len(defaults)) < count ||
      (rank > count && !takes_more)) {
    throw DefinitionError(fmt::format(
        "in the definition of {}: the shape has rank {}, so the body must take that many indices, "
        "or *indices. It takes {}.",
        tensor, rank, count));
  }
  if (rank > count) return {};
  auto names = nb::cast<std::vector<std::string>>(code.attr("co_varnames"));
  names.resize(rank);
  return names;
}

nb::object call_with_axes(nb::handle body, const std::vector<Expr>& indices) {
  nb::list axes;
  for (const Expr& index : indices) axes.append(Axis(index));
  const WithGil held;
  return body(*axes);
}

Body<Expr> body_from(nb::handle body) {
  return [body](const std::vector<Expr>& indices) {
    return expect<Expr>(call_with_axes(body, indices),
                        "a body must return an expression or a number");
  };
}

// Python's operators on tensors: with another, broadcast; or with one value for every element.
void bind_tensor_operators(nb::class_<Tensor>& tensor) {
  const std::pair<std::string, std::string> operators[] = {
      {"add", "add"}, {"sub", "subtract"}, {"mul", "multiply"}, {"truediv", "divide"}};
  for (const auto& [stem, result] : operators) {
    for (const std::string& method : {"__" + stem + "__", "__r" + stem + "__"}) {
      // Expr's own method, so that integer division is refused in the same words.
      const auto combine = [method](const Expr& a, const Expr& b) {
        return nb::cast<Expr>(nb::cast(Expr(a)).attr(method.c_str())(Expr(b)));
      };
      tensor.def(
          method.c_str(),
          [combine, name = result](const Tensor& a, const std::variant<Tensor, Expr>& b) {
            if (b.index() == 0) return ops::broadcast(a, std::get<Tensor>(b), combine, name);
            return compute(
                a.shape(), [&](const Tuple& at) { return combine(a(at), std::get<Expr>(b)); },
                name);
          },
          nb::is_operator());
    }
  }
  tensor.def(
      "__matmul__", [](const Tensor& a, const Tensor& b) { return ops::matmul(a, b); },
      nb::is_operator());
  tensor.def("__neg__", [](const Tensor& a) {
    return compute(a.shape(), [&](const Tuple& at) { return -a(at); }, "negative");
  });
  tensor.attr("__array_ufunc__") = nb::none();
}

[[noreturn]] void refuse_as_a_value(const Tensor& tensor) {
  const std::string message = fmt::format(
      "the tensor {0} has no value until the kernel runs. Read an element, as in {0}[{1}], and "
      "choose with select",
      tensor.name(), tensor.shape().empty() ? "()" : "i");
  throw nb::type_error(message.c_str());
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor> tensor(module, "Tensor", "An immutable definition of an array's values.");
  tensor
      .def(
          "__getitem__",
          [](const Tensor& self, nb::handle indices) {
            return self(expect<OneOrMore<Expr>>(indices,
                                                "a tensor takes an integer expression for "
                                                "each dimension, and no slices")
                            .list);
          },
          "indices"_a, "The element at these indices, one for each dimension.")
      .def("__iter__",
           [](const Tensor&) { throw nb::type_error("a tensor has no elements to iterate over"); })
      .def_prop_ro("name", &Tensor::name, "The name it was given.")
      .def_prop_ro(
          "shape", [](const Tensor& self) { return shape_of(self.shape()); },
          "Its extents: an int for each that is constant, and otherwise an Expr.")
      .def_prop_ro("dtype", &Tensor::dtype, "The type of its elements.")
      .def_prop_ro("attrs", &Tensor::attrs, "The notes it was given.")
      .def_prop_ro("inputs", &Tensor::inputs, "The tensors it reads, in order of first use.")
      .def(
          "__eq__",
          [](const Tensor& a, nb::handle b) {
            if (nb::isinstance<Expr>(b) || literal_from(b)) refuse_as_a_value(a);
            return nb::isinstance<Tensor>(b) && a == nb::cast<Tensor>(b);
          },
          "other"_a.none())
      .def("__bool__", [](const Tensor& self) -> bool { refuse_as_a_value(self); })
      .def("__hash__", [](const Tensor& self) { return std::hash<Tensor>()(self); })
      .def("__repr__", [](const Tensor& self) {
        return fmt::format("<Tensor {}: {}[{}]>", self.name(), self.dtype(),
                           fmt::join(self.shape(), ", "));
      });
  bind_tensor_operators(tensor);
}

void bind_inputs(nb::module_& module) {
  module.def(
      "size",
      [](const std::string& name, std::optional<int64_t> typical) { return size(name, {typical}); },
      "name"_a, nb::kw_only(), "typical"_a = nb::none(),
      "An extent that each call works out from its arrays. Automatic schedules favour `typical`.");
  module.def(
      "placeholder",
      [](const Shape& shape, DType dtype, const std::string& name, bool strided) {
        return placeholder(shape, dtype, name, {.strided = strided});
      },
      "shape"_a, "dtype"_a = f32, "name"_a = "input", nb::kw_only(), "strided"_a = false,
      "An input. The shape () makes a scalar argument. If `strided`, it takes any strides.");
  module.def(
      "constant",
      [](nb::handle values, const std::string& name) { return constant(array_from(values), name); },
      "values"_a, "name"_a = "constant",
      "A tensor that holds a copy of an array. What depends on constants alone is computed once.");
}

void bind_definitions(nb::module_& module) {
  module.def(
      "compute",
      [](const Shape& shape, const Lambda& body, const std::string& name,
         const std::vector<std::string>& axes, const Attrs& attrs) {
        const std::vector<std::string> parameters = loop_names(body, shape.size(), name);
        return compute(shape, body_from(body), {name, axes.empty() ? parameters : axes, attrs});
      },
      "shape"_a, "body"_a, "name"_a = "compute", nb::kw_only(), "axes"_a = nb::tuple(),
      "attrs"_a = nb::dict(),
      "The tensor whose element at each index is `body` of that index. `body` is called once, with "
      "symbols. Its parameters name the loops, unless `axes` does.");
  module.def(
      "compute_tuple",
      [](const Shape& shape, const Lambda& body, const std::string& name) {
        const auto values = [&](const std::vector<Expr>& indices) {
          return expect<Tuple>(call_with_axes(body, indices), "the body must return a sequence");
        };
        return compute_tuple(shape, values, name);
      },
      "shape"_a, "body"_a, "name"_a = "compute",
      "Several tensors of one shape, computed in one loop nest.");
  module.def(
      "scatter",
      [](const Shape& shape, const OneOrMore<Axis>& domain, const OneOrMore<Expr>& indices,
         const Expr& value, const std::string& name, const std::optional<Expr>& where,
         const std::optional<Reducer>& combine, const std::optional<Lambda>& init) {
        ScatterOptions options{name, where, combine};
        if (init) options.init = body_from(*init);
        return scatter(shape, domain.list, indices.list, value, options);
      },
      "shape"_a, "domain"_a, "indices"_a, "value"_a, "name"_a = "scatter", nb::kw_only(),
      "where"_a = nb::none(), "combine"_a = nb::none(), "init"_a = nb::none(),
      "The tensor made by adding `value` to the element at `indices`, at each point of `domain`. "
      "`combine` replaces the sum, and `init` gives each element's start from its indices.");
  module.def(
      "scan",
      [](const Expr& steps, const OneOrMore<Tensor>& initial, const Lambda& step,
         const std::string& name, size_t position, bool reverse) {
        const auto next = [&](const Var& t, const Tensors& previous) {
          return expect<OneOrMore<Tensor>>(step(Var(t), Tensors(previous)),
                                           "a step must return tensors")
              .list;
        };
        return scan(steps, initial.list, next, {name, position, reverse});
      },
      "steps"_a, "initial"_a, "step"_a, "name"_a = "scan", nb::kw_only(), "position"_a = 0,
      "reverse"_a = false,
      "For each state, its value after each step, along the dimension `position`. "
      "`step(t, previous)` defines the next states from a list of the previous ones.");
  module.def("update", update<>, "base"_a, "start"_a, "part"_a, "name"_a = "update",
             "`base`, with the box that begins at `start` replaced by `part`.");
  module.def("in_place", in_place<>, "input"_a, "value"_a,
             "An output that takes no array: the call leaves `value` in the array of `input`.");
}

}  // namespace

nb::typed<nb::tuple, nb::any, nb::ellipsis> shape_of(const Shape& shape) {
  nb::list extents;
  for (const Expr& extent : shape) {
    const std::optional<int64_t> constant = extent.as_int();
    extents.append(constant ? nb::cast(*constant) : nb::cast(Expr(extent)));
  }
  return nb::tuple(extents);
}

std::vector<std::pair<Var, int64_t>> sizes_from(const nb::dict& sizes) {
  std::vector<std::pair<Var, int64_t>> all;
  for (const nb::handle item : sizes.items()) {
    all.emplace_back(expect<Var>(item[0], "a key must be what te.size returned"),
                     expect<int64_t>(item[1], "a size must be an int"));
  }
  return all;
}

void bind_tensors(nb::module_& module) {
  bind_tensor(module);
  bind_inputs(module);
  bind_definitions(module);
  module.def(
      "describe", [](const OneOrMore<Tensor>& outputs) { return describe(outputs.list); },
      "outputs"_a, "The definition of `outputs` and of every tensor that they need, as text.");
  module.def(
      "evaluate",
      [](const OneOrMore<Tensor>& outputs, const Inputs& inputs) {
        const auto arrays = inputs_from(inputs);
        const WithoutGil released;
        return evaluate(outputs.list, arrays);
      },
      "outputs"_a, "inputs"_a = nb::dict(),
      "The value of each output, with no schedule and no compiler. It is slow.");
}

}  // namespace tenter::python
