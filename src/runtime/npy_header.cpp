// Reads and writes the dictionary of a .npy file.
#include "runtime/npy_header.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <optional>

#include "ir/dtypes.h"
#include "support/errors.h"

namespace tenter::runtime {
namespace {

constexpr char kNativeOrder = std::endian::native == std::endian::little ? '<' : '>';

// NumPy's code for a type, less the byte order: "f4".
std::string npy_code(DType dtype) {
  const char letter = dtype == boolean       ? 'b'
                      : dtype.is_float()     ? 'f'
                      : ir::is_signed(dtype) ? 'i'
                                             : 'u';
  return fmt::format("{}{}", letter, dtype.bytes());
}

[[noreturn]] void refuse_elements(std::string_view what) {
  refuse<ArgumentError>(
      "it holds {}, and Tenter reads only booleans, integers and floats of up to 64 bits. "
      "Convert the array before saving it, as with astype(np.float32)",
      what);
}

DType dtype_of_descr(std::string_view descr) {
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  for (const DType dtype : ir::kDTypes) {
    if (dtype != bf16 && npy_code(dtype) == code) return dtype;
  }
  constexpr std::pair<char, const char*> kOthers[] = {
      {'O', "Python objects"}, {'c', "complex numbers"}, {'U', "text"},     {'S', "text"},
      {'M', "dates"},          {'m', "durations"},       {'V', "raw bytes"}};
  const char* what = "elements";
  for (const auto& [letter, name] : kOthers) what = code.starts_with(letter) ? name : what;
  refuse_elements(fmt::format("{} of type {:?}", what, descr.substr(0, 20)));
}

// The few Python literals that a header has.
class LiteralReader {
 public:
  explicit LiteralReader(std::string_view text) : rest_(text) {}

  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) fail(token);
  }

  std::string_view string() {
    const char quote = take("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const size_t end = rest_.find(quote);
    if (end == std::string_view::npos) fail("a closing quote");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool truth() {
    if (take("True")) return true;
    expect("False");
    return false;
  }

  std::vector<int64_t> tuple() {
    std::vector<int64_t> numbers;
    expect("(");
    while (!take(")")) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), numbers.emplace_back());
      if (error != std::errc()) fail("an extent that fits in 64 bits");
      rest_.remove_prefix(end - rest_.data());
      take("L");  // as Python 2 wrote them
      take(",");
    }
    return numbers;
  }

  [[noreturn]] void fail(std::string_view wanted) const {
    refuse<ArgumentError>("its header is damaged: expected {} at {:?}", wanted,
                          rest_.substr(0, 20));
  }

 private:
  std::string_view rest_;
};

}  // namespace

NpyHeader parse_npy_header(std::string_view text) {
  std::optional<std::string_view> descr;
  std::optional<bool> is_fortran;
  std::optional<std::vector<int64_t>> shape;
  LiteralReader reader(text);
  reader.expect("{");
  while (!reader.take("}")) {
    const std::string_view key = reader.string();
    reader.expect(":");
    if (key == "descr") {
      if (reader.take("[")) refuse_elements("records with named fields");
      descr = reader.string();
    } else if (key == "fortran_order") {
      is_fortran = reader.truth();
    } else if (key == "shape") {
      shape = reader.tuple();
    } else {
      refuse<ArgumentError>("its header has the unknown key {:?}", key.substr(0, 20));
    }
    reader.take(",");
  }
  if (!descr || !is_fortran || !shape) {
    refuse<ArgumentError>("its header is damaged: it lacks descr, fortran_order or shape");
  }
  const bool is_swapped = descr->starts_with(kNativeOrder == '<' ? '>' : '<');
  return {dtype_of_descr(*descr), *shape, is_swapped, *is_fortran};
}

std::string format_npy_header(DType dtype, const std::vector<int64_t>& shape) {
  return fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                     dtype.bytes() == 1 ? '|' : kNativeOrder, npy_code(dtype),
                     fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
}

}  // namespace tenter::runtime
