// CUDA C++ text as it is written: indented lines, and the names in them.
#pragma once

#include <fmt/core.h>

#include <string>
#include <unordered_set>

#include "ir/stmt.h"

namespace tenter::codegen::cuda {

/// Hands out identifiers, each once.
class Names {
 public:
  /// The letters and digits of `wanted`, then `suffix`. The suffix keeps a user's name apart from
  /// keywords, macros and our own names, none of which ends in an underscore.
  std::string fresh(std::string_view wanted, std::string_view suffix = "_");
  /// The identifier of a variable or a buffer.
  const std::string& of(const Expr& variable);
  const std::string& of(const ir::Buffer& buffer);
  /// A name for an intermediate value.
  std::string temporary() { return fmt::format("t{}", temporaries_++); }

 private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> uses_;
  ir::ExprMap<std::string> variables_;
  std::unordered_map<ir::Buffer, std::string> buffers_;
  int temporaries_ = 0;
};

/// The body of one function.
class Source {
 public:
  /// Appends a line.
  template <class... A>
  void line(fmt::format_string<A...> format, A&&... arguments) {
    text_.append(2 * depth_, ' ');
    text_ += fmt::vformat(format, fmt::make_format_args(arguments...)) + '\n';
  }
  /// Appends `head {`, and indents what follows.
  void open(std::string_view head);
  /// Appends `} else {`.
  void otherwise();
  /// Appends `}`, then `tail`.
  void close(std::string_view tail = "");
  /// All that was written.
  const std::string& text() const { return text_; }

  Names names;  ///< of this function

 private:
  std::string text_;
  size_t depth_ = 1;
};

}  // namespace tenter::codegen::cuda
