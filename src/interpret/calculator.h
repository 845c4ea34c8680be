// Expressions, compiled to a graph that is quick to evaluate many times.
#pragma once

#include <deque>
#include <functional>
#include <span>

#include "interpret/scalar.h"
#include "ir/reduction.h"

namespace tenter::interpret {

/// A scalar, and whether it can be trusted.
struct Value {
  Scalar scalar = {0};
  uint32_t poison = 0;  ///< 0, or a code that the Calculator's subclass gave to a bad load
};

struct Fold;

/// A node of an expression, with its latest value.
struct Term {
  Expr source;
  ir::Op op;
  Type type, operand_type;
  std::span<Term* const> args = {};
  std::span<Term* const> inputs = {};  ///< the variables that it depends on, and memory
  Value value = {};
  uint64_t time = 0;      ///< when `value` was set; it is stale once an input is newer
  void* array = nullptr;  ///< for an access: what `locate` gave
  Fold* fold = nullptr;   ///< for a Reduce
};

/// A compiled ir::Combiner.
struct Merger {
  std::vector<Term*> left, right, result, identity;
};

/// A compiled ir::Reduction.
struct Fold {
  struct Loop {
    Term *axis, *begin, *extent;
  };
  Merger merger;
  std::vector<Loop> loops;
  std::vector<Term*> sources, init;
  Term* where;
};

/// Evaluates lazily, and each node at most once between changes to what it depends on.
/// A subclass says what memory holds.
class Calculator {
 public:
  virtual ~Calculator() = default;

 protected:
  /// The compiled form, which lives as long as the calculator.
  Term* compile(const Expr& expr);
  Merger compile(const ir::Combiner& combiner);
  Fold* compile(const ir::Reduction& reduction);
  template <class E>
  std::vector<Term*> compile(const std::vector<E>& exprs) {
    std::vector<Term*> terms;
    for (const Expr& expr : exprs) terms.push_back(compile(expr));
    return terms;
  }

  /// The present value of a term.
  Value get(Term* term);
  std::vector<Value> get(const std::vector<Term*>& terms);
  /// The text of an ir::Message, with the present values of its terms.
  std::string filled_in(const std::string& format, std::span<Term* const> values);
  /// Gives a variable a value.
  void set(Term* variable, Value value) {
    variable->value = value;
    variable->time = ++clock_;
  }
  /// Says that an access may now give another value than before.
  void memory_changed() { memory_.time = ++clock_; }

  /// Combines `next` into `total`.
  void merge(const Merger& merger, std::vector<Value>& total, const std::vector<Value>& next);
  /// Calls `visit` at each point of the domain of `fold` at which its `where` holds.
  void for_each_point(const Fold& fold, const std::function<void()>& visit, size_t level = 0);

  /// What to keep in the `array` of an access.
  virtual void* locate(const Expr& access) = 0;
  /// The value of a Read, a Load or a MaskedLoad.
  virtual Value access(const Term& term) = 0;
  /// Is told of a Fail that was evaluated, and of any poison in the conditions that led to it.
  virtual void fail(const std::string& message, uint32_t poison) = 0;

 private:
  using Terms = std::vector<Term*>;
  Terms inputs_of(const Term& term);
  Value compute(const Term& term);
  Value select(const Term& term);
  Value reduce(const Term& term);

  ir::ExprMap<Term*> compiled_;
  std::deque<Term> terms_;
  std::deque<Terms> lists_;
  std::deque<Fold> folds_;
  Term memory_ = {false, ir::Op::Variable, Type::Bool, Type::Bool};
  uint64_t clock_ = 1;
  uint32_t condition_poison_ = 0;  ///< of the selects around the term that is being computed
};

}  // namespace tenter::interpret
