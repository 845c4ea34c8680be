// The LLVM functions of a kernel: their arguments, their closures, and their calls to the runtime.
#include "codegen/llvm/frames.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "codegen/symbol_text.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "runtime/cpu_context.h"

namespace tenter::codegen {
namespace {

// Copies the bindings that `uses` needs into `inside`, and returns the values there that another
// function cannot see, in order of first use.
std::vector<Value*> capture(const ir::Stmt& uses, const std::vector<Var>& also,
                            const Bindings& outside, Bindings& inside) {
  std::vector<Value*> captures;
  const auto capture_variables = [&](const std::vector<Var>& variables) {
    for (const Var& variable : variables) {
      const auto bound = outside.variables.find(variable);
      if (bound == outside.variables.end() || inside.variables.contains(variable)) continue;
      captures.push_back(&inside.variables.insert(*bound).first->second);
    }
  };
  capture_variables(ir::free_variables(uses));
  capture_variables(also);
  const ir::Accesses accesses = ir::accesses(uses);
  for (const auto* buffers : {&accesses.read, &accesses.written}) {
    for (const ir::Buffer& buffer : *buffers) {
      capture_variables(ir::free_variables(buffer.shape()));
      const auto bound = outside.buffers.find(buffer);
      if (bound == outside.buffers.end() || inside.buffers.contains(buffer)) continue;
      Memory& memory = inside.buffers.insert(*bound).first->second;
      memory.is_in_frame = false;
      captures.insert(captures.end(), {&memory.base, &memory.offset});
      if (memory.streams) captures.push_back(&memory.streams);
    }
  }
  std::erase_if(captures, [](const Value* value) { return LLVMIsConstant(value->ref); });
  return captures;
}

}  // namespace

Value compare_exchange(Value pointer, Value expected, Value desired) {
  constexpr LLVMAtomicOrdering kRelaxed = LLVMAtomicOrderingMonotonic;
  Builder& b = *pointer.builder;
  LLVMValueRef pair = LLVMBuildAtomicCmpXchg(b.raw(), pointer.ref, expected.ref, desired.ref,
                                             kRelaxed, kRelaxed, false);
  return {&b, LLVMBuildExtractValue(b.raw(), pair, 1, "")};
}

void Frames::define_entry(const std::string& symbol, const Function& function,
                          const std::function<void()>& body) {
  has_streams_ = std::ranges::any_of(function->parameters,
                                     [](const ir::Parameter& p) { return p.buffer->is_streamed; });
  LLVMTypeRef pointer = b_.pointer_type();
  const auto start = [&](const std::vector<Value>& arguments) {
    for (size_t i = 0; i < function->parameters.size(); ++i) {
      bind(function->parameters[i].buffer, load(pointer, word(arguments[1], i)), b_.integer(0))
          .is_argument = true;
    }
    for (size_t i = 0; i < function->sizes.size(); ++i) {
      bindings().variables[function->sizes[i]] = load(b_.int_type(64), word(arguments[2], i));
    }
    body();
  };
  LLVMSetLinkage(define(symbol, {pointer, pointer, pointer}, start).ref, LLVMExternalLinkage);
}

void Frames::call_entry(const std::string& symbol, const std::vector<ir::Buffer>& buffers,
                        const std::vector<Var>& sizes) {
  std::vector<Value> words;
  for (const ir::Buffer& buffer : buffers) {
    const Memory& memory = bindings().buffers.at(buffer);
    words.push_back(advance(memory.base, b_.int_type(8), memory.offset));
  }
  for (const Var& size : sizes) words.push_back(bindings().variables.at(size));
  if (words.size() >= frame_.argument_words) {
    frame_.argument_words = 2 * words.size() + 1;
    frame_.arguments = b_.stack(b_.int_type(64), frame_.argument_words);
  }
  for (size_t i = 0; i < words.size(); ++i) store(words[i], word(frame_.arguments, i));

  LLVMValueRef entry = LLVMGetNamedFunction(b_.module(), symbol.c_str());
  if (entry == nullptr) {
    std::vector<LLVMTypeRef> pointers(3, b_.pointer_type());
    entry = LLVMAddFunction(b_.module(), symbol.c_str(),
                            LLVMFunctionType(b_.void_type(), pointers.data(), 3, false));
  }
  b_.call(b_.void_type(), entry,
          {context(), frame_.arguments, word(frame_.arguments, buffers.size())});
}

Frames::Task Frames::outline(const std::string& symbol, const ir::Stmt& uses,
                             const std::vector<Var>& also,
                             const std::function<void(Value, Value)>& body) {
  Bindings inside;
  const std::vector<Value*> captures = capture(uses, also, bindings(), inside);
  std::unordered_map<LLVMValueRef, size_t> places;
  std::vector<Value> carried;
  for (const Value* value : captures) {
    if (places.try_emplace(value->ref, carried.size()).second) carried.push_back(*value);
  }
  LLVMTypeRef integer = b_.int_type(64);
  const Value closure = b_.stack(integer, carried.size());
  for (size_t i = 0; i < carried.size(); ++i) store(carried[i], word(closure, i));

  const auto start = [&](const std::vector<Value>& arguments) {
    for (Value* value : captures) {
      *value = load(value->element(), word(arguments[1], places[value->ref]));
    }
    bindings() = std::move(inside);
    body(arguments[2], arguments[3]);
  };
  return {define(symbol, {b_.pointer_type(), b_.pointer_type(), integer, integer}, start), closure};
}

// Each buffer is a type of its own to LLVM's alias analysis. Unlike `noalias` on a parameter, that
// also tells apart the buffers of an arena or a closure.
Memory& Frames::bind(const ir::Buffer& buffer, Value base, Value offset) {
  LLVMMetadataRef zero = LLVMValueAsMetadata(b_.integer(0).ref);
  const std::string name = symbol_text(buffer.name()) + '.' + std::to_string(buffers_bound_++);
  LLVMMetadataRef root = b_.md_node({b_.md_string("buffers")});
  LLVMMetadataRef type = b_.md_node({b_.md_string(name), root, zero});
  return bindings().buffers[buffer] = {base, offset, b_.md_node({type, type, zero})};
}

Value Frames::call_service(size_t offset, LLVMTypeRef result, const std::vector<Value>& arguments) {
  return b_.call(result, load(b_.pointer_type(), word(context(), offset / 8)).ref, arguments);
}

void Frames::fail_if(Value condition, int64_t failure) {
  const Value before = load(b_.int_type(32), frame_.failure);
  store(choose(condition & equal(before, 0), before.like(failure), before), frame_.failure);
}

void Frames::fail_if(Value condition, int64_t failure,
                     const std::function<std::vector<Value>()>& values) {
  LLVMTypeRef integer = b_.int_type(64);
  if (!frame_.failure_values) frame_.failure_values = b_.stack(integer, 2 * ir::kMaxReportedValues);
  const auto record = [&] {
    const Value before = load(b_.int_type(32), frame_.failure), is_first = equal(before, 0);
    store(choose(is_first, before.like(failure), before), frame_.failure);
    // At an offset that LLVM cannot know, the values stay in memory and take no registers.
    const Value offset = resize(~is_first, 64, false) * ir::kMaxReportedValues;
    const Value place = advance(frame_.failure_values, integer, offset);
    for (size_t at = 0; const Value value : values()) store(value, word(place, at++));
  };
  b_.if_else(~condition, [] {}, record, Odds::Usual);
}

// Of the threads that fail, the first to get here gives the call its message.
void Frames::report_failure() {
  using runtime::CpuContext;
  const Value none = b_.integer(0, 32), failure = load(none.element(), frame_.failure);
  b_.when(~equal(failure, 0), [&] {
    const Value slot = word(context(), offsetof(CpuContext, failure) / 8);
    const Value is_first = compare_exchange(slot, none, failure);
    if (!frame_.failure_values) return;
    b_.when(is_first, [&] {
      const Value values = word(context(), offsetof(CpuContext, failure_values) / 8);
      for (size_t at = 0; at < ir::kMaxReportedValues; ++at) {
        store(load(b_.int_type(64), word(frame_.failure_values, at)), word(values, at));
      }
    });
  });
}

Value Frames::define(const std::string& symbol, const std::vector<LLVMTypeRef>& parameters,
                     const std::function<void(const std::vector<Value>&)>& body) {
  return b_.function(symbol, parameters, [&](const std::vector<Value>& arguments) {
    const Value none = b_.integer(0, 32);
    Frame outer = std::exchange(frame_, {arguments[0], b_.stack(none.element()), {}});
    store(none, frame_.failure);
    body(arguments);
    // Nothing else orders streamed stores before another thread's loads.
    if (has_streams_) LLVMBuildFence(b_.raw(), LLVMAtomicOrderingSequentiallyConsistent, false, "");
    report_failure();
    frame_ = std::move(outer);
  });
}

Value Frames::word(Value array, size_t index) {
  return advance(array, b_.int_type(64), b_.integer(static_cast<int64_t>(index)));
}

}  // namespace tenter::codegen
