// Gathers a warpgroup's threads at each instruction, and multiplies.
#include "runtime/emulator/warpgroup.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/emulator/matrix_descriptor.h"
#include "tenter/half.h"

namespace tenter::runtime::emulator {
namespace {

constexpr size_t kRegisterBytes = 4;

template <class Narrow>
float widen_element(const std::byte* at) {
  Narrow element;
  std::memcpy(&element, at, sizeof element);
  return static_cast<float>(element);
}

// Each thread has its own accumulators, and shares every other operand.
bool is_same_instruction(const Request& a, const Request& b) {
  const size_t own = a.kind == Request::Kind::Wgmma ? 1 : 0;
  return a.kind == b.kind && a.line == b.line &&
         std::equal(a.operands.begin() + own, a.operands.end(), b.operands.begin() + own);
}

}  // namespace

Warpgroup::Warpgroup(uint32_t number, Ordering& order, SharedMemory& memory)
    : number_(number),
      order_(order),
      memory_(memory),
      members_(kWarpgroupThreads),
      last_issued_{order.add_actor(), 0} {}

bool Warpgroup::serve(uint32_t thread, const Request& request) {
  Member& self = members_[thread % kWarpgroupThreads];
  if (self.request == nullptr) {
    if (arrived_ == 0) first_to_arrive_ = &request;
    require(is_same_instruction(request, *first_to_arrive_),
            "a warpgroup that diverges, in its instruction or its operands,");
    self.request = &request;
    if (++arrived_ == kWarpgroupThreads) execute(request);
  }
  if (!std::exchange(self.is_served, false)) return false;
  self.request = nullptr;
  return true;
}

void Warpgroup::execute(const Request& request) {
  if (request.kind == Request::Kind::WgmmaFence) fence();
  if (request.kind == Request::Kind::Wgmma) multiply(request);
  if (request.kind == Request::Kind::WgmmaCommit) groups_.push_back(last_issued_);
  if (request.kind == Request::Kind::WgmmaWait) wait(request.operands[0]);
  for (Member& member : members_) member.is_served = true;
  arrived_ = 0;
}

void Warpgroup::fence() {
  has_fenced_ = true;
  for (Member& member : members_) {
    member.used.clear();
    for (Accumulators& accumulators : member.busy) accumulators.is_fenced = true;
  }
}

void Warpgroup::wait(uint64_t pending) {
  if (groups_.size() <= pending) return;
  const Event last = groups_[groups_.size() - 1 - pending];
  for (uint32_t t = 0; t < kWarpgroupThreads; ++t) {
    order_.acquire(number_ * kWarpgroupThreads + t, last);
    std::erase_if(members_[t].busy, [&](const auto& busy) { return busy.done.time <= last.time; });
  }
}

void Warpgroup::Member::hold(const Accumulators& accumulators) {
  const auto next_used = used.lower_bound(accumulators.address);
  require(next_used == used.end() || !accumulators.overlap(*next_used, kRegisterBytes),
          "no wgmma.fence between a use of the accumulators and the wgmma");
  std::erase_if(busy, [&](const Accumulators& earlier) {
    return earlier.address == accumulators.address && earlier.bytes == accumulators.bytes;
  });
  for (const Accumulators& earlier : busy) {
    require(earlier.is_fenced || !earlier.overlap(accumulators.address, accumulators.bytes),
            "no wgmma.fence between two wgmmas that share some of their accumulators");
  }
  busy.push_back(accumulators);
}

std::vector<float> Warpgroup::read_operand(uint64_t descriptor, uint32_t rows, bool is_transposed,
                                           bool is_bf16) {
  const MatrixDescriptor layout(descriptor, rows, is_transposed);
  const auto widen = is_bf16 ? widen_element<BFloat16> : widen_element<Half>;
  constexpr uint32_t kInChunk = kChunk / sizeof(Half);
  const uint32_t next = is_transposed ? kWgmmaK : 1;
  std::vector<float> values(size_t{rows} * kWgmmaK);
  for (uint32_t row = 0; row < rows; row += is_transposed ? kInChunk : 1) {
    for (uint32_t k = 0; k < kWgmmaK; k += is_transposed ? 1 : kInChunk) {
      const std::byte* chunk = memory_.lend_to_wgmma(number_, layout.address(row, k), last_issued_);
      for (uint32_t i = 0; i < kInChunk; ++i) {
        values[row * kWgmmaK + k + i * next] = widen(chunk + i * sizeof(Half));
      }
    }
  }
  return values;
}

// Warp w holds rows 16 w to 16 w + 15. In those, d[i] of a lane is at row lane / 4 + 8 (i / 2 % 2),
// and column 8 (i / 4) + 2 (lane % 4) + i % 2.
void Warpgroup::multiply(const Request& request) {
  require(has_fenced_, "no wgmma.fence before the first wgmma");
  const auto& [own, a_bits, b_bits, accumulates, n, transposes_a, transposes_b, is_bf16, unused] =
      request.operands;
  ++last_issued_.time;
  last_issued_.line = request.line;
  const std::vector<float> a = read_operand(a_bits, kWgmmaM, transposes_a != 0, is_bf16 != 0);
  const std::vector<float> b = read_operand(b_bits, n, transposes_b != 0, is_bf16 != 0);

  for (size_t t = 0; t < kWarpgroupThreads; ++t) {
    const uintptr_t address = members_[t].request->operands[0];
    members_[t].hold({address, n / 2 * kRegisterBytes, last_issued_});
    auto* const d = reinterpret_cast<float*>(address);
    const size_t warp = t / 32, lane = t % 32;
    for (size_t i = 0; i < n / 2; ++i) {
      const float* row = &a[(16 * warp + lane / 4 + 8 * (i / 2 % 2)) * kWgmmaK];
      const float* column = &b[(8 * (i / 4) + 2 * (lane % 4) + i % 2) * kWgmmaK];
      double sum = accumulates != 0 ? d[i] : 0;
      for (uint32_t k = 0; k < kWgmmaK; ++k) sum += double{row[k]} * column[k];
      d[i] = static_cast<float>(sum);
    }
  }
}

void Warpgroup::use_registers(uint32_t thread, uintptr_t address, size_t bytes) {
  Member& self = members_[thread % kWarpgroupThreads];
  for (const Accumulators& accumulators : self.busy) {
    require(!accumulators.overlap(address, bytes),
            "a use of the accumulators comes before the wait for their wgmma",
            accumulators.done.line);
  }
  for (uintptr_t at = address - address % kRegisterBytes; at < address + bytes;
       at += kRegisterBytes) {
    self.used.insert(at);
  }
}

void Warpgroup::finish() const {
  require(members_[0].busy.empty(), "no thread waits for the wgmma", last_issued_.line);
}

}  // namespace tenter::runtime::emulator
