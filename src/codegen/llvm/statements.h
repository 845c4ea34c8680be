// A function of finished IR as LLVM functions.
#pragma once

#include "codegen/llvm/builder.h"
#include "ir/machine.h"
#include "ir/stmt.h"

namespace tenter::codegen {

/// What `emit_function` made.
struct Emitted {
  Value entry;                        ///< a runtime::CpuEntry, with internal linkage
  std::vector<std::string> messages;  ///< of its checks, by number
  std::vector<std::string> stages;    ///< those that it times, by number
};

/// Adds `finished` to the builder's module. If `is_profiled`, it reports each stage it enters.
Emitted emit_function(Builder& builder, const Function& finished, const ir::Machine& machine,
                      bool is_profiled);

/// The symbol of the entry of the function called `name`, which may hold any bytes.
std::string entry_symbol(std::string_view name);

}  // namespace tenter::codegen
