// Loads and stores of one element for each lane, by the cheapest means that their addresses allow.
#pragma once

#include <optional>

#include "codegen/llvm/builder.h"
#include "target/machine.h"

namespace tenter::codegen {

/// The least that a streamed (non-temporal) store writes, and the alignment that it needs.
constexpr int kStreamedBytes = 16;

/// Offsets that are known only as the kernel runs, but may well lie close together.
struct Cluster {
  Value offsets;  ///< a vector of i32
  Value before;   ///< how many of the buffer's elements lie before the pointer
  Value after;    ///< and how many from it on
};

/// Where the lanes of a load or store lie. With no offsets, all lie at `pointer`.
struct Access {
  LLVMTypeRef element;
  Value pointer;
  LLVMMetadataRef alias_tag;            ///< tells LLVM that different buffers never overlap
  std::vector<int64_t> pattern = {};    ///< each lane's offset in elements, if all are constants
  std::vector<Value> offsets = {};      ///< or else these scalars
  std::optional<Cluster> cluster = {};  ///< the same as `offsets`, for a load
  /// Whether masked-off lanes too lie in the buffer, which no other thread can see.
  bool is_padded = false;
  bool is_readable = false;  ///< whether masked-off lanes lie in memory that may be read
  bool is_in_frame = false;  ///< so that what is loaded may well have been stored just before
  Value streams = {};        ///< for a streamed buffer, whether this call streams it
};

/// The address of one lane.
Value address_of_lane(const Access& access, unsigned lane);
/// Loads the lanes where `mask`, if any, holds, and gives 0 in the others, which touch no memory
/// outside the buffer.
Value emit_load(const Access& access, Value mask, const target::Machine& machine);
/// Stores the lanes where `mask`, if any, holds.
void emit_store(const Access& access, Value value, Value mask, const target::Machine& machine);

}  // namespace tenter::codegen
