// LLVM's time grows with the square of a basic block's length, and of the uses of a value in one
// function. So a very long block becomes calls to short functions.
#include <llvm-c/Target.h>

#include <algorithm>
#include <bit>
#include <span>
#include <unordered_map>

#include "codegen/llvm/steps.h"

namespace tenter::codegen {
namespace {

// In instructions. The largest register tiles stay whole, and a call costs little beside a part.
constexpr size_t kLongBlock = 4096, kPartLength = 512;
constexpr uint64_t kSlotAlignment = 64;

// The instructions of a block that can move to another function.
std::vector<LLVMValueRef> movable_instructions(LLVMBasicBlockRef block) {
  std::vector<LLVMValueRef> found;
  for (LLVMValueRef at = LLVMGetFirstInstruction(block); at; at = LLVMGetNextInstruction(at)) {
    if (!LLVMIsAPHINode(at) && !LLVMIsAAllocaInst(at) && !LLVMIsATerminatorInst(at))
      found.push_back(at);
  }
  return found;
}

std::vector<LLVMBasicBlockRef> blocks_of(LLVMValueRef function) {
  std::vector<LLVMBasicBlockRef> blocks(LLVMCountBasicBlocks(function));
  LLVMGetBasicBlocks(function, blocks.data());
  return blocks;
}

// A tile register cannot pass from one function to another.
bool is_long_block(LLVMBasicBlockRef block) {
  const std::vector<LLVMValueRef> all = movable_instructions(block);
  return all.size() > kLongBlock && std::ranges::none_of(all, [](LLVMValueRef instruction) {
           return LLVMGetTypeKind(LLVMTypeOf(instruction)) == LLVMX86_AMXTypeKind;
         });
}

std::vector<LLVMValueRef> functions_with_long_blocks(LLVMModuleRef module) {
  std::vector<LLVMValueRef> found;
  for (LLVMValueRef at = LLVMGetFirstFunction(module); at; at = LLVMGetNextFunction(at)) {
    if (std::ranges::any_of(blocks_of(at), is_long_block)) found.push_back(at);
  }
  return found;
}

// The function that defines an instruction or an argument; null for any other value.
LLVMValueRef home_of(LLVMValueRef value) {
  if (LLVMIsAArgument(value)) return LLVMGetParamParent(value);
  if (!LLVMIsAInstruction(value)) return nullptr;
  return LLVMGetBasicBlockParent(LLVMGetInstructionParent(value));
}

// Outlines the long blocks of one function, the caller. Values that cross between functions are
// spilled to slots in the caller's frame, whose address is each part's one parameter.
class BlockOutliner {
 public:
  BlockOutliner(Builder& builder, LLVMValueRef caller)
      : b_(builder), raw_(builder.raw()), caller_(caller) {}

  void run() {
    before(LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(caller_)));
    slots_ = LLVMBuildArrayAlloca(raw_, b_.int_type(8), b_.integer(1).ref, "slots");
    LLVMSetAlignment(slots_, kSlotAlignment);
    for (LLVMBasicBlockRef block : blocks_of(caller_)) {
      if (!is_long_block(block)) continue;
      const std::vector<LLVMValueRef> all = movable_instructions(block);
      for (size_t first = 0; first < all.size(); first += kPartLength) {
        add_part(block, std::span(all).subspan(first, std::min(kPartLength, all.size() - first)));
      }
    }
    for (LLVMValueRef part : parts_) load_foreign_operands(part);
    load_foreign_operands(caller_);
    LLVMSetOperand(slots_, 0, b_.integer(static_cast<int64_t>(bytes_)).ref);
  }

 private:
  void before(LLVMValueRef instruction) { LLVMPositionBuilderBefore(raw_, instruction); }

  void add_part(LLVMBasicBlockRef block, std::span<const LLVMValueRef> instructions) {
    LLVMTypeRef parameter = b_.pointer_type();
    LLVMTypeRef type = LLVMFunctionType(b_.void_type(), &parameter, 1, false);
    LLVMValueRef part = LLVMAddFunction(b_.module(), "tenter.piece", type);
    LLVMSetLinkage(part, LLVMInternalLinkage);
    LLVMPositionBuilderAtEnd(raw_, LLVMAppendBasicBlockInContext(b_.context(), part, ""));
    for (LLVMValueRef instruction : instructions) {
      LLVMInstructionRemoveFromParent(instruction);
      LLVMInsertIntoBuilder(raw_, instruction);
    }
    LLVMBuildRetVoid(raw_);
    before(LLVMGetBasicBlockTerminator(block));
    calls_.emplace(part, LLVMBuildCall2(raw_, type, part, &slots_, 1, ""));
    parts_.push_back(part);
  }

  void load_foreign_operands(LLVMValueRef function) {
    std::unordered_map<LLVMValueRef, LLVMValueRef> loaded;
    for (LLVMBasicBlockRef block : blocks_of(function)) {
      for (LLVMValueRef at = LLVMGetFirstInstruction(block); at; at = LLVMGetNextInstruction(at)) {
        for (int place = 0; place < LLVMGetNumOperands(at); ++place) {
          LLVMValueRef operand = LLVMGetOperand(at, place), home = home_of(operand);
          if (home == nullptr || home == function) continue;
          if (!loaded.contains(operand)) {
            const uint64_t offset = slot_of(operand);
            // Right after the call, the caller's load comes before every use, a phi's included.
            before(function == caller_ ? LLVMGetNextInstruction(calls_.at(home)) : at);
            loaded[operand] =
                LLVMBuildLoad2(raw_, LLVMTypeOf(operand), address(function, offset), "");
            LLVMSetAlignment(loaded[operand], alignment_of(operand));
          }
          LLVMSetOperand(at, place, loaded[operand]);
        }
      }
    }
  }

  // The offset at which `value` is stored.
  uint64_t slot_of(LLVMValueRef value) {
    if (const auto known = offsets_.find(value); known != offsets_.end()) return known->second;
    const uint64_t alignment = alignment_of(value);
    const uint64_t offset = (bytes_ + alignment - 1) / alignment * alignment;
    bytes_ = offset + size_of(value);
    LLVMValueRef next = LLVMGetNextInstruction(LLVMIsAArgument(value) ? slots_ : value);
    while (LLVMIsAPHINode(next)) next = LLVMGetNextInstruction(next);
    before(next);
    LLVMSetAlignment(LLVMBuildStore(raw_, value, address(home_of(value), offset)), alignment);
    return offsets_[value] = offset;
  }

  LLVMValueRef address(LLVMValueRef function, uint64_t offset) {
    const Value slots{&b_, function == caller_ ? slots_ : LLVMGetParam(function, 0)};
    return advance(slots, b_.int_type(8), b_.integer(static_cast<int64_t>(offset))).ref;
  }

  uint64_t size_of(LLVMValueRef value) const {
    return LLVMStoreSizeOfType(LLVMGetModuleDataLayout(b_.module()), LLVMTypeOf(value));
  }
  uint64_t alignment_of(LLVMValueRef value) const {
    return std::min(std::bit_ceil(size_of(value)), kSlotAlignment);
  }

  Builder& b_;
  LLVMBuilderRef raw_;
  LLVMValueRef caller_, slots_ = nullptr;
  std::vector<LLVMValueRef> parts_;
  std::unordered_map<LLVMValueRef, LLVMValueRef> calls_;  // of each part
  std::unordered_map<LLVMValueRef, uint64_t> offsets_;
  uint64_t bytes_ = 0;
};

}  // namespace

bool has_long_block(LLVMModuleRef module) { return !functions_with_long_blocks(module).empty(); }

void outline_long_blocks(Builder& builder) {
  for (LLVMValueRef function : functions_with_long_blocks(builder.module()))
    BlockOutliner(builder, function).run();
}

}  // namespace tenter::codegen
