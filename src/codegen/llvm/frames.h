// The LLVM functions of a kernel: their arguments, their closures, and their calls to the runtime.
#pragma once

#include "codegen/llvm/expressions.h"

namespace tenter::codegen {

/// Atomically replaces `expected` with `desired`, and says whether it did.
Value compare_exchange(Value pointer, Value expected, Value desired);

/// Defines functions, and holds the state of the one that is being built.
class Frames {
 public:
  /// Builds in `builder`'s module.
  explicit Frames(Builder& builder) : b_(builder) {}

  /// Defines the runtime::CpuEntry of `function`. `body` finds its parameters and sizes bound.
  void define_entry(const std::string& symbol, const Function& function,
                    const std::function<void()>& body);

  /// Calls the entry `symbol`, which another module defines, on `buffers` and `sizes`.
  void call_entry(const std::string& symbol, const std::vector<ir::Buffer>& buffers,
                  const std::vector<Var>& sizes);

  /// A runtime::CpuTask, and its closure in the caller's frame.
  struct Task {
    Value function, closure;
  };
  /// Defines a task, whose closure captures all that `uses` refers to and the variables in `also`.
  Task outline(const std::string& symbol, const ir::Stmt& uses, const std::vector<Var>& also,
               const std::function<void(Value begin, Value end)>& body);

  /// The names in scope.
  Bindings& bindings() { return frame_.bindings; }
  /// Puts `buffer` at `offset` bytes from `base`.
  Memory& bind(const ir::Buffer& buffer, Value base, Value offset);

  /// The runtime::CpuContext.
  Value context() const { return frame_.context; }
  /// Calls the function at `offset` in the context.
  Value call_service(size_t offset, LLVMTypeRef result, const std::vector<Value>& arguments);
  /// Where `condition` holds, makes `failure` the context's, unless it has one already.
  void fail_if(Value condition, int64_t failure);
  /// The same for a check. `values` emits the numbers of its message, in code that runs only then.
  void fail_if(Value condition, int64_t failure, const std::function<std::vector<Value>()>& values);

 private:
  struct Frame {
    Value context;
    Value failure;  // kept here until it returns, so that no store of a check can alias a buffer
    Bindings bindings;
    Value failure_values = {};  // those of the first failure, then room for any later ones
    Value arguments = {};       // of the entries that it calls
    size_t argument_words = 0;
  };

  Value define(const std::string& symbol, const std::vector<LLVMTypeRef>& parameters,
               const std::function<void(const std::vector<Value>&)>& body);
  void report_failure();
  Value word(Value array, size_t index);

  Builder& b_;
  Frame frame_;
  size_t buffers_bound_ = 0;
  bool has_streams_ = false;
};

}  // namespace tenter::codegen
