// A model's weights in a .safetensors file.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "tenter/array.h"

#pragma GCC visibility push(default)
namespace tenter {

/// The file's arrays by name: dense, read-only and on the CPU. They lie in a mapping of the file,
/// which must not be changed while any of them lives. Throws ArgumentError for a damaged file.
template <class = void>
std::map<std::string, Array> load_safetensors(const std::filesystem::path& path);

}  // namespace tenter
#pragma GCC visibility pop
