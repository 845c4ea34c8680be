// A user's name as part of a symbol or of a file's name.
#pragma once

#include <string>
#include <string_view>

namespace tenter::codegen {

/// The first 64 bytes of `name`, with an underscore for each that is not a letter or a digit.
inline std::string symbol_text(std::string_view name) {
  std::string text(name.substr(0, 64));
  for (char& c : text) {
    if ((c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9')) c = '_';
  }
  return text;
}

}  // namespace tenter::codegen
