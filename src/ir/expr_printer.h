// Printing expressions, for the printers of statements and definitions to build on.
#pragma once

#include "ir/reduction.h"

namespace tenter::ir {

/// Prints expressions, and gives a suffix to any name that is already in scope.
/// A variable, buffer or tensor is known by the address of its name. It recurses: use a deep stack.
class ExprPrinter {
 public:
  /// With `hides_names`, every name is `x` and a number.
  explicit ExprPrinter(bool hides_names = false) : hides_names_(hides_names) {}

  /// Brings a variable or buffer into scope, and returns its printed name.
  std::string declare(const std::string& name);
  /// `leave(mark())` ends the scope of everything that was declared between the two calls.
  size_t mark() const { return declared_.size(); }
  void leave(size_t mark);

  /// Names the large parts that `roots` use more than once, and gives a `let` for each.
  /// The names stand until the next call.
  std::vector<std::string> share(const Tuple& roots);

  /// The expression. With `type_is_clear`, a constant does not spell out its type.
  std::string text(const Expr& e, bool type_is_clear = false);
  /// The expressions, with commas between them.
  std::string list(const Tuple& values);
  /// An element, such as `A[i, j]`.
  std::string element(const std::string& name, const Tuple& indices);
  /// A combiner: "sum", or its function and identity.
  std::string text(const Combiner& combiner);
  /// What follows a reduction's sources: its axes, which it declares, and its `where`.
  std::string points(const Reduction& reduction);

 private:
  struct Declared {
    const std::string* thing;
    std::string base;
  };

  std::string base_of(const std::string& name) const;
  std::string name_of(const std::string& name);
  std::string unused_name(const std::string& base);
  void write(std::string& out, const Expr& e, int context, bool type_is_clear);
  void write_arguments(std::string& out, const Expr& e, size_t count);
  std::string reduce_text(const Expr& reduce);

  bool hides_names_;
  std::unordered_map<const std::string*, std::string> names_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, size_t> namesakes_;
  std::vector<Declared> declared_;
  ExprMap<std::string> shared_;
  size_t lets_ = 0;
};

}  // namespace tenter::ir
