// Expressions of finished IR as instructions. In a Vector loop, what varies by lane is a vector.
#pragma once

#include <unordered_map>

#include "codegen/llvm/access.h"
#include "ir/arith/facts.h"

namespace tenter::codegen {

/// Where a buffer lies.
struct Memory {
  Value base;
  Value offset;  ///< in bytes
  LLVMMetadataRef alias_tag;
  Value streams = {};        ///< see Access
  bool is_in_frame = false;  ///< on the stack of the function that is being built
  bool is_argument = false;
  int64_t slack_bytes = 0;  ///< that may be read past its end
};

/// What the names in scope stand for, in the function that is being built.
struct Bindings {
  ir::ExprMap<Value> variables;
  std::unordered_map<ir::Buffer, Memory> buffers;
};

/// The Vector loop around a statement.
struct Lanes {
  Var variable;
  unsigned count;
  Value mask = {};  ///< the lanes that run, of which there is at least one; none means all
};

/// What holds at a statement.
struct Site {
  arith::Facts facts;
  std::optional<Lanes> lanes = {};
};

/// Emits the expressions of one statement, each node once. Loads must come before its stores.
class Expressions {
 public:
  /// Keeps references to all of its arguments.
  Expressions(Builder& builder, const target::Machine& machine, const Bindings& bindings,
              const Site& site)
      : builder_(builder), machine_(machine), bindings_(bindings), site_(site) {}

  /// The value of `expr`.
  Value value(const Expr& expr);
  /// The value of an integer, as an i64.
  Value index(const Expr& expr);
  /// Where the element of `buffer` at its one flat index, or at none, lies.
  Access access(const ir::Buffer& buffer, const Tuple& indices);
  /// Takes `bits` as what `load` has read from memory.
  void assume_loaded(const Expr& load, Value bits);

 private:
  // An i64 as a sum: terms that are the same in every lane, and the others.
  struct Parts {
    Expr uniform, varying;
  };

  Value compute(const Expr& expr);
  Value constant(const Expr& expr);
  Value read(const Expr& expr);
  Value cast(const Expr& expr);
  Value lane_mask(const Expr& comparison);
  Value operation(const Expr& expr, DType dtype, std::vector<Value> operands);
  Value from_table(const Expr& expr);
  Value table_index(const Expr& code);
  Value low_32_bits(const Expr& expr);
  Value compute_low_32_bits(const Expr& expr);
  std::vector<Value> lane_offsets(const Expr& varying);

  bool varies(const Expr& expr);
  bool may_cluster(const Expr& varying) const;
  bool is_within(const Expr& expr, int64_t low, int64_t high) const;
  bool fits_32_bits(const Tuple& exprs) const;
  Parts split(const Expr& index);
  std::vector<int64_t> pattern(const Expr& varying);

  Builder& builder_;
  const target::Machine& machine_;
  const Bindings& bindings_;
  const Site& site_;
  ir::ExprMap<Value> values_, low_32_bits_;
  ir::ExprMap<bool> varies_;
  bool is_table_ = false;  // whether its lanes are the entries of a table: see tables.cpp
};

}  // namespace tenter::codegen
