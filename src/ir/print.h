// Printing what the public headers do not: statements, definitions, and the pieces of messages.
#pragma once

#include <string_view>

#include "ir/stmt.h"
#include "tenter/format.h"

namespace tenter::ir {

/// The statement as printed IR, each line ended.
std::string to_string(const Stmt& stmt);
/// A text that two functions share only if the same code serves both.
std::string key_text(const Function& function);
/// The same, with no name in it but the function's own.
std::string key_text_without_names(const FunctionNode& function);
/// "4 persistent blocks in bands of 8".
std::string to_string(const Persistence& persistence);
/// A tensor's definition, such as `C[i, j] = sum(A[i, k] * B[k, j], k in 0..512)`.
std::string to_string(const Tensor& tensor);
/// A type with a shape, such as `f32[m, 512]`.
std::string to_string(DType dtype, const Shape& shape);
/// A name as printed IR shows it: as it is, or quoted and escaped if it has odd characters.
std::string printable(std::string_view name);
/// Any text in double quotes, escaped as in C++.
std::string quote(std::string_view text);

/// The name in C++ of a constant, such as "ThreadX" or "Shared".
std::string_view name_of(Gpu index);
std::string_view name_of(Scope scope);

}  // namespace tenter::ir
