// What the bindings share: how Python's values become Tenter's, and the parts of the module.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "gil.h"
#include "tenter/tenter.h"

namespace tenter::python {

namespace nb = nanobind;
using namespace nb::literals;

using Tensors = std::vector<Tensor>;
using ReleasesGil = nb::call_guard<WithoutGil>;

/// A parameter that takes one item, or a sequence of them.
template <class T>
struct OneOrMore {
  std::vector<T> list;
};

/// A Python or NumPy number as a literal; nothing for any other object.
std::optional<Expr> literal_from(nb::handle number) noexcept;
/// The type that a name, or a dtype of NumPy, PyTorch or JAX, stands for.
std::optional<DType> dtype_from(nb::handle name) noexcept;
/// The elements of an Array, or of any object that speaks DLPack, with no copy.
Array array_from(nb::handle array);
/// The same for each of a sequence.
std::vector<Array> arrays_from(const std::vector<nb::object>& arrays);

/// An array for each of some placeholders.
using Inputs = nb::typed<nb::dict, Tensor, nb::any>;
std::vector<std::pair<Tensor, Array>> inputs_from(const nb::dict& inputs);
/// A value for each of some sizes.
using Sizes = nb::typed<nb::dict, Var, int64_t>;
std::vector<std::pair<Var, int64_t>> sizes_from(const nb::dict& sizes);

/// A shape as a tuple, in which a constant extent is an int.
nb::typed<nb::tuple, nb::any, nb::ellipsis> shape_of(const Shape& shape);

/// `value` as a T. Otherwise a TypeError that starts with `rule`.
template <class T>
T expect(nb::handle value, std::string_view rule) {
  try {
    return nb::cast<T>(value);
  } catch (const nb::cast_error&) {
    throw nb::type_error(fmt::format("{}, not {}", rule, nb::inst_name(value).c_str()).c_str());
  }
}

/// A row of a table of functions to bind.
template <class F>
struct Named {
  const char* name;
  F function;
  const char* doc;
};

/// The parameter `target`, which is this machine's CPU by default.
inline auto host_by_default() { return "target"_a.sig("Target.host()") = Target::host(); }

/// Lets other threads run during `work`.
template <class Work>
auto without_gil(const Work& work) {
  const WithoutGil released;
  return work();
}

/// The same, where `work` gets a copy since they may change `schedule`.
template <class Work>
auto on_copy_without_gil(Schedule schedule, const Work& work) {
  return without_gil([&] { return work(schedule); });
}

void bind_expressions(nb::module_& module);
void bind_arrays(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_gradients(nb::module_& module);
void bind_loop_ir(nb::module_& module);
void bind_schedules(nb::module_& module);
void bind_targets(nb::module_& module);
void bind_kernels(nb::module_& module);
void bind_tuning(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_watch(nb::module_& module);

/// Calls `kernel` on arrays and numbers.
void call_kernel(const Kernel& kernel, const nb::args& arguments);

}  // namespace tenter::python

// NOLINTBEGIN(readability-identifier-naming): nanobind chooses these names.
namespace nanobind::detail {

/// Takes an instance of a bound class, or whatever `Convert` can make one from.
template <class T, std::optional<T> (*Convert)(handle) noexcept>
struct converting_caster : type_caster_base<T> {
  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    if (type_caster_base<T>::from_python(source, flags, cleanup)) return true;
    std::optional<T> converted = cleanup != nullptr ? Convert(source) : std::nullopt;
    if (!converted) return false;
    const handle made = this->from_cpp(std::move(*converted), rv_policy::move, cleanup);
    if (!made.is_valid()) return false;
    cleanup->append(made.ptr());
    return type_caster_base<T>::from_python(made, flags, cleanup);
  }
};

template <>
struct type_caster<tenter::Expr> : converting_caster<tenter::Expr, tenter::python::literal_from> {
  static constexpr auto Name = io_name("tenter._core.Expr | float", "tenter._core.Expr");
};

template <>
struct type_caster<tenter::DType> : converting_caster<tenter::DType, tenter::python::dtype_from> {
  static constexpr auto Name = io_name("tenter._core.DType | typing.Any", "tenter._core.DType");
};

template <class T>
struct type_caster<tenter::python::OneOrMore<T>> {
  using One = make_caster<T>;
  using More = make_caster<std::vector<T>>;
  NB_TYPE_CASTER(tenter::python::OneOrMore<T>, union_name(One::Name, More::Name))

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    if (One one; !source.is_none() && one.from_python(source, flags, cleanup)) {
      value.list = {one.operator cast_t<T>()};
      return true;
    }
    More more;
    if (!more.from_python(source, flags, cleanup)) return false;
    value.list = std::move(more.value);
    return true;
  }
};

}  // namespace nanobind::detail
// NOLINTEND(readability-identifier-naming)
