// Each stand-in follows the pseudo-code in Intel's or Arm's manual, and shares nothing with the
// compiler's table of instructions.
#include "fuzz/stand_ins.h"

#include <llvm-c/IRReader.h>
#include <llvm-c/Linker.h>

#include <cstring>

#include "codegen/llvm/cpu.h"
#include "codegen/llvm/steps.h"
#include "driver/kernel_node.h"
#include "ir/constants.h"
#include "lower/passes.h"
#include "support/deep_stack.h"
#include "tenter/error.h"
#include "tenter/half.h"

namespace tenter::fuzz {
namespace {

// It is given the address of each argument, and the bytes of its result.
using StandIn = void (*)(void* result, int64_t bytes, void* const* arguments);

template <class T>
T nth(const void* vector, int64_t at) {
  T value;
  std::memcpy(static_cast<void*>(&value), static_cast<const char*>(vector) + at * sizeof(T),
              sizeof(T));
  return value;
}

// Integers wrap.
template <class T>
using SumOf = std::conditional_t<std::is_integral_v<T>, uint32_t, float>;

template <class A, class B>
SumOf<A> dot(const void* a, int64_t from_a, const void* b, int64_t from_b, int64_t count) {
  SumOf<A> sum = 0;
  for (int64_t k = 0; k < count; ++k)
    sum +=
        static_cast<SumOf<A>>(nth<A>(a, from_a + k)) * static_cast<SumOf<A>>(nth<B>(b, from_b + k));
  return sum;
}

void multiply_pairs(void* result, int64_t bytes, void* const* x) {
  for (int64_t lane = 0; lane < bytes / 4; ++lane)
    static_cast<uint32_t*>(result)[lane] = dot<int16_t, int16_t>(x[0], 2 * lane, x[1], 2 * lane, 2);
}

template <class A, class B>
void dot_in_lanes(void* result, int64_t bytes, void* const* x) {
  constexpr int64_t kTerms = 4 / sizeof(A);
  for (int64_t lane = 0; lane < bytes / 4; ++lane) {
    static_cast<SumOf<A>*>(result)[lane] =
        nth<SumOf<A>>(x[0], lane) + dot<A, B>(x[1], kTerms * lane, x[2], kTerms * lane, kTerms);
  }
}

template <class A, class B>
void two_by_two(void* result, int64_t /*bytes*/, void* const* x) {
  for (int64_t at = 0; at < 4; ++at) {
    static_cast<uint32_t*>(result)[at] =
        nth<uint32_t>(x[0], at) + dot<A, B>(x[1], at / 2 * 8, x[2], at % 2 * 8, 8);
  }
}

// The arguments are the rows, the bytes of a row of sums, the bytes of terms, and three tiles.
template <class A, class B>
void multiply_tiles(void* result, int64_t /*bytes*/, void* const* x) {
  constexpr int64_t kInWord = 4 / sizeof(A), kWords = 16;
  for (int64_t m = 0; m < nth<int16_t>(x[0], 0); ++m) {
    for (int64_t n = 0; n < nth<int16_t>(x[1], 0) / 4; ++n) {
      auto sum = nth<SumOf<A>>(x[3], m * kWords + n);
      for (int64_t k = 0; k < nth<int16_t>(x[2], 0) / 4; ++k) {
        sum +=
            dot<A, B>(x[4], (m * kWords + k) * kInWord, x[5], (k * kWords + n) * kInWord, kInWord);
      }
      static_cast<SumOf<A>*>(result)[m * kWords + n] = sum;
    }
  }
}

// The arguments are the rows, their bytes, an address, a stride, and for a store the tile.
template <bool IsStore>
void move_tile(void* result, int64_t /*bytes*/, void* const* x) {
  for (int64_t row = 0; row < nth<int16_t>(x[0], 0); ++row) {
    char* memory = nth<char*>(x[2], 0) + row * nth<int64_t>(x[3], 0);
    char* tile = static_cast<char*>(IsStore ? x[4] : result) + 64 * row;
    std::memcpy(IsStore ? memory : tile, IsStore ? tile : memory, nth<int16_t>(x[1], 0));
  }
}

void permute_words(void* result, int64_t bytes, void* const* x) {
  for (int64_t lane = 0; lane < bytes / 4; ++lane)
    static_cast<uint32_t*>(result)[lane] = nth<uint32_t>(x[0], nth<uint32_t>(x[1], lane) % 16);
}

void same_bits(void* result, int64_t bytes, void* const* x) { std::memcpy(result, x[0], bytes); }

// By the start of the intrinsic's name.
constexpr std::pair<std::string_view, StandIn> kStandIns[] = {
    {"x86.sse2.pmadd.wd", multiply_pairs},
    {"x86.avx2.pmadd.wd", multiply_pairs},
    {"x86.avx512.pmaddw.d", multiply_pairs},
    {"x86.avx512.vpdpbusd", dot_in_lanes<uint8_t, int8_t>},
    {"x86.avx512bf16.dpbf16ps", dot_in_lanes<BFloat16, BFloat16>},
    {"x86.tdpbssd", multiply_tiles<int8_t, int8_t>},
    {"x86.tdpbsud", multiply_tiles<int8_t, uint8_t>},
    {"x86.tdpbusd", multiply_tiles<uint8_t, int8_t>},
    {"x86.tdpbuud", multiply_tiles<uint8_t, uint8_t>},
    {"x86.tdpbf16ps", multiply_tiles<BFloat16, BFloat16>},
    {"x86.tileloadd64", move_tile<false>},
    {"x86.tilestored64", move_tile<true>},
    {"x86.cast", same_bits},
    {"x86.avx512.permvar", permute_words},
    {"aarch64.neon.sdot", dot_in_lanes<int8_t, int8_t>},
    {"aarch64.neon.udot", dot_in_lanes<uint8_t, uint8_t>},
    {"aarch64.neon.smmla", two_by_two<int8_t, int8_t>},
    {"aarch64.neon.ummla", two_by_two<uint8_t, uint8_t>},
    {"aarch64.neon.usmmla", two_by_two<uint8_t, int8_t>}};

void replace_all(std::string& text, std::string_view old, std::string_view with) {
  std::string result;
  size_t done = 0;
  for (size_t at = 0; (at = text.find(old, done)) != std::string::npos; done = at + old.size())
    result.append(text, done, at - done).append(with);
  text = result.append(text, done);
}

// Gives a declaration a body, which passes its arguments to `stand_in` through memory.
void define(codegen::Builder& b, LLVMValueRef function, StandIn stand_in) {
  using codegen::Value;
  LLVMSetLinkage(function, LLVMInternalLinkage);
  LLVMPositionBuilderAtEnd(b.raw(), LLVMAppendBasicBlockInContext(b.context(), function, ""));
  const auto slot = [&](LLVMTypeRef type) { return Value{&b, LLVMBuildAlloca(b.raw(), type, "")}; };
  const Value arguments = slot(LLVMArrayType2(b.pointer_type(), LLVMCountParams(function)));
  for (unsigned at = 0; at < LLVMCountParams(function); ++at) {
    const Value argument{&b, LLVMGetParam(function, at)}, place = slot(LLVMTypeOf(argument.ref));
    store(argument, place);
    store(place, advance(arguments, b.pointer_type(), b.integer(at)));
  }
  LLVMTypeRef type = LLVMGetReturnType(LLVMGlobalGetValueType(function));
  const bool is_void = type == b.void_type();
  const Value result = slot(is_void ? b.int_type(8) : type);
  const Value callee =
      convert(LLVMIntToPtr, b.integer(reinterpret_cast<intptr_t>(stand_in)), b.pointer_type());
  b.call(b.void_type(), callee.ref,
         {result, b.integer(is_void ? 0 : 4 * LLVMGetVectorSize(type)), arguments});
  is_void ? LLVMBuildRetVoid(b.raw()) : LLVMBuildRet(b.raw(), load(type, result).ref);
}

codegen::CpuObject with_stand_ins(const Function& finished, const target::Machine& machine) {
  const codegen::UsingLlvm using_llvm;
  codegen::Builder theirs(machine.has_fma), ours(machine.has_fma);
  codegen::CpuObject object = emit_function(theirs, finished, machine, codegen::Profiling::Off);
  std::string text = translate(theirs, machine, codegen::Output::LlvmIr);
  replace_all(text, "x86_amx", "<256 x i32>");
  replace_all(text, "bfloat 0xR", "i16 u0x");
  replace_all(text, "bfloat", "i16");
  for (const auto& entry : kStandIns)
    replace_all(text, "@llvm." + std::string(entry.first), "@" + std::string(entry.first));

  LLVMModuleRef parsed = nullptr;
  char* message = nullptr;
  if (LLVMParseIRInContext(ours.context(),
                           LLVMCreateMemoryBufferWithMemoryRangeCopy(text.data(), text.size(), ""),
                           &parsed, &message) != 0) {
    throw Error(codegen::take_message(message));
  }
  LLVMLinkModules2(ours.module(), parsed);
  for (LLVMValueRef at = LLVMGetFirstFunction(ours.module()); at; at = LLVMGetNextFunction(at)) {
    size_t length = 0;
    const std::string_view name = LLVMGetValueName2(at, &length);
    for (const auto& [start, stand_in] : kStandIns) {
      if (name.starts_with(start)) define(ours, at, stand_in);
    }
  }
  object.files[0].bytes = translate(ours, codegen::host_cpu(), codegen::Output::Object);
  object.files[0].has_tiles = false;
  return object;
}

}  // namespace

bool runs_natively(const Target& target) {
  const target::Machine& machine = target::machine_of(target);
  return codegen::missing_on_host(machine, target::has_feature(machine, "amx-tile")).empty();
}

Kernel compile_to_run_here(const Function& function, const Target& target) {
  if (target->is_gpu() || target->is_host || runs_natively(target))
    return compile(function, target);
  return support::on_deep_stack([&] {
    const target::Machine& machine = target::machine_of(target);
    const Function finished = lowering::finish(ir::call_of(function), machine);
    return driver::make_kernel(function, [&] {
      return codegen::load_for_cpu(with_stand_ins(finished, machine), codegen::host_cpu(),
                                   [=] { return finished; });
    });
  });
}

}  // namespace tenter::fuzz
