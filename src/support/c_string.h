// A user's text inside generated C or C++.
#pragma once

#include <fmt/core.h>

#include <cstring>
#include <string>
#include <string_view>

namespace tenter::support {

/// Any bytes as a string literal. Escaping `?` keeps out trigraphs.
inline std::string c_string(std::string_view bytes) {
  std::string text = "\"";
  for (const unsigned char byte : bytes) {
    const bool is_plain = byte >= ' ' && byte <= '~' && std::strchr("\"\\?", byte) == nullptr;
    text += is_plain ? std::string(1, static_cast<char>(byte)) : fmt::format("\\{:03o}", byte);
  }
  return text + '"';
}

}  // namespace tenter::support
