// CUDA C++ text as it is written: indented lines, and the names in them.
#include "codegen/cuda/source.h"

namespace tenter::codegen::cuda {

std::string Names::fresh(std::string_view wanted, std::string_view suffix) {
  constexpr size_t kLongest = 48;
  std::string stem;
  for (const char c : wanted.substr(0, kLongest)) {
    const bool is_digit = c >= '0' && c <= '9';
    if (is_digit && stem.empty()) stem += 'v';
    if (is_digit || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
      stem += c;
    } else if (!stem.empty() && stem.back() != '_') {
      stem += '_';
    }
  }
  if (stem.ends_with('_')) stem.pop_back();
  if (stem.empty()) stem = "v";
  for (int& uses = uses_[stem];;) {
    std::string name = fmt::format("{}{}{}", stem, ++uses == 1 ? "" : std::to_string(uses), suffix);
    if (taken_.insert(name).second) return name;
  }
}

const std::string& Names::of(const Expr& variable) {
  std::string& name = variables_[variable];
  if (name.empty()) name = fresh(variable->variable().name);
  return name;
}

const std::string& Names::of(const ir::Buffer& buffer) {
  std::string& name = buffers_[buffer];
  if (name.empty()) name = fresh(buffer->name);
  return name;
}

void Source::open(std::string_view head) {
  line("{}{}{{", head, head.empty() ? "" : " ");
  ++depth_;
}

void Source::otherwise() {
  --depth_;
  open("} else");
}

void Source::close(std::string_view tail) {
  --depth_;
  line("}}{}", tail);
}

}  // namespace tenter::codegen::cuda
