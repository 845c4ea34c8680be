// Maps .safetensors files: a header's length in 8 bytes, the header in JSON, then the elements.
#include "tenter/safetensors.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <nlohmann/json.hpp>
#include <system_error>

#include "runtime/array_node.h"
#include "runtime/pages.h"
#include "support/errors.h"
#include "support/exported.h"

namespace tenter {
namespace {

constexpr uint64_t kMaxSafetensorsHeaderBytes = 100'000'000;  // the format's own limit

constexpr std::pair<std::string_view, DType> kSafetensorsTypes[] = {
    {"BOOL", boolean}, {"I8", i8},   {"I16", i16}, {"I32", i32}, {"I64", i64},
    {"U8", u8},        {"U16", u16}, {"U32", u32}, {"U64", u64}, {"F16", f16},
    {"BF16", bf16},    {"F32", f32}, {"F64", f64}};

struct MappedFile {
  std::string_view bytes;
  std::shared_ptr<void> owner;
};

MappedFile map_file(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::is_other(path, error)) refuse<ArgumentError>("it is not a regular file");
  const size_t size = std::filesystem::file_size(path, error);
  if (error) throw ArgumentError(error.message());
  if (size == 0) refuse<ArgumentError>("it is empty");
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const std::shared_ptr<void> pages = file < 0 ? nullptr : runtime::map_pages(file, size);
  const int cause = errno;
  if (file >= 0) close(file);
  if (!pages) throw ArgumentError(std::generic_category().message(cause));
  return {{static_cast<const char*>(pages.get()), size}, pages};
}

// Takes the header off the front of `bytes`.
nlohmann::json take_header(std::string_view& bytes) {
  if (bytes.starts_with("version https://git-lfs"))
    refuse<ArgumentError>("it is a Git LFS pointer. Fetch the file itself with git lfs pull");
  uint64_t length = 0;
  if (bytes.size() <= sizeof length) refuse<ArgumentError>("it is truncated before its header");
  std::memcpy(&length, bytes.data(), sizeof length);
  bytes.remove_prefix(sizeof length);
  if (length > kMaxSafetensorsHeaderBytes || !bytes.starts_with('{'))
    refuse<ArgumentError>("it is not a .safetensors file");
  if (length > bytes.size()) {
    refuse<ArgumentError>("it is truncated: the header needs {} bytes, but only {} are left",
                          length, bytes.size());
  }
  nlohmann::json header = nlohmann::json::parse(bytes.substr(0, length));
  bytes.remove_prefix(length);
  return header;
}

std::vector<int64_t> whole_numbers(const nlohmann::json& entry, const char* key) {
  const nlohmann::json& list = entry.at(key);
  const auto is_whole = [](const nlohmann::json& n) {
    return n.is_number_unsigned() && n.get<uint64_t>() <= INT64_MAX;
  };
  if (!list.is_array() || !std::ranges::all_of(list, is_whole))
    refuse<ArgumentError>("its {} is not a list of whole numbers", key);
  return list;
}

Array view_of_entry(const nlohmann::json& entry, const MappedFile& data) {
  const std::string type = entry.at("dtype");
  const auto* known = std::ranges::find(kSafetensorsTypes, std::string_view(type),
                                        [](const auto& row) { return row.first; });
  if (known == std::end(kSafetensorsTypes))
    refuse<ArgumentError>("Tenter has no type {:?}. Save the model in another", type);
  const DType dtype = known->second;
  const std::vector<int64_t> shape = whole_numbers(entry, "shape"),
                             offsets = whole_numbers(entry, "data_offsets");
  const int64_t bytes = runtime::count_elements(shape) * dtype.bytes();
  if (offsets.size() != 2 || offsets[1] - offsets[0] != bytes) {
    refuse<ArgumentError>("its data_offsets are {}, but {} takes {} bytes",
                          entry.at("data_offsets").dump(), runtime::describe(dtype, shape), bytes);
  }
  if (offsets[1] > std::ssize(data.bytes)) {
    refuse<ArgumentError>(
        "it ends at offset {}, but the data has {} bytes. The file is truncated, or the offset is "
        "wrong",
        offsets[1], data.bytes.size());
  }
  const std::string_view elements = data.bytes.substr(offsets[0], bytes);
  if (dtype == boolean && std::ranges::any_of(elements, [](uint8_t byte) { return byte > 1; }))
    refuse<ArgumentError>("it holds a boolean that is neither 0 nor 1");
  return Array::view({.data = const_cast<char*>(elements.data()),
                      .shape = shape,
                      .dtype = dtype,
                      .read_only = true,
                      .owner = data.owner});
}

void require_no_overlap(const std::map<std::string, Array>& arrays) {
  std::vector<std::pair<std::string, Array>> all(arrays.begin(), arrays.end());
  std::erase_if(all, [](const auto& named) { return named.second.size() == 0; });
  std::ranges::sort(all, {}, [](const auto& named) { return named.second->lowest(); });
  const auto first = std::ranges::adjacent_find(all, [](const auto& a, const auto& b) {
    return b.second->lowest() < a.second->lowest() + a.second->bytes();
  });
  if (first != all.end())
    refuse<ArgumentError>("the data_offsets of {:?} and {:?} overlap", first->first,
                          first[1].first);
}

std::map<std::string, Array> read_safetensors(MappedFile file) try {
  const nlohmann::json header = take_header(file.bytes);
  std::map<std::string, Array> arrays;
  for (const auto& [name, entry] : header.items()) {
    try {
      if (name != "__metadata__") arrays.emplace(name, view_of_entry(entry, file));
    } catch (const ArgumentError& error) {
      refuse<ArgumentError>("tensor {:?}: {}", name, error.what());
    }
  }
  require_no_overlap(arrays);
  // Early writers did not pad the header, which leaves the elements misaligned.
  for (auto& [name, array] : arrays) {
    ArrayView aligned = array.dense()->view();
    aligned.read_only = true;
    array = Array::view(aligned);
  }
  return arrays;
} catch (const nlohmann::json::exception& error) {
  refuse<ArgumentError>("its header is damaged: {}", error.what());
}

}  // namespace

template <class>
std::map<std::string, Array> load_safetensors(const std::filesystem::path& path) {
  try {
    return read_safetensors(map_file(path));
  } catch (const ArgumentError& error) {
    refuse<ArgumentError>("cannot load {}: {}", path.string(), error.what());
  }
}
template TENTER_EXPORTED std::map<std::string, Array> load_safetensors<>(
    const std::filesystem::path&);

}  // namespace tenter
