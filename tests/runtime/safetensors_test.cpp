// Reading .safetensors files, sound and damaged.
#include "tenter/safetensors.h"

#include "tenter/error.h"
#include "testing/data.h"
#include "testing/files.h"

namespace tenter::testing {
namespace {

struct Safetensors {
  TemporaryFolder folder;
  std::filesystem::path path = folder / "model.safetensors";
  std::vector<float> numbers{1.5, -2, 3, 4, 5, 6};
  std::string data = std::string(reinterpret_cast<const char*>(numbers.data()), 24) + '\1' + '\0';
  std::string header = R"({"__metadata__":{"format":"pt"},)"
                       R"("w":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},)"
                       R"("mask":{"dtype":"BOOL","shape":[2],"data_offsets":[24,26]},)"
                       R"("n\u00f6ne":{"dtype":"BF16","shape":[0,4],"data_offsets":[26,26]}})";

  std::string bytes() const {
    const uint64_t length = header.size();
    return std::string(reinterpret_cast<const char*>(&length), 8) + header + data;
  }
  void expect_refused(const std::string& file, std::vector<std::string_view> words) const {
    write_file(path, file);
    words.emplace_back("model.safetensors");
    refuses<ArgumentError>([&] { load_safetensors(path); }, words);
  }
  void expect_refused(const std::string& old, const std::string& with,
                      const std::vector<std::string_view>& words) {
    const std::string sound = header;
    header.replace(header.find(old), old.size(), with);
    expect_refused(bytes(), words);
    header = sound;
  }
};

bool is_mapped(const std::filesystem::path& path) {
  return read_file("/proc/self/maps").find(path.string()) != std::string::npos;
}

}  // namespace

TEST_CASE_METHOD(Safetensors, "safetensors: arrays are mapped, however the header is padded") {
  for (int spaces = 0; spaces < 4; ++spaces, header += ' ') {
    write_file(path, bytes());
    std::map<std::string, Array> arrays = load_safetensors(path);
    REQUIRE(arrays.size() == 3);
    expect_close(arrays.at("mask"), from_doubles({1, 0}, {2}, boolean));
    expect_close(arrays.at("n\xc3\xb6ne"), Array({0, 4}, bf16));
    const Array w = arrays.at("w");
    arrays.clear();
    CHECK(is_mapped(path) == (header.size() % 4 == 0));
    CHECK(w.is_read_only());
    CHECK(std::ranges::equal(w.values<const float>(), numbers));
  }
  CHECK(!is_mapped(path));
}

TEST_CASE_METHOD(Safetensors, "safetensors: a damaged file is refused with the cause") {
  for (size_t length = 1; length < bytes().size(); ++length)
    expect_refused(bytes().substr(0, length), {"truncated"});
  expect_refused("", {"empty"});
  expect_refused("PK\3\4 a zip archive, as PyTorch saves", {"not a .safetensors file"});
  expect_refused("version https://git-lfs.github.com/spec/v1\n", {"Git LFS"});
  expect_refused("F32", "F8_E4M3", {"\"w\"", "no type \"F8_E4M3\""});
  expect_refused("[0,24]", "[0,20]", {"\"w\"", "[0,20]", "24 bytes"});
  expect_refused("[0,24]", "[8,32]", {"\"w\"", "offset 32", "26 bytes"});
  expect_refused("[0,24]", "[-4,20]", {"\"w\"", "data_offsets", "whole numbers"});
  expect_refused("[0,24]", "[2,26]", {"\"w\" and \"mask\" overlap"});
  expect_refused("[24,26]", "[2,4]", {"\"mask\"", "neither 0 nor 1"});
  expect_refused("[2,3]", "[4611686018427387904,4]", {"\"w\"", "too large"});
  expect_refused("[2,3]", std::string(100'000, '[') + std::string(100'000, ']'), {"shape"});
  expect_refused("\"shape\"", "\"form\"", {"header is damaged", "shape"});
  expect_refused("}}", "}", {"header is damaged"});
  refuses<ArgumentError>([&] { load_safetensors(folder / "absent"); }, {"absent", "No such file"});
  refuses<ArgumentError>([&] { load_safetensors(folder.path()); }, {"directory"});
}

}  // namespace tenter::testing
