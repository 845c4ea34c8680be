// Expressions as CUDA C++, with exactly the language's arithmetic.
#pragma once

#include "codegen/cuda/source.h"
#include "ir/arith/facts.h"

namespace tenter::codegen::cuda {

/// The C++ type of a value. An element in memory has the type `dtype.name()`.
std::string_view value_type(DType dtype);

/// Prints expressions. Shared and long parts are first written to the source as temporaries.
class ExprPrinter {
 public:
  /// Prints into `source`, where `facts` hold.
  ExprPrinter(Source& source, arith::Facts facts) : source_(source), facts_(std::move(facts)) {}

  /// A printer for where `0 <= variable < extent`.
  ExprPrinter inside(const Var& variable, const Expr& extent) const;
  /// What holds here.
  const arith::Facts& facts() const { return facts_; }
  /// The type to declare a variable with: i32 for an index that fits.
  DType type_of(const Expr& variable) { return fits_32_bits(variable) ? i32 : variable.dtype(); }

  /// The text of each root, for use in the statement that is written next.
  std::vector<std::string> print(const Tuple& roots);
  /// The same for one root.
  std::string operator()(const Expr& root) { return print({root}).front(); }
  /// The element of `buffer` at the flat index, if any, as an lvalue.
  std::string element(const ir::Buffer& buffer, const std::vector<Expr>& index);

  /// C++ precedence, tightest first. Whatever is easy to misread is Loose.
  enum class Level : uint8_t { Atom, Unary, Product, Sum, Compare, And, Loose };
  /// A C++ expression of `type`. For an integer, that may be i32 where an i64 fits it, or u32 or
  /// u64, in which the value is right modulo the width of its own type.
  struct Text {
    std::string text;
    Level level;
    DType type;
  };

 private:
  bool fits_32_bits(const Expr& e);
  Text exact(const Expr& e) const;  // its text, converted back from any wrapping type
  Text translate(const Expr& e);
  Text load(const Expr& e);
  Text integer_operation(const Expr& e);
  Text division(const Expr& e);

  Source& source_;
  arith::Facts facts_;
  ir::ExprMap<bool> fits_;
  ir::ExprMap<Text> texts_;
};

}  // namespace tenter::codegen::cuda
