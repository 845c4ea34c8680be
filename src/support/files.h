// Files that are written whole or not at all, and paths that survive a change of working folder.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <mutex>
#include <string>
#include <string_view>

namespace tenter::support {

/// Replaces the file at `path` with `parts`, one after another. A reader sees the old file or the
/// new one. On failure the old one stays, and an ArgumentError names the path and the cause.
void write_atomically(const std::filesystem::path& path,
                      std::initializer_list<std::string_view> parts);

/// A new folder that only this user can enter, removed with all that it holds.
class PrivateFolder {
 public:
  /// Makes it under TMPDIR.
  PrivateFolder();
  ~PrivateFolder();
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;

  /// The absolute path of an entry in it.
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }
  /// Makes the file `name`, and returns its path.
  std::filesystem::path write(std::string_view name, std::string_view bytes) const;
  /// The bytes of the file `name`.
  std::string read(std::string_view name) const;

 private:
  std::filesystem::path path_;
};

/// The absolute path of the Tenter library.
const std::filesystem::path& this_library();

/// `path`, made absolute. An empty one stays empty.
std::filesystem::path anchored(const std::filesystem::path& path);

/// An environment variable that names a folder. A relative path is resolved when its value is first
/// seen. Make it a global, so that this happens as the library loads.
class FolderVariable {
 public:
  /// The variable `name`.
  explicit FolderVariable(const char* name) : name_(name) { folder(); }

  /// The folder, or an empty path if the variable is not set.
  std::filesystem::path folder();

 private:
  const char* name_;
  std::mutex mutex_;
  std::string text_;
  std::filesystem::path folder_;
};

}  // namespace tenter::support
