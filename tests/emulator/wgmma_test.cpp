// The emulator's wgmma, on operands laid out by the PTX manual's shapes and strides.
#include "emulator/hopper_text.h"
#include "tenter/error.h"

namespace tenter::testing {
namespace {

constexpr int kImageBytes = 48 << 10, kStartOfB = 16 << 10;

// Adds the product of descriptors p[0] and p[1] to ones. p[2] to p[5] pick the instruction.
const HopperText& one_product() {
  static const HopperText text(R"(
    struct __align__(16) Chunk { u64 low, high; };
    for (int i = t; i < 3072; i += 128) ((Chunk*)tn_shared)[i] = ((const Chunk*)in)[i];
    tn_fence_proxy_async();
    __syncthreads();
    float d[128];
    for (int i = 0; i < p[2] / 2; ++i) d[i] = 1;
    const u64 a = p[0] + (base >> 4), b = p[1] + (base >> 4);
    tn_wgmma_fence();
    #define CASE(n, ta, tb, type) \
      if (p[2] == n && p[3] == ta && p[4] == tb) tn_wgmma_##type<n, ta, tb>(d, a, b, p[5]);
    CASE(8, 0, 1, bf16) CASE(24, 1, 0, f16) CASE(136, 1, 1, bf16) CASE(256, 0, 0, f16)
    tn_wgmma_commit();
    tn_wgmma_wait<0>();
    for (int i = 0; i < p[2] / 2; ++i) ((float*)out)[t + 128 * i] = d[i];)");
  return text;
}

// One side of a layout: the extent and the stride of each digit, lowest first.
using Digits = std::vector<std::pair<int, int>>;

int offset_in(const Digits& digits, int index) {
  int offset = 0;
  for (const auto& [extent, stride] : digits) {
    offset += index % extent * stride;
    index /= extent;
  }
  return offset;
}

// Puts a matrix of `rows` x 16 into `image`, and returns its descriptor.
uint64_t lay_out(const Array& matrix, int start, int mode, bool is_transposed, char* image) {
  const int span = std::array{16, 128, 64, 32}[mode], w = span / 16;
  const int rows = static_cast<int>(matrix.shape()[0]);
  int lbo = 64, sbo = 192;  // in elements, with gaps between the repeats
  Digits along_rows = {{8, 8}, {rows, sbo}}, along_k = {{8, 1}, {2, lbo}};
  if (is_transposed && w == 1) {
    along_rows = {{8, 1}, {rows, sbo}};
    along_k = {{8, 8}, {2, lbo}};
  } else if (is_transposed) {
    sbo = 64 * w;
    lbo = 3 * sbo;
    along_rows = {{8, 1}, {w, 8}, {rows, lbo}};
    along_k = {{8, 8 * w}, {2, sbo}};
  } else if (w > 1) {
    sbo = 64 * w;
    along_rows = {{8, 8 * w}, {rows, sbo}};
    along_k = {{8, 1}, {2, 8}};
    start += span - 32;  // the last step along K in a row
  }
  for (int i = 0; i < rows * 16; ++i) {
    const int offset = start + 2 * (offset_in(along_rows, i / 16) + offset_in(along_k, i % 16));
    std::memcpy(image + through_swizzle_table(offset, span),
                static_cast<const char*>(matrix.data()) + 2 * i, 2);
  }
  return start >> 4 | uint64_t(lbo / 8) << 16 | uint64_t(sbo / 8) << 32 | uint64_t(mode) << 62;
}

TEST_CASE("emulator: wgmma reads every canonical layout") {
  const auto [n, transposes_a, transposes_b, dtype] =
      GENERATE(table<int, bool, bool, DType>({{8, false, true, bf16},
                                              {24, true, false, f16},
                                              {136, true, true, bf16},
                                              {256, false, false, f16}}));
  const int mode = GENERATE(0, 1, 2, 3);
  const bool accumulates = mode != 2;
  CAPTURE(n, mode);
  const Array a = random_array({64, 16}, dtype), b = random_array({n, 16}, dtype);
  const Array image = junk({kImageBytes / 4}), got = junk({64 * n});
  auto* const bytes = static_cast<char*>(image.data());
  const auto a_bits = int64_t(lay_out(a, 1024, (mode + 1) % 4, transposes_a, bytes));
  const auto b_bits = int64_t(lay_out(b, kStartOfB, mode, transposes_b, bytes));
  one_product().run(128, kImageBytes, {},
                    {a_bits, b_bits, n, transposes_a, transposes_b, accumulates}, bytes,
                    got.data());

  // From (thread, register) to m + 64 n.
  const Digits accumulators = {{4, 128}, {8, 1}, {4, 16}, {2, 64}, {2, 8}, {n / 8, 512}};
  const auto x = to_doubles(a), y = to_doubles(b);
  std::vector<double> want(64 * n, accumulates ? 1 : 0);
  for (int i = 0; i < 64 * n; ++i) {
    const int at = offset_in(accumulators, i);
    for (int k = 0; k < 16; ++k) want[i] += x[at % 64 * 16 + k] * y[at / 64 * 16 + k];
  }
  expect_close(got, want, 1e-6);
}

TEST_CASE("emulator: a bad matrix descriptor is reported") {
  constexpr int64_t kGood = int64_t{1} << 62 | int64_t{1024 >> 4} << 32;
  const auto [bits, words] = GENERATE_COPY(table<int64_t, const char*>({
      {kGood + (128 >> 4), "a misaligned wgmma operand"},
      {kGood + (112 >> 4), "a misaligned wgmma operand"},
      {kGood + (int64_t{512 >> 4} << 32), "a misaligned wgmma operand"},
      {kGood + (int64_t{1} << 49), "base offset"},
      {kGood + (int64_t{1} << 46), "a reserved bit"},
      {kGood + (kImageBytes - 1024) / 16, "outside the block's shared memory at line 12"},
  }));
  const Array image = junk({kImageBytes / 4}), out = junk({64 * 256});
  const std::vector<int64_t> numbers = {bits, kGood, 256, 0, 0, 1};
  refuses<DeviceError>(
      [&] { one_product().run(128, kImageBytes, {}, numbers, image.data(), out.data()); }, {words});
}

TEST_CASE("emulator: mma multiplies bytes of either sign, and its sums wrap") {
  // A is 16 x 32, and B is stored as 8 x 32.
  static const HopperText text(R"(
    u32 a[4], b[2];
    for (int i = 0; i < 4; ++i) a[i] = *(u32*)(in + (t / 4 + i % 2 * 8) * 32 + t % 4 * 4 + i / 2 * 16);
    for (int i = 0; i < 2; ++i) b[i] = *(u32*)(in + 512 + t / 4 * 32 + t % 4 * 4 + i * 16);
    int c[4] = {0x7fffffff, 0x7fffffff, 0x7fffffff, 0x7fffffff};
    if (p[0]) p[1] ? tn_mma_s8_s8(c, a, b) : tn_mma_s8_u8(c, a, b);
    else p[1] ? tn_mma_u8_s8(c, a, b) : tn_mma_u8_u8(c, a, b);
    for (int i = 0; i < 4; ++i) ((int*)out)[(t / 4 + i / 2 * 8) * 8 + t % 4 * 2 + i % 2] = c[i];)");
  const bool a_is_signed = GENERATE(false, true), b_is_signed = GENERATE(false, true);
  const Array in = random_between({768}, u8, 0, 256), got = junk({128}, i32);
  text.run(32, 0, {}, {a_is_signed, b_is_signed}, in.data(), got.data());
  const auto x = to_doubles(in);
  const auto value = [&](int at, bool is_signed) {
    return int64_t(x[at]) - (is_signed && x[at] >= 128 ? 256 : 0);
  };
  std::vector<double> want;
  for (int i = 0; i < 128; ++i) {
    int64_t sum = INT32_MAX;
    for (int k = 0; k < 32; ++k) {
      sum += value(i / 8 * 32 + k, a_is_signed) * value(512 + i % 8 * 32 + k, b_is_signed);
    }
    want.push_back(static_cast<int32_t>(sum));
  }
  expect_close(got, want, 0);
}

}  // namespace
}  // namespace tenter::testing
