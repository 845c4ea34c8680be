// The expression IR, whole. Nodes are immutable and interned: equal nodes are one node.
//
// A program has two forms, which share these expressions. A definition says what each element of a
// tensor is, and has no order (operation.h, definition.h). Loop IR says in what order elements are
// computed and where they are stored (stmt.h).
#pragma once

#include <unordered_map>
#include <unordered_set>
#include <variant>

#include "tenter/expr.h"
#include "tenter/loop_ir.h"
#include "tenter/tensor.h"

namespace tenter::ir {

/// What a node computes. Every operation is total: none traps, whatever its operands.
enum class Op : uint8_t {
  // clang-format off
  Constant, Variable,
  Read,        ///< an element of a tensor, in definitions; the arguments are its indices
  Load,        ///< an element of a buffer, in loop IR; the arguments are its indices
  MaskedLoad,  ///< a Load whose last argument is a mask: where false, no access, and 0
  Cast, Neg, Not, Abs, Floor, Ceil, Round, Sqrt, Exp, Log, Tanh, Erf, Sin, Cos,
  Add, Sub, Mul, Div, Mod, Min, Max, Pow,
  And, Or, Xor,  ///< logical on booleans, bitwise on integers; both sides are evaluated
  Shl, Shr, Eq, Ne, Lt, Le,
  Select,  ///< (condition, then, otherwise): only the chosen arm is evaluated
  Blend,   ///< a Select that evaluates both arms
  Reduce,  ///< one component of a reduction; see reduction.h
  Fail,    ///< 0; when evaluated, it makes the call throw its message, filled in with its arguments
  Fma,     ///< (a, b, c): a * b + c on floats, rounded once
  Expm1, Log1p, Erfc, Sigmoid, Softplus, Tan, Asin, Acos, Atan, Sinh, Cosh, Atan2,
  Bitcast,  ///< the same bits as another type; one of the two is a float
  // clang-format on
};

/// A number. Integers and booleans are in `bits`, sign- or zero-extended; floats are in `real`.
struct Constant {
  int64_t bits = 0;
  double real = 0;          ///< already rounded to the node's type, unless a literal
  bool is_literal = false;  ///< from C++, with no type yet; never the argument of another node
};

/// What gives a variable its identity, and what its declaration says.
struct Variable {
  std::string name;
  uint64_t serial = 0;   ///< order of creation: the only order on variables that may be used
  bool is_size = false;  ///< from `size`: in [0, kMaxExtent]
  Tuple range = {};      ///< {begin, extent} for an Axis
  std::optional<int64_t> typical = {};  ///< of a size, for automatic schedules alone
};

/// How the arguments of a Reduce node divide; see reduction.h.
struct ReduceLayout {
  uint32_t axes, width, component;
  bool has_init;
};

/// What a node holds beside its arguments. The string is a Fail's message.
using Payload =
    std::variant<std::monostate, Constant, Variable, Tensor, Buffer, ReduceLayout, std::string>;

/// One operation of an expression. Operands have the same type, but for a condition or an index.
struct Node {
  Op op;
  DType dtype;
  std::vector<Expr> args;
  Payload payload;
  size_t hash;
  uint32_t depth;
  uint64_t ops_below;        ///< a bit for each Op in this node or under it
  uint64_t variables_below;  ///< a Bloom filter over `serial`, so that walks can skip subtrees

  /// The payload, by its type; the node must be of the matching Op.
  const Constant& constant() const { return std::get<Constant>(payload); }
  const Variable& variable() const { return std::get<Variable>(payload); }
  const Tensor& tensor() const { return std::get<Tensor>(payload); }
  const Buffer& buffer() const { return std::get<Buffer>(payload); }
  const std::string& message() const { return std::get<std::string>(payload); }

  /// Whether this node or one under it is an `other`.
  bool contains(Op other) const { return (ops_below >> static_cast<int>(other) & 1) != 0; }
  /// Whether its value depends on memory. A Fail counts, as it must stay under its guards too.
  bool reads_memory() const {
    return contains(Op::Read) || contains(Op::Load) || contains(Op::MaskedLoad) ||
           contains(Op::Fail);
  }
  /// Whether it is arithmetic on variables alone, which needs no guard and may stand anywhere.
  bool is_pure() const { return !reads_memory() && !contains(Op::Reduce); }
};

/// One callable made of several, for `std::visit`.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

/// Hashes and compares expressions by identity, for containers. Never iterate over one of these.
struct ByIdentity {
  size_t operator()(const Expr& e) const { return e->hash; }
  bool operator()(const Expr& a, const Expr& b) const { return a.same_as(b); }
};
template <class T>
using ExprMap = std::unordered_map<Expr, T, ByIdentity, ByIdentity>;
using ExprSet = std::unordered_set<Expr, ByIdentity, ByIdentity>;

/// A node from operands whose types already agree. Folds constants, and exact identities such as
/// an integer `x + 0` or a Select on a constant.
Expr make(Op op, DType dtype, std::vector<Expr> args, Payload payload = {});
/// `like`, with other arguments.
Expr with_args(const Expr& like, std::vector<Expr> args);

/// A typed constant: `value` wrapped or rounded to `dtype`.
Expr constant(DType dtype, int64_t value);
Expr real_constant(DType dtype, double value);
/// A literal given its default type; any other expression as it is.
Expr typed(const Expr& e);
/// Whether `e` is the boolean constant.
bool is_true(const Expr& e);
bool is_false(const Expr& e);

/// A new variable of any type.
Var make_variable(std::string name, DType dtype = i64);
/// A new axis over [begin, begin + extent).
Axis make_axis(std::string name, const Expr& begin, const Expr& extent);
/// Whether `e` is an Axis: a variable that was declared with a range.
bool is_axis(const Expr& e);
/// A Load. One index, on a buffer of any rank, is a flat offset in elements.
Expr load(const Buffer& buffer, std::vector<Expr> indices);
/// A Fail. `message` is a format for the i64 `values`; see bad_index.h.
Expr fail(DType dtype, std::string message, Tuple values = {});

/// The conditions joined by `&&`; true for none.
Expr all_of(const std::vector<Expr>& conditions);
/// `a && b`, where `b` is evaluated only if `a` holds.
Expr and_then(const Expr& a, const Expr& b);
/// The operands of a chain of `&&`, left to right; none for true.
std::vector<Expr> conjuncts(const Expr& condition);
/// The product of the extents; 1 for none.
Expr product(const Shape& shape);
/// `a / b` rounded up, for a positive `b`.
Expr ceil_div(const Expr& a, const Expr& b);

/// The one node with exactly these parts. Unlike `make`, it folds nothing.
Expr intern(Op op, DType dtype, std::vector<Expr> args, Payload payload);

}  // namespace tenter::ir
