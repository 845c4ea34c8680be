// Hand-written kernels for the emulator's Hopper units, and their tensor maps.
#pragma once

#include "runtime/emulator/emulator.h"
#include "runtime/emulator/tensor_map.h"
#include "testing/data.h"

namespace tenter::testing {

/// The arguments of cuTensorMapEncodeTiled.
struct MapArguments {
  int data_type = 6;  ///< f16
  void* address = nullptr;
  std::vector<uint64_t> extents, strides;
  std::vector<uint32_t> box, steps = {1, 1, 1, 1, 1};
  int interleave = 0, swizzle = 0, l2_promotion = 0, fill = 0;
};

/// An encoded tensor map, or zeros.
struct alignas(64) EncodedMap {
  EncodedMap() = default;
  explicit EncodedMap(const MapArguments& a) {
    runtime::emulator::encode_tensor_map(
        bytes, a.data_type, a.extents.size(), a.address, a.extents.data(), a.strides.data(),
        a.box.data(), a.steps.data(), a.interleave, a.swizzle, a.l2_promotion, a.fill);
  }
  char bytes[128] = {};
};

/// A kernel of a tensor `map`, numbers `p`, bytes `in` and bytes `out`. In it, `t` is the thread's
/// number, and `base` is the address of `tn_shared`. The body starts on line 1.
class HopperText {
 public:
  explicit HopperText(const std::string& body)
      : module_(R"(
          using u8 = unsigned char; using u32 = unsigned; using u64 = unsigned long long;
          extern __shared__ __align__(1024) unsigned char tn_shared[];
          #define WAIT(barrier, parity) while (!tn_mbarrier_try_wait_parity(barrier, parity)) {}
          extern "C" __global__ void k(const __grid_constant__ tn_tensor_map map,
                                       const long long* p, const u8* in, u8* out) {
            const int t = threadIdx.x;
            const u32 base = __cvta_generic_to_shared(tn_shared);
          #line 1
          )" + body +
                    "}",
                {"k"}) {}

  void run(unsigned threads, size_t shared_bytes, EncodedMap map, std::vector<int64_t> numbers,
           const void* in, void* out, unsigned blocks = 1) const {
    void* p = numbers.data();
    void* arguments[] = {&map, &p, &in, &out};
    module_.launch("k", {blocks, 1, 1}, {threads, 1, 1}, shared_bytes, arguments);
  }

 private:
  runtime::emulator::Module module_;
};

/// The PTX manual's table for the swizzle of `span` bytes (16 for none), as a place for `offset`.
inline size_t through_swizzle_table(size_t offset, size_t span) {
  static constexpr std::string_view kLines[] = {"01234567", "10325476", "23016745", "32107654",
                                                "45670123", "54761032", "67452301", "76543210"};
  const size_t line = offset / 128;
  return line * 128 + kLines[line % (span / 16)].find('0' + offset % 128 / 16) * 16 + offset % 16;
}

}  // namespace tenter::testing
