// Types, scalar expressions and reductions.
#include "bindings.h"

namespace tenter::python {
namespace {

// Each type, with the name that NumPy and PyTorch give it.
constexpr std::pair<DType, std::string_view> kDTypeNames[] = {
    {boolean, "bool"}, {i8, "int8"},       {i16, "int16"},  {i32, "int32"},  {i64, "int64"},
    {u8, "uint8"},     {u16, "uint16"},    {u32, "uint32"}, {u64, "uint64"}, {f16, "float16"},
    {f32, "float32"},  {bf16, "bfloat16"}, {f64, "float64"}};

using Binary = Expr (*)(const Expr&, const Expr&);
using Unary = Expr (*)(const Expr&);
using ReduceAxes = OneOrMore<Axis>;

bool both_boolean(const Expr& a, const Expr& b) {
  return a.dtype() == boolean && b.dtype() == boolean;
}

bool both_integer(const Expr& a, const Expr& b) {
  return a.dtype().is_integer() && b.dtype().is_integer();
}

Expr true_divide(const Expr& a, const Expr& b) {
  if (!both_integer(a, b)) return a / b;
  throw nb::type_error(
      "`/` on two integer expressions is ambiguous. Write `//` to round down, or te.cast one of "
      "them to a float type");
}

// As in Python, a whole power of an integer is an integer. A square is exact either way.
Expr power(const Expr& base, const Expr& exponent) {
  const int64_t times = exponent.as_int().value_or(-1);
  if (times == 2) return base * base;
  if (times < 0 || !base.dtype().is_integer()) return pow(base, exponent);
  Expr result = cast(base.dtype(), 1), square = base;
  for (int64_t rest = times; rest > 0; rest /= 2, square *= square) {
    if (rest % 2 == 1) result *= square;
  }
  return result;
}

// Tuples and dicts compare their items, so `n == n` must have an answer.
bool truth_of(const Expr& condition) {
  if (const auto known = simplify(cast(i64, cast(boolean, condition))).as_int()) return *known != 0;
  throw nb::type_error(
      "an expression has no value while it is being defined, so it cannot stand in `if`, `and`, "
      "`or`, `not`, `min`, `max` or `a < b < c`. Use te.select(condition, a, b); `&`, `|` and `~` "
      "with brackets around comparisons; te.minimum and te.maximum");
}

// nanobind does not see a constructor in `__init__` if its class has a caster of our own.
template <class T>
void construct(nb::handle self, T value) {
  if (!self.type().is(nb::type<T>()) || nb::inst_ready(self)) {
    throw nb::type_error("__init__ needs a new instance of its own class");
  }
  new (nb::inst_ptr<T>(self)) T(std::move(value));
  nb::inst_mark_ready(self);
}

// As in Python: `floor(a / b)` can be one too high, where the quotient rounds up.
Expr floor_divide(const Expr& a, const Expr& b) {
  if (both_integer(a, b)) return a / b;
  const Expr rest = trunc_mod(a, b), whole = round((a - rest) / b);
  return select(b == 0, a / b, select(rest != 0 && (b < 0) != (rest < 0), whole - 1, whole));
}

void bind_dtype(nb::module_& module) {
  nb::class_<DType> type(module, "DType", "The type of an expression or of an array's elements.");
  nb::enum_<DType::Kind>(type, "Kind", "How the bits are read.")
      .value("Bool", DType::Kind::Bool)
      .value("Signed", DType::Kind::Signed)
      .value("Unsigned", DType::Kind::Unsigned)
      .value("Float", DType::Kind::Float)
      .value("BrainFloat", DType::Kind::BrainFloat);
  const auto long_name = [](DType dtype) {
    return std::ranges::find(kDTypeNames, dtype, [](auto row) { return row.first; })->second;
  };
  const auto named = [](nb::handle self, nb::handle name) {
    construct(self, expect<DType>(name, "a type must be one of Tenter's, or the name of one"));
  };
  type.def("__init__", named, "name"_a, "From \"f32\", \"float32\", or a NumPy or PyTorch dtype.")
      .def_prop_ro("kind", &DType::kind, "The family that it belongs to.")
      .def_prop_ro("bits", &DType::bits, "The bits that an element takes in memory.")
      .def_prop_ro("bytes", &DType::bytes, "The bytes that an element takes in memory.")
      .def_prop_ro("is_float", &DType::is_float, "Whether it is f16, bf16, f32 or f64.")
      .def_prop_ro("is_integer", &DType::is_integer, "Whether it is an integer. A boolean is not.")
      .def_prop_ro("name", &DType::name, "The name of its constant, such as \"f32\".")
      .def_prop_ro("long_name", long_name, "Its name in NumPy and PyTorch, such as \"float32\".")
      .def(
          "__eq__",
          [](DType a, nb::handle b) { return nb::isinstance<DType>(b) && a == nb::cast<DType>(b); },
          "other"_a.none())
      .def("__hash__", [](DType dtype) { return dtype.bits() + static_cast<int>(dtype.kind()); })
      .def("__reduce__",
           [](DType dtype) {
             return nb::make_tuple(nb::type<DType>(), nb::make_tuple(dtype.name()));
           })
      .def("__repr__", &DType::name);
  for (const auto& [dtype, name] : kDTypeNames) {
    module.attr(std::string(dtype.name()).c_str()) = DType(dtype);
  }
}

void bind_expr(nb::module_& module) {
  nb::class_<Expr> expr(module, "Expr", "An immutable scalar expression.");
  const auto literal = [](nb::handle self, nb::handle number) {
    construct(self, expect<Expr>(number, "a literal must be a number that fits in 64 bits"));
  };
  expr.def("__init__", literal, "literal"_a, "A literal.")
      .def_prop_ro("dtype", &Expr::dtype, "The type of its value.")
      .def("as_int", &Expr::as_int, "The value of an integer constant, or else None.")
      .def("same_as", &Expr::same_as, "other"_a, "Whether the two are the very same expression.")
      .def("__bool__", truth_of)
      .def("__hash__", [](const Expr& e) { return std::hash<const void*>()(e.operator->()); })
      .def("__repr__", [](const Expr& e) { return to_string(e); })
      .def("__neg__", [](const Expr& e) { return -e; })
      .def("__pos__", [](const Expr& e) { return e; })
      .def("__abs__", [](const Expr& e) { return abs(e); })
      .def("__invert__", [](const Expr& e) { return e.dtype() == boolean ? !e : ~e; });
  expr.attr("__array_ufunc__") = nb::none();  // so that a NumPy number leaves an operator to us

  using A = const Expr&;
  const std::pair<std::string, Binary> arithmetic[] = {
      {"add", [](A a, A b) { return a + b; }},
      {"sub", [](A a, A b) { return a - b; }},
      {"mul", [](A a, A b) { return a * b; }},
      {"truediv", true_divide},
      {"floordiv", floor_divide},
      {"mod", [](A a, A b) { return a % b; }},
      {"pow", power},
      {"and", [](A a, A b) { return both_boolean(a, b) ? a && b : a & b; }},
      {"or", [](A a, A b) { return both_boolean(a, b) ? a || b : a | b; }},
      {"xor", [](A a, A b) { return a ^ b; }},
      {"lshift", [](A a, A b) { return a << b; }},
      {"rshift", [](A a, A b) { return a >> b; }}};
  for (const auto& [name, function] : arithmetic) {
    expr.def(("__" + name + "__").c_str(), function, nb::is_operator());
    expr.def(("__r" + name + "__").c_str(), [apply = function](A a, A b) { return apply(b, a); },
             nb::is_operator());
  }
  const std::pair<const char*, Binary> comparisons[] = {
      {"__lt__", [](A a, A b) { return a < b; }},  {"__le__", [](A a, A b) { return a <= b; }},
      {"__gt__", [](A a, A b) { return a > b; }},  {"__ge__", [](A a, A b) { return a >= b; }},
      {"__eq__", [](A a, A b) { return a == b; }}, {"__ne__", [](A a, A b) { return a != b; }}};
  for (const auto& [name, function] : comparisons) expr.def(name, function, nb::is_operator());

  nb::class_<Var, Expr>(module, "Var", "A variable. Its name is only for printing.")
      .def(nb::init<std::string>(), "name"_a, "A new i64 variable.")
      .def_prop_ro("name", &Var::name, "The name it was given.");
  nb::class_<Axis, Var>(module, "Axis", "An index of a tensor, a reduce axis, or a loop.")
      .def_prop_ro("extent", &Axis::extent, "How many values it takes.");
}

void bind_functions(nb::module_& module) {
  using A = const Expr&;
  const Named<Unary> unary[] = {
      {"abs", abs, "The magnitude."},
      {"sign", [](A x) { return sign(x); }, "-1 or 1. A zero or a NaN is left as it is."},
      {"floor", floor, "Rounds down."},
      {"ceil", ceil, "Rounds up."},
      {"round", round, "Rounds to the nearest whole number, and halves to the even one."},
      {"sqrt", sqrt, "The square root."},
      {"rsqrt", [](A x) { return rsqrt(x); }, "`1 / sqrt(x)`."},
      {"exp", exp, "e to the power x."},
      {"expm1", [](A x) { return expm1(x); }, "`exp(x) - 1`, accurate near 0."},
      {"log", log, "The natural logarithm."},
      {"log1p", [](A x) { return log1p(x); }, "`log(1 + x)`, accurate near 0."},
      {"sigmoid", [](A x) { return sigmoid(x); }, "`1 / (1 + exp(-x))`, with no overflow."},
      {"softplus", [](A x) { return softplus(x); }, "`log(1 + exp(x))`, with no overflow."},
      {"sinh", [](A x) { return sinh(x); }, "The hyperbolic sine."},
      {"cosh", [](A x) { return cosh(x); }, "The hyperbolic cosine."},
      {"tanh", tanh, "The hyperbolic tangent."},
      {"erf", erf, "The error function."},
      {"erfc", [](A x) { return erfc(x); }, "`1 - erf(x)`, accurate for a large x."},
      {"sin", sin, "The sine of an angle in radians."},
      {"cos", cos, "The cosine of an angle in radians."},
      {"tan", [](A x) { return tan(x); }, "The tangent of an angle in radians."},
      {"asin", [](A x) { return asin(x); }, "The angle from -pi / 2 to pi / 2 whose sine is x."},
      {"acos", [](A x) { return acos(x); }, "The angle from 0 to pi whose cosine is x."},
      {"atan", [](A x) { return atan(x); }, "The angle from -pi / 2 to pi / 2 whose tangent is x."},
      {"isnan", isnan, "Whether x is a NaN."},
      {"isinf", [](A x) { return isinf(x); }, "Whether x is infinite, of either sign."}};
  for (const auto& [name, function, doc] : unary) module.def(name, function, "x"_a, doc);

  const Named<Binary> binary[] = {
      {"minimum", minimum, "The smaller of two values. NaN propagates."},
      {"maximum", maximum, "The larger of two values. NaN propagates."},
      {"pow", pow, "a to the power b, as C's pow."},
      {"atan2", [](A a, A b) { return atan2(a, b); }, "The angle of the point (b, a)."},
      {"trunc_div", [](A a, A b) { return trunc_div(a, b); }, "`a / b` rounded toward zero."},
      {"trunc_mod", [](A a, A b) { return trunc_mod(a, b); }, "The remainder with the sign of a."}};
  for (const auto& [name, function, doc] : binary) module.def(name, function, "a"_a, "b"_a, doc);

  using Ternary = Expr (*)(A, A, A);
  module.def("select", Ternary{select}, "condition"_a, "then"_a, "otherwise"_a,
             "`then` where the condition holds, else `otherwise`. It guards the reads in both.");
  module.def("clamp", Ternary{clamp}, "value"_a, "low"_a, "high"_a,
             "`minimum(maximum(value, low), high)`.");
  module.def("fma", Ternary{[](A a, A b, A c) { return fma(a, b, c); }}, "a"_a, "b"_a, "c"_a,
             "`a * b + c`, rounded once.");
  module.def("cast", cast, "dtype"_a, "value"_a,
             "Converts. A float to an integer truncates and saturates, and NaN gives 0.");
  module.def(
      "bitcast", [](DType dtype, A value) { return bitcast(dtype, value); }, "dtype"_a, "value"_a,
      "The same bits, read as another type of the same width.");
  module.def(
      "simplify",
      [](A expr, const nb::typed<nb::dict, Var, std::pair<int64_t, int64_t>>& given) {
        std::vector<Range> ranges;
        for (const nb::handle item : given.items()) {
          const auto [begin, end] =
              expect<std::pair<int64_t, int64_t>>(item[1], "a range must be (begin, end)");
          ranges.push_back({expect<Var>(item[0], "a key must be a Var"), begin, end});
        }
        return simplify(expr, ranges);
      },
      "expr"_a, "given"_a = nb::dict(),
      "An expression with the same value wherever each variable is in its `given` (begin, end).");
  module.def("structurally_equal", structurally_equal, "a"_a, "b"_a,
             "Whether the two are equal up to the names of bound variables.");
  module.def("structural_hash", structural_hash, "expr"_a,
             "A hash that agrees with `structurally_equal`, and is the same on every run.");
}

Reducer reducer_from(const OneOrMore<Expr>& identity, std::function<nb::object(Tuple, Tuple)> f) {
  if (!f) throw nb::type_error("`combine` must be a function");
  return {identity.list, [combine = std::move(f)](const Tuple& a, const Tuple& b) {
            const WithGil held;
            return expect<OneOrMore<Expr>>(combine(a, b), "`combine` must return expressions").list;
          }};
}

void bind_reductions(nb::module_& module) {
  module.def("reduce_axis", nb::overload_cast<const Expr&, std::string>(reduce_axis), "extent"_a,
             "name"_a = "k", "An axis to reduce over, from 0 up to `extent`.");
  module.def("reduce_axis", nb::overload_cast<const Expr&, const Expr&, std::string>(reduce_axis),
             "begin"_a, "end"_a, "name"_a = "k",
             "An axis from `begin` up to `end`, which may depend on indices or on data.");

  const Named<Expr (*)(const Expr&, const Axes&, const ReduceOptions&)> reductions[] = {
      {"sum", sum, "The sum of `source` over `axes`, from `init`, at the points `where` holds."},
      {"prod", prod, "The product; 1 for no points. See `sum`."},
      {"max", max, "The largest value; the type's lowest for no points. See `sum`."},
      {"min", min, "The smallest value; the type's highest for no points. See `sum`."},
      {"all", all, "Whether a condition holds at every point. See `sum`."},
      {"any", any, "Whether a condition holds at some point. See `sum`."}};
  for (const auto& [name, function, doc] : reductions) {
    module.def(
        name,
        [reduce = function](const Expr& source, const ReduceAxes& axes,
                            const std::optional<Expr>& init, const std::optional<Expr>& where) {
          return reduce(source, axes.list, {init, where});
        },
        "source"_a, "axes"_a, nb::kw_only(), "init"_a = nb::none(), "where"_a = nb::none(), doc);
  }
  module.def("argmax", argmax, "source"_a, "axis"_a,
             "The value of `axis` at the first NaN, or else at the first largest value.");
  module.def("argmin", argmin, "source"_a, "axis"_a,
             "The value of `axis` at the first NaN, or else at the first smallest value.");

  nb::class_<Reducer>(module, "Reducer", "A reduction of your own, over one value or several.")
      .def(nb::new_(&reducer_from), "identity"_a, "combine"_a,
           "`combine` maps two lists of values to one. You promise that it is associative and "
           "commutative, and that `identity` is its identity.")
      .def(
          "__call__",
          [](const Reducer& reducer, const OneOrMore<Expr>& sources, const ReduceAxes& axes,
             const OneOrMore<Expr>& init, const std::optional<Expr>& where) {
            return reducer(sources.list, axes.list, {init.list, where});
          },
          "sources"_a, "axes"_a, nb::kw_only(), "init"_a = nb::tuple(), "where"_a = nb::none(),
          "Each component of `sources` combined over `axes`.");
}

}  // namespace

std::optional<Expr> literal_from(nb::handle number) noexcept try {
  if (PyBool_Check(number.ptr())) return number.is(Py_True);
  if (PyFloat_Check(number.ptr())) return PyFloat_AS_DOUBLE(number.ptr());
  if (PyLong_Check(number.ptr())) {
    if (int64_t whole = 0; nb::try_cast(number, whole)) return whole;
    if (uint64_t large = 0; nb::try_cast(number, large)) return large;
    return std::nullopt;
  }
  // NumPy's numbers, but not its arrays, whose values would be frozen unawares.
  if (!nb::hasattr(number, "item") || nb::hasattr(number, "__len__")) return std::nullopt;
  const nb::object plain = number.attr("item")();
  if (!PyFloat_Check(plain.ptr()) && !PyLong_Check(plain.ptr())) return std::nullopt;
  return literal_from(plain);
} catch (const std::exception&) {
  return std::nullopt;
}

std::optional<DType> dtype_from(nb::handle name) noexcept try {
  const nb::str text(name.is_type() ? nb::getattr(name, "__name__") : nb::borrow(name));
  const auto whole = nb::cast<std::string_view>(text);
  const std::string_view last = whole.substr(whole.rfind('.') + 1);  // of "torch.float32"
  for (const auto& [dtype, long_name] : kDTypeNames) {
    if (last == dtype.name() || last == long_name) return dtype;
  }
  return std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

void bind_expressions(nb::module_& module) {
  bind_dtype(module);
  bind_expr(module);
  bind_functions(module);
  bind_reductions(module);
}

}  // namespace tenter::python
