// Loop programs: what `lower` returns, and the pieces to write one by hand.
#include "bindings.h"

namespace tenter::python {

void bind_loop_ir(nb::module_& module) {
  nb::module_ pieces = module.def_submodule("ir", "The pieces to write a loop program by hand.");
  nb::class_<ir::Buffer>(pieces, "Buffer", "Dense, row-major memory.")
      .def(nb::init<std::string, Shape, DType>(), "name"_a, "shape"_a, "dtype"_a,
           "A new buffer. A parameter of shape () is a scalar argument.")
      .def(
          "__getitem__",
          [](const ir::Buffer& buffer, const OneOrMore<Expr>& at) { return buffer(at.list); },
          "indices"_a, "Loads the element at these indices.")
      .def("__iter__",
           [](const ir::Buffer&) {
             throw nb::type_error("a buffer has no elements to iterate over");
           })
      .def_prop_ro("name", &ir::Buffer::name, "The name it was given.")
      .def_prop_ro(
          "shape", [](const ir::Buffer& buffer) { return shape_of(buffer.shape()); },
          "Its extents: an int for each that is constant, and otherwise an Expr.")
      .def_prop_ro("dtype", &ir::Buffer::dtype, "The type of its elements.");
  nb::class_<ir::Stmt>(pieces, "Stmt", "An immutable statement.")
      .def(nb::init<>(), "The statement that does nothing.")
      .def("same_as", &ir::Stmt::same_as, "other"_a, "Whether the two are one statement.");

  pieces.def(
      "store",
      [](const ir::Buffer& buffer, const OneOrMore<Expr>& at, const Expr& value) {
        return ir::store(buffer, at.list, value);
      },
      "buffer"_a, "indices"_a, "value"_a, "Assigns one element.");
  pieces.def("loop", ir::loop, "variable"_a, "extent"_a, "body"_a,
             "Runs `body` with `variable` from 0 up to `extent`, in order.");
  pieces.def("when", ir::when, "condition"_a, "body"_a, "Runs `body` if `condition` holds.");
  pieces.def("allocate", ir::allocate, "buffer"_a, "scope"_a,
             "Gives `buffer` unwritten memory while `scope` runs.");
  pieces.def("sequence", ir::sequence, "statements"_a, "Runs the statements in order.");

  nb::class_<Function>(module, "Function", "A loop program. Printing it shows the loop IR.")
      .def(nb::init<std::string, std::vector<ir::Buffer>, ir::Stmt>(), "name"_a, "parameters"_a,
           "body"_a, "Verifies `body`. The parameters that it stores to are the outputs.")
      .def_prop_ro("name", &Function::name, "The name it was given.")
      .def("__repr__", [](const Function& function) { return to_string(function); });
}

}  // namespace tenter::python
