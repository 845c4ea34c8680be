// Loads and saves .npy files: a magic string, a version, a header's length, the header, the data.
#include "tenter/npy.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "runtime/array_node.h"
#include "runtime/npy_header.h"
#include "support/errors.h"
#include "support/files.h"

namespace tenter {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr uint64_t kMaxNpyHeaderBytes = 1 << 20;

// A file that knows how much of it is left, so that a damaged header causes no huge allocation.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path) {
    std::error_code error;
    if (std::filesystem::is_other(path, error)) refuse<ArgumentError>("it is not a regular file");
    left_ = std::filesystem::file_size(path, error);
    if (error) throw ArgumentError(error.message());
    stream_.open(path, std::ios::binary);
    if (!stream_) throw ArgumentError(std::generic_category().message(errno));
  }

  uint64_t left() const { return left_; }

  void require(uint64_t bytes, std::string_view what) const {
    if (bytes <= left_) return;
    refuse<ArgumentError>("it is truncated: {} needs {} bytes, but only {} are left", what, bytes,
                          left_);
  }

  void read(void* into, uint64_t bytes) {
    if (!stream_.read(static_cast<char*>(into), static_cast<std::streamsize>(bytes))) {
      refuse<ArgumentError>("reading stopped {} bytes short", bytes - stream_.gcount());
    }
    left_ -= bytes;
  }

  std::string text(uint64_t bytes, std::string_view what) {
    require(bytes, what);
    std::string text(bytes, '\0');
    read(text.data(), bytes);
    return text;
  }

 private:
  std::ifstream stream_;
  uint64_t left_;
};

runtime::NpyHeader read_npy_header(InputFile& file) {
  if (file.left() == 0) refuse<ArgumentError>("it is empty");
  const std::string magic = file.text(std::min<uint64_t>(file.left(), kNpyMagic.size()), "");
  if (magic.starts_with("PK")) {
    refuse<ArgumentError>("it is a zip archive, such as .npz. Unzip it, and load one .npy file");
  }
  if (!kNpyMagic.starts_with(magic)) refuse<ArgumentError>("it is not a .npy file");
  const int version = static_cast<uint8_t>(file.text(2, "the version")[0]);
  if (version < 1 || version > 3) {
    refuse<ArgumentError>("it has format version {}, and Tenter reads versions 1 to 3", version);
  }
  uint64_t length = 0, weight = 1;
  for (const char byte : file.text(version == 1 ? 2 : 4, "the length of the header")) {
    length += static_cast<uint8_t>(byte) * weight;
    weight *= 256;
  }
  if (length > kMaxNpyHeaderBytes) {
    refuse<ArgumentError>("its header is damaged: it claims to be {} bytes long", length);
  }
  return runtime::parse_npy_header(file.text(length, "the header"));
}

Array read_npy(InputFile file) {
  runtime::NpyHeader header = read_npy_header(file);
  const int width = header.dtype.bytes();
  const int64_t bytes = runtime::count_elements(header.shape) * width;
  file.require(bytes, "an array of " + runtime::describe(header.dtype, header.shape));

  if (header.is_fortran) std::ranges::reverse(header.shape);
  Array array(header.shape, header.dtype);
  char* data = static_cast<char*>(array.data());
  file.read(data, bytes);
  if (header.is_swapped) {
    for (int64_t at = 0; at < bytes; at += width) std::reverse(data + at, data + at + width);
  }
  if (header.dtype == boolean) std::replace_if(data, data + bytes, std::identity(), 1);
  if (!header.is_fortran) return array;

  ArrayView transposed = array->view();
  std::ranges::reverse(transposed.shape);
  std::ranges::reverse(transposed.strides);
  return Array::view(transposed).dense();
}

}  // namespace

Array load_npy(const std::filesystem::path& path) {
  try {
    return read_npy(InputFile(path));
  } catch (const ArgumentError& error) {
    refuse<ArgumentError>("cannot load {}: {}", path.string(), error.what());
  }
}

void save_npy(const std::filesystem::path& path, const Array& array) {
  if (array.dtype() == bf16) {
    refuse<ArgumentError>("cannot write {}: NumPy has no bf16. Cast it to f32, which is exact",
                          path.string());
  }
  const Array dense = array.to(Device::Cpu).dense();
  // Version 1.0, padded so that the data starts at a multiple of 64 bytes.
  std::string header = runtime::format_npy_header(dense.dtype(), dense.shape());
  header.append(63 - (kNpyMagic.size() + 4 + header.size()) % 64, ' ').push_back('\n');
  const std::string version_and_length = {1, 0, static_cast<char>(header.size() % 256),
                                          static_cast<char>(header.size() / 256)};
  const std::string_view data(static_cast<const char*>(dense.data()), dense->bytes());
  support::write_atomically(path, {kNpyMagic, version_and_length, header, data});
}

}  // namespace tenter
