// Makes random programs: stencils, pads, strides, gathers, scatters, and reductions of every kind.
#include "fuzz/program.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "interpret/scalar.h"
#include "ir/dtypes.h"
#include "ir/operation.h"
#include "ir/scan.h"
#include "ir/walk.h"
#include "tenter/scan.h"
#include "tenter/scatter.h"
#include "tenter/state.h"

namespace tenter::fuzz {
namespace {

constexpr int64_t kMostElements = 200, kMostPoints = 900;  // of one stage, to keep a case quick
constexpr double kLargestState = 30;

/// An extent, and its value with this program's data.
struct Dim {
  Expr extent;
  int64_t value;
  int mark = 0;  ///< a read of a marked dimension mostly takes the index that has the same mark
};

/// An index expression that lies in [0, range).
struct Index {
  Expr expr;
  Dim range;
};

/// A value. If it is a finite float, it is whole and its magnitude is at most `bound`.
struct Operand {
  Expr expr;
  double bound;
};

/// A tensor that later stages may read.
struct Source {
  Tensor tensor;
  std::vector<Dim> dims;
  double bound;
};

/// The indices in scope.
using Indices = std::vector<Index>;

Dim fixed(int64_t value) { return {value, value}; }

int64_t points_in(const Indices& scope) {
  int64_t points = 1;
  for (const Index& index : scope) points *= std::max<int64_t>(index.range.value, 1);
  return points;
}

/// The magnitude up to which `dtype` holds every whole number.
double exact_up_to(DType dtype) { return dtype == bf16 ? 256 : dtype == f16 ? 2048 : 1 << 24; }

class Generator {
 public:
  Generator(const Genes& genes, const ProgramOptions& options)
      : choose_(genes),
        smooth_(options.smooth),
        rounds_(options.rounds),
        scans_(options.scans),
        prefixes_(options.prefixes),
        state_(options.state),
        data_(choose_.below(1000)) {
    for (const char* name : {"m", "n", "p"}) {
      const int64_t value = choose_.pick({4, 1, 2, 3, 5, 7, 8, 6, 9, 13, 16, 17, 3, 5, 11, 33, 0});
      dims_.push_back(fixed(value));
      if (!choose_.one_in(5)) continue;
      const Var symbol = size(name);
      dims_.back().extent = symbol;
      program_.sizes.emplace_back(symbol, value);
      input({dims_.back()}, i8, 0, 1);
    }
    dims_.push_back({dims_[0].extent + 2, dims_[0].value + 2});
    usual_ = smooth_ ? f64 : choose_.pick({i32, f32, f32, any_dtype()});
    if (rounds_) usual_ = choose_.pick({f32, f32, f32, f32, f64, f64, f16, bf16});
    program_.rounds = rounds_;
    has_specials_ = !smooth_ && choose_.one_in(6);
    program_.has_stray_index = !smooth_ && choose_.one_in(30);
    for (int count = state_ ? choose_.pick({1, 1, 2, 3}) : 0; count > 0; --count) {
      const std::vector<Dim> dims = !states_.empty() && !choose_.one_in(3)
                                        ? states_[0].dims
                                        : some_dims(choose_.pick({1, 2, 2, 2, 3, 1, 0}));
      states_.push_back({input(dims, usual_, -4, 5, false), dims, 4});
    }
    sources_ = states_;
  }

  void add_stage(const Genes& genes, bool is_last) {
    choose_ = Choices(genes);
    if (scans_ && (marks_ == 0 ? is_last || !choose_.one_in(8) : choose_.one_in(8)))
      return add_scan();
    std::vector<Dim> dims = some_dims(choose_.pick({1, 2, 2, 2, 3, 1, 2, 3, 0}));
    if (!sources_.empty() && choose_.one_in(3)) dims = sources_.back().dims;
    if (state_ && !choose_.one_in(4)) dims = choose_.pick(states_).dims;
    if (marks_ > 0 && !choose_.one_in(3)) {
      dims = sources_.back().dims;
      std::erase_if(dims, [&](const Dim& dim) { return choose_.one_in(dim.mark == 0 ? 2 : 5); });
      dims = choose_.shuffled(dims);
    }
    add_tensor(dims);
  }

  Program finish() {
    std::erase(program_.outputs, sources_.back().tensor);
    program_.outputs.push_back(sources_.back().tensor);
    for (const Source& state : states_) overwrite(state.tensor);
    return program_;
  }

 private:
  /// Leaves one of the later tensors that fit in the array of `state`.
  void overwrite(const Tensor& state) {
    for (size_t at = sources_.size(); at-- > states_.size();) {
      const Tensor& value = sources_[at].tensor;
      const bool is_taken = std::ranges::any_of(program_.outputs, [&](const Tensor& output) {
        return output->overwrites && output.inputs()[0] == value;
      });
      if (value.dtype() != state.dtype() ||
          !std::ranges::equal(value.shape(), state.shape(), ir::ByIdentity()) ||
          (data_() % 6 == 0) != is_taken)
        continue;
      if (data_() % 6 != 0) std::erase(program_.outputs, value);
      const size_t place = data_() % (program_.outputs.size() + 1);
      program_.outputs = ir::inserted(program_.outputs, place, in_place(state, value));
      return;
    }
  }

  void add_update() {
    const Source base = choose_.one_in(2) ? choose_.pick(sources_) : sources_.back();
    std::vector<Dim> dims = base.dims;
    Tuple start;
    for (Dim& dim : dims) {
      const int64_t whole = dim.value;
      if (!choose_.one_in(3))
        dim = fixed(std::min(whole, choose_.pick<int64_t>({1, 1, 2, 5, 9, 0})));
      const int64_t places = whole - dim.value + 1, stray = program_.has_stray_index ? 1 : 0;
      start.push_back(choose_.one_in(2) ? Expr(choose_.below(places))
                                        : input({}, i32, -stray, places + stray)());
    }
    double bound = base.bound;
    const auto body = [&](const Tuple& axes) {
      const Operand element = value(scope_of(axes, dims), 1, base.tensor.dtype());
      bound = std::max(bound, element.bound);
      return element.expr;
    };
    const std::string name = next_name();
    const Tensor part = compute(extents(dims), body, name + "part");
    sources_.push_back({update(base.tensor, start, part, name), base.dims, bound});
  }

  std::string next_name() { return "T" + std::to_string(scans_ ? names_++ : sources_.size()); }

  void add_tensor(const std::vector<Dim>& dims) {
    if (state_ && choose_.one_in(3)) return add_update();
    const std::string name = next_name();
    const int64_t kind = choose_.below(10);
    if (kind == 9) return add_scatter(name, dims);

    const int depth = scans_ ? 1 : 2;
    std::vector<Operand> results;
    const auto body = [&](const std::vector<Expr>& axes) {
      const Indices scope = scope_of(axes, dims);
      if (kind == 8 && !smooth_) {
        results = choose_.one_in(3) ? std::vector{value(scope, 1, usual_), value(scope, 1, i32)}
                                    : tuple_reduction(scope);
      } else {
        results = {kind >= (rounds_ ? 6 : 4) ? reduction(scope, depth, next_dtype())
                                             : value(scope, depth, next_dtype())};
      }
      Tuple values;
      for (const Operand& result : results) values.push_back(result.expr);
      return values;
    };
    const auto single = [&](const std::vector<Expr>& axes) { return body(axes)[0]; };
    const std::vector<Tensor> made = kind == 8 && !smooth_
                                         ? compute_tuple(extents(dims), body, name)
                                         : std::vector{compute(extents(dims), single, name)};
    for (size_t at = 0; at < made.size(); ++at) {
      sources_.push_back({made[at], dims, results[at].bound});
    }
    if (choose_.one_in(12) && steps_.empty()) program_.outputs.push_back(made[0]);
  }

  /// The marked dimensions of a scan and a few others, in any order.
  std::vector<Dim> step_dims(std::vector<Dim> dims) {
    int64_t room = kMostElements / points_in(steps_);
    for (const Dim& dim : dims) room /= std::max<int64_t>(dim.value, 1);
    if (choose_.one_in(dims.size() == 2 ? 3 : 2)) dims.push_back(dim_within(room));
    return choose_.shuffled(dims);
  }

  /// A state's value, which must stay so small that no sum of a later step is rounded.
  Tensor state_tensor(const std::vector<Dim>& dims,
                      const std::function<Operand(const Indices&)>& body) {
    const auto bounded = [&](const Tuple& axes) {
      const Expr x = at_most(body(scope_of(axes, dims)), kLargestState).expr;
      return smooth_ ? sin(x) : x;
    };
    return compute(extents(dims), bounded, next_name());
  }

  std::vector<Tensor> define_step(const std::vector<Source>& states,
                                  const std::vector<Dim>& marked) {
    sources_.insert(sources_.end(), states.begin(), states.end());
    for (int count = choose_.pick({0, 0, 0, 1, 1, 2}); count > 0; --count) {
      steps_.size() == 1 && choose_.one_in(12) ? add_scan() : add_tensor(step_dims(marked));
    }
    std::vector<Tensor> next;
    for (const Source& state : states) {
      const DType dtype = state.tensor.dtype();
      const Source other = choose_.pick(states);
      if (choose_.one_in(6) && other.tensor.dtype() == dtype &&
          std::ranges::equal(other.tensor.shape(), state.tensor.shape(), ir::ByIdentity())) {
        next.push_back(other.tensor);
        continue;
      }
      next.push_back(state_tensor(state.dims, [&](const Indices& scope) {
        const Operand own = read_source(scope, choose_.one_in(3) ? other : state);
        const Operand rest = choose_.one_in(5)
                                 ? reduction(scope, 1, dtype)
                                 : value(scope, static_cast<int>(choose_.below(2)), dtype);
        return operation(own.expr.dtype() == dtype ? own : converted(own, dtype), rest);
      }));
      sources_.push_back({next.back(), state.dims, kLargestState});
    }
    return next;
  }

  void add_scan() {
    Dim steps = dim_within(steps_.empty() ? 9 : 3);
    steps.mark = ++marks_;
    std::vector<Dim> marked;
    int64_t room = kMostElements / 2 / points_in(steps_) / std::max<int64_t>(steps.value, 1);
    for (int count = choose_.pick({1, 1, 2, 0, 1, 2}); count > 0; --count) {
      marked.push_back(dim_within(room));
      marked.back().mark = ++marks_;
      room /= std::max<int64_t>(marked.back().value, 1);
    }
    std::vector<Source> states;
    std::vector<Tensor> initial;
    for (int count = choose_.pick({1, 1, 1, 1, 2, 2, 2, 3}); count > 0; --count) {
      steps_.push_back({0, steps});  // it takes room
      const std::vector<Dim> dims =
          !states.empty() && choose_.one_in(2) ? states[0].dims : step_dims(marked);
      steps_.pop_back();
      const DType dtype = next_dtype();
      initial.push_back(
          state_tensor(dims, [&](const Indices& scope) { return leaf(scope, dtype); }));
      states.push_back({initial.back(), dims, kLargestState});
    }
    ScanOptions options{next_name(), static_cast<size_t>(choose_.below(marked.size() + 1))};
    options.reverse = choose_.one_in(3);
    const std::vector<Source> outside = sources_;
    const auto step = [&](const Var& t, const std::vector<Tensor>& previous) {
      steps_.push_back({t, steps});
      for (size_t s = 0; s < states.size(); ++s) states[s].tensor = previous[s];
      return define_step(states, marked);
    };
    const std::vector<Tensor> results = scan(steps.extent, initial, step, options);
    steps_.pop_back();
    sources_ = outside;
    for (size_t s = 0; s < states.size(); ++s) {
      states[s].tensor = results[s];
      states[s].dims = ir::inserted(states[s].dims, options.position, steps);
      if (choose_.one_in(5) && steps_.empty()) program_.outputs.push_back(results[s]);
    }
    for (const Source& state : choose_.shuffled(states)) sources_.push_back(state);
  }

  static Shape extents(const std::vector<Dim>& dims) {
    Shape shape;
    for (const Dim& dim : dims) shape.push_back(dim.extent);
    return shape;
  }

  Indices scope_of(const std::vector<Expr>& axes, const std::vector<Dim>& dims) const {
    Indices scope = steps_;
    for (size_t d = 0; d < axes.size(); ++d) scope.push_back({axes[d], dims[d]});
    return scope;
  }

  DType any_dtype() { return ir::kDTypes[1 + choose_.below(std::size(ir::kDTypes) - 1)]; }
  DType next_dtype() {
    if (smooth_ || !choose_.one_in(5)) return usual_;
    if (rounds_) return choose_.pick({f32, f64, f16, bf16, i32});
    return choose_.one_in(8) ? boolean : any_dtype();
  }

  Dim dim_within(int64_t room) {
    const Dim dim = choose_.pick(dims_);
    return dim.value <= room ? dim : fixed(std::clamp<int64_t>(room, 1, 3));
  }

  std::vector<Dim> some_dims(int64_t rank) {
    std::vector<Dim> dims;
    for (int64_t room = kMostElements; rank-- > 0;
         room /= std::max<int64_t>(dims.back().value, 1)) {
      dims.push_back(dim_within(room));
    }
    return dims;
  }

  /// Mostly a number that fills its mantissa. The others are masks, and few enough to tie often.
  double rounding_number() {
    constexpr std::array kAwkward = {-1e9, -1e9, -1e30, -6e4, 0.0, 0.0, -0.0, 0.1, 0.1, 1.0, 3e-39};
    if (data_() % 3 == 0) return kAwkward[data_() % kAwkward.size()];
    return static_cast<double>(data_() >> 11) * 0x1p-50 - 4;
  }

  /// A new input. Integers, and floats unless they are smooth or round, are whole and in [low,
  /// high).
  Tensor input(const std::vector<Dim>& dims, DType dtype, int64_t low, int64_t high,
               bool may_stride = true) {
    std::vector<int64_t> shape;
    for (const Dim& dim : dims) shape.push_back(dim.value);
    const Array array(shape, dtype);
    const interpret::Type type = interpret::type_of(dtype);
    for (int64_t at = 0; at < array.size(); ++at) {
      interpret::Scalar element{low + static_cast<int64_t>(data_() % (high - low))};
      if (has_specials_ && low < 0 && dtype.is_integer() && data_() % 4 == 0) {
        element.bits = static_cast<int64_t>((data_() << (dtype.bits() - 2)) + data_() % 3 - 1);
      }
      element = interpret::convert(interpret::Type::I64, type, element);
      if (smooth_ && dtype == f64) element.real = static_cast<double>(data_() % 2001) / 1000 - 1;
      if (rounds_ && dtype.is_float()) {
        element = interpret::convert(interpret::Type::F64, type, {.real = rounding_number()});
      }
      if (has_specials_ && dtype.is_float() && data_() % 24 == 0) {
        element.real = std::array{NAN, INFINITY, -INFINITY}[data_() % 3];
      }
      write_element(type, static_cast<std::byte*>(array.data()) + at * dtype.bytes(), element);
    }
    const std::string name =
        "X" + std::to_string(program_.inputs.size() + program_.constants.size());
    const auto is_fixed = [](const Dim& dim) { return dim.extent.as_int().has_value(); };
    if (state_ && may_stride && std::ranges::all_of(dims, is_fixed) && data_() % 2 == 0)
      return program_.constants.emplace_back(constant(array, name));
    const PlaceholderOptions options{.strided = state_ && may_stride && data_() % 3 == 0};
    return program_.inputs.emplace_back(placeholder(extents(dims), dtype, name, options), array)
        .first;
  }

  /// The later indices are the likelier, so that a reduction's source tends to use its axes.
  Index variable(const Indices& scope) {
    if (scope.empty()) return {0, fixed(1)};
    return choose_.one_in(3) ? scope.back() : choose_.pick(scope);
  }

  /// An index that comes from data, and is less than `range` unless the program has stray ones.
  Expr loaded_index(const Indices& scope, int64_t range) {
    const Index at = variable(scope);
    const DType dtype = range < 100 ? choose_.pick({i32, i64, u8}) : i32;
    return cast(i64, input({at.range}, dtype, 0, range)(at.expr));
  }

  Index index(const Indices& scope, const Index& v) {
    const auto& [extent, value, mark] = v.range;
    const int64_t form = choose_.below(scans_ ? 50 : 20), c = 2 + choose_.below(2);
    const Index w = variable(scope);
    switch (form) {
      case 11: return {v.expr + (c - 1), {extent + (c - 1), value + c - 1}};
      case 12:
      case 13: return {v.expr + w.expr, {extent + w.range.extent, value + w.range.value}};
      case 14: return {v.expr * c, {extent * c, value * c}};
      case 15:
        return {v.expr * c + w.expr, {extent * c + w.range.extent, value * c + w.range.value}};
      case 16: return {v.expr / c, {extent / c + 1, value / c + 1}};
      case 17: return {v.expr % c, fixed(c)};
      case 18: return {extent - 1 - v.expr, v.range};
      case 19: return {c - 2, fixed(c - 1)};
      default: return v;
    }
  }

  /// An index for a dimension of an existing tensor. `guard` gains what keeps it in range.
  Expr index_into(const Indices& scope, const Dim& dim, Indices& unused, Expr& guard) {
    if (dim.mark != 0 && !choose_.one_in(16)) {
      const auto same =
          std::ranges::find(scope, dim.mark, [](const Index& v) { return v.range.mark; });
      if (same != scope.end()) return same->expr;
      if (dim.value > 1 && choose_.one_in(2)) return dim.extent - 1 - choose_.below(2);
    }
    if (dim.value > 0 && choose_.one_in(14)) {
      return loaded_index(scope, dim.value + (program_.has_stray_index ? 1 : 0));
    }
    const auto match = std::ranges::find_if(
        unused, [&](const Index& v) { return v.range.extent.same_as(dim.extent); });
    const bool matches = match != unused.end() && !choose_.one_in(5);
    const Index at = index(scope, matches ? *match : variable(scope));
    if (matches) unused.erase(match);
    const int64_t shift = choose_.one_in(6) ? 1 + choose_.below(2) : 0;
    const bool fits =
        std::max<int64_t>(at.range.value, 1) <= dim.value || at.range.extent.same_as(dim.extent);
    if (fits && shift == 0) return at.expr;
    const Expr shifted = at.expr - shift;
    switch (dim.value == 0 ? 0 : choose_.below(4)) {
      case 2: return clamp(shifted, 0, dim.extent - 1);
      case 3: return shifted % dim.extent;
      default: guard = guard && shifted >= 0 && shifted < dim.extent; return shifted;
    }
  }

  Operand read_stage(const Indices& scope) {
    return read_source(scope, choose_.one_in(3) ? choose_.pick(sources_) : sources_.back());
  }

  Operand read_source(const Indices& scope, const Source& source) {
    // What may be overwritten in place is mostly read element by element.
    Tuple own;
    for (size_t d = 0; state_ && d < std::min(scope.size(), source.dims.size()); ++d) {
      if (scope[d].range.extent.same_as(source.dims[d].extent)) own.push_back(scope[d].expr);
    }
    if (state_ && own.size() == source.dims.size() && !choose_.one_in(4))
      return {source.tensor(own), source.bound};
    Indices unused = scope;
    Expr guard = true;
    std::vector<Expr> at;
    for (const Dim& dim : source.dims) at.push_back(index_into(scope, dim, unused, guard));
    if (ir::is_false(guard)) return {cast(source.tensor.dtype(), 1), 1};
    return {select(guard, source.tensor(at), cast(source.tensor.dtype(), 1)), source.bound + 1};
  }

  Operand read_input(const Indices& scope, DType dtype) {
    std::vector<Expr> at;
    std::vector<Dim> dims;
    int64_t elements = 1;
    for (const Index& v : choose_.one_in(3) ? choose_.shuffled(scope) : scope) {
      const Index next = index(scope, v);
      if (choose_.one_in(5) || elements * next.range.value > 4 * kMostPoints) continue;
      at.push_back(next.expr);
      dims.push_back(next.range);
      elements *= std::max<int64_t>(next.range.value, 1);
    }
    return {input(dims, dtype, dtype == boolean ? 0 : -4, dtype == boolean ? 2 : 5)(at), 4};
  }

  /// `x`, clamped if it is a float that could pass `bound`.
  Operand at_most(const Operand& x, double bound) const {
    if (smooth_ || rounds_ || !x.expr.dtype().is_float() || x.bound <= bound) return x;
    return {clamp(x.expr, -std::floor(bound), std::floor(bound)), bound};
  }

  Operand converted(const Operand& x, DType dtype) {
    if (x.expr.dtype().is_integer() && dtype.is_float()) return {cast(dtype, x.expr % 7), 7};
    return {cast(dtype, x.expr), 2 * x.bound};  // rounding may raise it
  }

  Operand leaf(const Indices& scope, DType dtype) {
    const int64_t kind = choose_.below(12);
    if (kind == 11 && rounds_ && dtype.is_float()) {
      return {cast(dtype, choose_.pick({0.1, 1 / 0.07, -1e9, 0.0, -0.0, 1.0})), 1};
    }
    if (kind == 11) return {cast(dtype, 1 + choose_.below(3)), 3};
    if (kind == 10) return converted({cast(i64, variable(scope).expr), 1}, dtype);
    if (sources_.empty() || kind >= 7) return read_input(scope, dtype);
    const Operand read = read_stage(scope);
    return read.expr.dtype() == dtype ? read : converted(read, dtype);
  }

  Expr condition(const Indices& scope) {
    const Expr a = variable(scope).expr, b = variable(scope).expr;
    if (prefixes_ && !choose_.one_in(3))
      return choose_.pick({a <= b, a > b, a < b + 2 && b < a + 3});
    switch (choose_.below(smooth_ ? 4 : 6)) {
      case 0: return a < 2;
      case 1: return a <= b;
      case 2: return (a + b) % 2 == 0;
      case 3: return a != 1 && (b > 2 || a == b);
      default: return leaf(scope, usual_).expr > 0;
    }
  }

  Operand smooth_operation(const Expr& a, const Expr& b) {
    const Tuple options = {a + b,      a * b,       a - b,           tanh(a) * b,
                           sin(a) + b, exp(cos(a)), a / (b * b + 1), log(a * a + 1) - erf(b)};
    return {choose_.pick(options), 0};
  }

  Operand rounding_operation(const Expr& a, const Expr& b) {
    if (choose_.one_in(6)) {
      return {choose_.pick({exp(a) - b, exp(a - maximum(a, b)), tanh(a) * b, erf(a) + b,
                            log(abs(a)) * b, sin(clamp(a, -99, 99)), cos(clamp(b, -99, 99))}),
              1};
    }
    return {choose_.pick({a + b, a - b, a * b, a * b, a * (1 / 0.07), a * b + a, b - a * 0.1,
                          a * 0.3 + b * 0.7 + a * b, fma(a, b, a), fma(a, 0.1, -b), a / b,
                          maximum(a, b), minimum(a, -b), sqrt(abs(a)) + b, floor(a * b), a % b,
                          select(a * 3 == b * 3, a, -b)}),
            1};
  }

  /// Of 0.0 and -0.0, a maximum over an axis gives either. Adding 0 leaves only the first.
  Expr without_negative_zero(const Expr& x) const {
    return rounds_ && x.dtype().is_float() ? x + 0 : x;
  }

  Operand float_operation(const Operand& left, const Operand& right) {
    const double limit = exact_up_to(left.expr.dtype());
    const Operand x = at_most(left, limit / 2), y = at_most(right, limit / 2);
    const Operand p = at_most(left, std::sqrt(limit)), q = at_most(right, std::sqrt(limit));
    const Expr &a = x.expr, &b = y.expr;
    const double sum = x.bound + y.bound;
    return choose_.pick<Operand>(
        {{a + b, sum},
         {p.expr * q.expr, p.bound * q.bound},
         {p.expr * q.expr, p.bound * q.bound},
         {a - b, sum},
         {maximum(a, b), sum},
         {minimum(abs(a), -b), sum},
         {floor(a / 3) + b, sum},
         {round(a / 2) - ceil(sqrt(abs(b))), sum + 1},
         {round(exp(clamp(a, -3, 3))), 20},
         {select(isinf(a), sign(b), trunc_div(a, 3) + trunc_mod(b, 3)), sum + 3},
         {select(isnan(a) || a == b, b, a % 3), sum + 3}});
  }

  Operand operation(const Operand& x, const Operand& y) {
    const Expr &a = x.expr, &b = y.expr;
    if (smooth_) return smooth_operation(a, b);
    if (a.dtype().is_float()) return rounds_ ? rounding_operation(a, b) : float_operation(x, y);
    if (a.dtype() == boolean) return {choose_.pick({a && b, a || !b, a != b}), 1};
    if (!choose_.one_in(3)) return {choose_.pick({a + b, a * b, a - b, a * 3 + b}), 1};
    return {choose_.pick({a / b, a % b, a / 3 + b % 4, maximum(a, b), minimum(abs(a), -b), a ^ b,
                          (a & b) | 1, a << b, a >> b, (a * 4 + b) / 2, select(a + 1 < b, a, b),
                          trunc_div(a, b), trunc_mod(a, b), sign(a) + ~b}),
            1};
  }

  /// One formula of an input at two neighbouring places, which `separate` can share.
  Operand filter(const Indices& scope, DType dtype) {
    const Index along = variable(scope), across = variable(scope);
    const Tensor x = input({{along.range.extent + 1, along.range.value + 1}, across.range}, dtype,
                           dtype == boolean ? 0 : -4, dtype == boolean ? 2 : 5);
    const Operand part =
        operation({x(along.expr, across.expr), 4}, {x(along.expr, across.expr), 4});
    const Expr next =
        ir::substitute(part.expr, {{x(along.expr, across.expr), x(along.expr + 1, across.expr)}});
    return operation(part, {next, part.bound});
  }

  Operand value(const Indices& scope, int depth, DType dtype) {
    const int64_t kind = depth <= 0 ? 0 : choose_.below(12);
    if (kind < (rounds_ ? 1 : 3)) return leaf(scope, dtype);
    if (kind == 11) return reduction(scope, depth, dtype);
    if (kind == 10 && !smooth_) return converted(value(scope, depth - 1, any_dtype()), dtype);
    if (kind == 8 && !scope.empty() && choose_.one_in(2)) return filter(scope, dtype);
    const Operand a = value(scope, depth - 1, dtype), b = value(scope, depth - 1, dtype);
    if (kind < 9) return operation(a, b);
    return {select(condition(scope), a.expr, b.expr), std::max(a.bound, b.bound)};
  }

  /// Adds a reduce axis whose ends follow an index. For a prefix, the terms no longer see that one.
  Axis add_moving_axis(Indices& scope) {
    Index& outer = scope[choose_.below(scope.size())];
    const bool is_prefix = !choose_.one_in(3);
    const Dim dim = is_prefix ? outer.range : dim_within(kMostPoints / points_in(scope));
    const Expr &i = outer.expr, &n = dim.extent;
    const Expr edge = choose_.pick({i + 1, i + 1, i, i, i - 2, i + 3, 2 * i, n - i, n - 2 * i});
    Expr begin = choose_.pick({0, 0, 0, 1}), end = n;
    const int64_t form = choose_.below(is_prefix ? 2 : 3);
    if (form != 1) end = minimum(edge, n);
    if (form != 0) begin = maximum(form == 2 ? edge - 3 : edge, 0);
    const Axis axis = reduce_axis(begin, end, "k" + std::to_string(axes_++));
    if (is_prefix) outer.expr = axis;
    scope.push_back({axis, dim});
    return axis;
  }

  /// Adds a reduce axis to `scope`. Its bounds may be ragged, or come from data.
  Axis add_axis(Indices& scope) {
    if (prefixes_ && !scope.empty() && points_in(scope) <= kMostElements && !choose_.one_in(4))
      return add_moving_axis(scope);
    const Dim dim = dim_within(kMostPoints / points_in(scope));
    const Index outer = variable(scope);
    Expr begin = 0, end = dim.extent;
    switch (choose_.below(16)) {
      case 11: begin = 1; break;
      case 12: begin = outer.expr; break;
      case 13: end = minimum(outer.expr + 1, end); break;
      case 14: end = loaded_index(scope, dim.value + 1); break;
      case 15: begin = loaded_index(scope, dim.value + 1); break;
      default: break;
    }
    const Axis axis = reduce_axis(begin, end, "k" + std::to_string(axes_++));
    scope.push_back({axis, dim});
    return axis;
  }

  std::vector<Axis> add_axes(Indices& scope) {
    std::vector<Axis> axes;
    for (int count = choose_.pick({1, 1, 1, 1, 2, 2, 1, 3}); count > 0; --count) {
      axes.push_back(add_axis(scope));
    }
    return axes;
  }

  std::optional<Expr> maybe_where(const Indices& scope) {
    return choose_.one_in(5) ? std::optional(condition(scope)) : std::nullopt;
  }

  Operand reduction(const Indices& outer, int depth, DType dtype) {
    Indices scope = outer;
    const int64_t kind = smooth_ ? 0 : choose_.below(12);
    if (kind == 11) {
      const Axis axis = add_axis(scope);
      const Expr source = value(scope, depth - 1, usual_).expr;
      if (axis.extent().as_int() == 0) return leaf(outer, dtype);
      return converted({choose_.one_in(2) ? argmin(source, axis) : argmax(source, axis), 1}, dtype);
    }
    const std::vector<Axis> axes = add_axes(scope);
    const double terms = static_cast<double>(points_in(scope)) / points_in(outer) + 1;
    const double bound = kind == 10 ? 1 : exact_up_to(dtype) / terms;
    const Operand source = at_most(value(scope, depth - 1, dtype), bound);
    ReduceOptions options{.where = maybe_where(scope).value_or(true)};
    Operand init{0, 1};
    if (choose_.one_in(3)) options.init = (init = at_most(value(outer, 0, dtype), bound)).expr;
    const double largest = std::max(source.bound, init.bound);
    if (dtype == boolean) return {(kind % 2 == 0 ? any : all)(source.expr, axes, options), 1};
    if (rounds_ && dtype.is_float()) {
      if (options.init) options.init = without_negative_zero(*options.init);
      return {(kind % 2 == 0 ? max : min)(without_negative_zero(source.expr), axes, options), 1};
    }
    if (kind < 8) return {sum(source.expr, axes, options), largest * terms};
    return {(kind == 8 ? max : kind == 9 ? min : prod)(source.expr, axes, options), largest};
  }

  /// The largest key, and the sum of the weights that have it: each part needs the other.
  std::vector<Operand> tuple_reduction(const Indices& outer) {
    const Reducer heaviest({-INFINITY, 0}, [](const Tuple& x, const Tuple& y) {
      return Tuple{maximum(x[0], y[0]),
                   select(x[0] >= y[0], x[1], 0) + select(y[0] >= x[0], y[1], 0)};
    });
    Indices scope = outer;
    const std::vector<Axis> axes = add_axes(scope);
    const Tuple sources = {value(scope, 1, i16).expr, value(scope, 0, i32).expr};
    TupleReduceOptions options{.where = maybe_where(scope)};
    if (choose_.one_in(3)) options.init = {value(outer, 0, i16).expr, 5};
    const Tuple result = heaviest(sources, axes, options);
    return {{result[0], 1}, {result[1], 1}};
  }

  void add_scatter(const std::string& name, const std::vector<Dim>& dims) {
    Indices scope = steps_;
    const std::vector<Axis> domain = add_axes(scope);
    Indices unused = scope;
    Expr guard = maybe_where(scope).value_or(true);
    std::vector<Expr> destination;
    for (const Dim& dim : dims) destination.push_back(index_into(scope, dim, unused, guard));
    const double terms = static_cast<double>(points_in(scope)) + 1;
    const double bound = exact_up_to(usual_) / terms;
    const Operand source = at_most(value(scope, 1, usual_), bound);
    ScatterOptions options{.name = name, .where = guard};
    if (rounds_ || (!smooth_ && choose_.one_in(4))) {
      options.combine = Reducer(
          {-INFINITY}, [](const Tuple& x, const Tuple& y) { return Tuple{maximum(x[0], y[0])}; });
    }
    if (choose_.one_in(3)) {
      options.init = [&](const std::vector<Expr>& axes) {
        return without_negative_zero(at_most(leaf(scope_of(axes, dims), usual_), bound).expr);
      };
    }
    const Expr update = without_negative_zero(source.expr);
    sources_.push_back(
        {scatter(extents(dims), domain, destination, update, options), dims, bound * terms});
  }

  Choices choose_;
  bool smooth_, rounds_, scans_, prefixes_, state_;
  std::mt19937_64 data_;
  bool has_specials_ = false;  ///< NaNs, infinities, and integers near the ends of their range
  DType usual_ = f32;
  std::vector<Dim> dims_;
  std::vector<Source> sources_;
  std::vector<Source> states_;  ///< the inputs that may be overwritten
  Indices steps_;               ///< of the scans that are being defined
  int axes_ = 0, marks_ = 0;
  size_t names_ = 0;
  Program program_;
};

}  // namespace

std::vector<Tensor> Program::arguments() const {
  std::vector<Tensor> all;
  for (const auto& input : inputs) all.push_back(input.first);
  all.insert(all.end(), outputs.begin(), outputs.end());
  return all;
}

std::vector<Genes> program_genes(std::mt19937_64& engine, const ProgramOptions& options) {
  const size_t stages = (options.state ? 2 : 1) + engine() % (options.scans ? 2 : 4);
  return random_genes(engine, 1 + stages, options.scans ? 640 : 128);
}

Program make_program(const std::vector<Genes>& genes, const ProgramOptions& options) {
  Generator generator(genes.empty() ? Genes() : genes[0], options);
  for (size_t at = 1; at < genes.size(); ++at)
    generator.add_stage(genes[at], at + 1 == genes.size());
  if (genes.size() < 2) generator.add_stage({}, true);
  return generator.finish();
}

Program random_program(uint64_t seed, const ProgramOptions& options) {
  std::mt19937_64 engine(seed);
  return make_program(program_genes(engine, options), options);
}

}  // namespace tenter::fuzz
