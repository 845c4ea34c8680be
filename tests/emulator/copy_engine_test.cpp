// The emulator's copy engine: where a box's elements go, and which tensor maps it refuses.
#include <functional>

#include "emulator/hopper_text.h"
#include "tenter/error.h"

namespace tenter::testing {
namespace {

// Copies the box at p[3], ... of rank p[0], which has p[1] bytes, to offset p[2], and shows it.
const HopperText& box_copy() {
  static const HopperText text(R"(
    const u32 to = base + 1024 + p[2];
    const long long* c = p + 3;
    tn_mbarrier_init(base, 1);
    tn_fence_proxy_async();
    tn_mbarrier_arrive_expect_tx(base, p[1]);
    if (p[0] == 1) tn_tensor_load_1d(to, &map, base, c[0]);
    if (p[0] == 2) tn_tensor_load_2d(to, &map, base, c[0], c[1]);
    if (p[0] == 3) tn_tensor_load_3d(to, &map, base, c[0], c[1], c[2]);
    if (p[0] == 4) tn_tensor_load_4d(to, &map, base, c[0], c[1], c[2], c[3]);
    if (p[0] == 5) tn_tensor_load_5d(to, &map, base, c[0], c[1], c[2], c[3], c[4]);
    WAIT(base, 0);
    for (int i = 0; i < 16384; i += 8) *(u64*)(out + i) = *(u64*)(tn_shared + 1024 + i);)");
  return text;
}

std::vector<uint8_t> copy_box(const EncodedMap& map, std::vector<int64_t> numbers) {
  std::vector<uint8_t> tile(16384);
  box_copy().run(1, 1024 + tile.size(), map, std::move(numbers), nullptr, tile.data());
  return tile;
}

TEST_CASE("emulator: a box of any rank arrives swizzled, with zeros outside its array") {
  const int rank = GENERATE(1, 2, 3, 4, 5), swizzle = GENERATE(0, 1, 2, 3);
  const auto [data_type, size] = GENERATE(table<int, int>({{0, 1}, {6, 2}, {7, 4}, {4, 8}}));
  CAPTURE(rank, swizzle, size);
  std::mt19937 random(next_seed());
  const auto pick = [&](int low, int high) { return low + int(random() % (high - low + 1)); };

  const int row = (swizzle == 0 ? 48 : 16 << swizzle) / size;
  MapArguments a{.data_type = data_type,
                 .extents = {uint64_t(row + 3)},
                 .box = {uint32_t(row)},
                 .swizzle = swizzle};
  std::vector<int64_t> corner = {pick(-1, 1) * 16 / size};
  size_t bytes = (row + 3) * size / 16 * 16 + 16;
  for (int d = 1; d < rank; ++d) {
    a.strides.push_back(bytes);
    a.extents.push_back(d == 1 ? 11 : 3);
    a.box.push_back(d == 1 ? 13 : 2);
    a.steps[d] = d == 1 ? pick(1, 2) : 1;
    corner.push_back(pick(-1, 1));
    bytes *= a.extents[d];
  }
  const Array array = fenced(random_between({int64_t(bytes)}, u8, 1, 255));
  a.address = array.data();

  const size_t start = 128 * pick(0, 7);
  std::vector<uint8_t> want(16384, 0xff);
  size_t at = start;
  const std::function<void(int, int64_t, bool)> walk = [&](int d, int64_t offset, bool is_inside) {
    for (int64_t i = corner[d]; i < corner[d] + a.box[d]; i += a.steps[d]) {
      const bool is_here = is_inside && i >= 0 && i < int64_t(a.extents[d]);
      if (d > 0) walk(d - 1, offset + i * int64_t(a.strides[d - 1]), is_here);
      for (int b = 0; d == 0 && b < size; ++b) {
        want[through_swizzle_table(at++, 16 << swizzle)] =
            is_here ? static_cast<const uint8_t*>(a.address)[offset + i * size + b] : 0;
      }
    }
  };
  walk(rank - 1, 0, true);
  std::vector<int64_t> numbers = {rank, int64_t(at - start), int64_t(start)};
  numbers.insert(numbers.end(), corner.begin(), corner.end());
  CHECK((copy_box(EncodedMap(a), numbers) == want));
}

TEST_CASE("emulator: a box can be filled with NaNs") {
  const Array array = from_doubles({1, 2, 3}, {3});
  const EncodedMap map(
      {.data_type = 7, .address = array.data(), .extents = {3}, .box = {4}, .fill = 1});
  const Array got({4}, f32);
  std::memcpy(got.data(), copy_box(map, {1, 16, 0, 0}).data(), 16);
  expect_close(got, {1, 2, 3, NAN}, 0);
}

TEST_CASE("emulator: a copy that does not fit its map or its tile is reported") {
  const Array array = random_array({64, 64}, f16);
  MapArguments a{.address = array.data(), .extents = {64, 64}, .strides = {128}, .box = {32, 64}};
  const auto fails = [](const EncodedMap& map, const std::vector<int64_t>& p, const char* words) {
    refuses<DeviceError>([&] { copy_box(map, p); }, {words});
  };
  fails({}, {2, 4096, 0, 0, 0}, "never encoded at line 8");
  fails(EncodedMap(a), {1, 4096, 0, 0}, "another rank");
  fails(EncodedMap(a), {2, 4096, 64, 0, 0}, "not on a multiple of 128 bytes");
  fails(EncodedMap(a), {2, 4096, 0, 4, 0}, "not on a multiple of 16 bytes");
  fails(EncodedMap(a), {2, 4096, 12416, 0, 0}, "outside the block's shared memory");
  fails(EncodedMap(a), {2, 4096, -1024, 0, 0}, "a copy touches the mbarrier");
  fails(EncodedMap(a), {2, 1 << 20, 0, 0, 0}, "more bytes than an mbarrier can count");
  a.swizzle = 3;
  fails(EncodedMap(a), {2, 4096, 0, 0, 0}, "narrower than their swizzle");
}

TEST_CASE("emulator: the encoder has the driver's limits") {
  alignas(64) char memory[256];
  const MapArguments good{
      .address = memory, .extents = {64, 5}, .strides = {128}, .box = {64, 256}, .swizzle = 3};
  CHECK_NOTHROW(EncodedMap(good));
  const auto fails = [&](void (*spoil)(MapArguments&), const char* words) {
    MapArguments bad = good;
    spoil(bad);
    refuses<DeviceError>([&] { EncodedMap{bad}; }, {words});
  };
  fails([](MapArguments& a) { a.data_type = 13; }, "data type is 13");
  fails([](MapArguments& a) { a.extents = {}; }, "rank is 0");
  fails([](MapArguments& a) { a.extents.resize(6); }, "rank is 6");
  fails([](MapArguments& a) { a.address = static_cast<char*>(a.address) + 8; }, "global address");
  fails([](MapArguments& a) { a.extents[1] = 0; }, "extent is 0");
  fails([](MapArguments& a) { a.extents[1] = (1ull << 32) + 1; }, "extent is 4294967297");
  fails([](MapArguments& a) { a.strides[0] = 136; }, "stride is 136, but must be a multiple of 16");
  fails([](MapArguments& a) { a.strides[0] = 112; }, "stride is 112, but must be 128 to");
  fails([](MapArguments& a) { a.strides[0] = 1ull << 40; }, "stride is 1099511627776");
  fails([](MapArguments& a) { a.box[1] = 257; }, "box extent is 257");
  fails([](MapArguments& a) { a.box[0] = 60; }, "box row, in bytes, is 120");
  fails([](MapArguments& a) { a.swizzle = 2; }, "swizzled row, in bytes, is 128");
  fails([](MapArguments& a) { a.steps[1] = 9; }, "element stride is 9");
  fails([](MapArguments& a) { a.interleave = 1; }, "interleave is 1");
  fails([](MapArguments& a) { a.swizzle = 4; }, "swizzle is 4");
  fails([](MapArguments& a) { a.l2_promotion = 4; }, "L2 promotion is 4");
  fails([](MapArguments& a) { a.data_type = a.fill = 1; }, "fill is 1");
  refuses<DeviceError>(
      [&] {
        runtime::emulator::encode_tensor_map(memory + 32, 0, 1, {}, {}, {}, {}, {}, 0, 0, 0, 0);
      },
      {"own address"});
}

}  // namespace
}  // namespace tenter::testing
