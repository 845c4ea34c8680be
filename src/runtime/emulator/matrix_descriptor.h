// The operands of wgmma in shared memory: the descriptor's bits and the canonical layouts.
#pragma once

#include <cstdint>

namespace tenter::runtime::emulator {

constexpr uint32_t kWgmmaM = 64, kWgmmaK = 16;  ///< of m64nNk16

/// An operand of 16-bit elements. Its rows run along M for A, and along N for B.
class MatrixDescriptor {
 public:
  /// Throws Misuse if `bits` give no layout of the manual's for `rows` rows. A transposed operand
  /// is MN-major, and any other K-major.
  MatrixDescriptor(uint64_t bits, uint32_t rows, bool is_transposed);

  /// The shared address of an element.
  uint32_t address(uint32_t row, uint32_t k) const;

 private:
  uint32_t start_, leading_, stride_, span_;  // in bytes
  bool is_transposed_;
};

}  // namespace tenter::runtime::emulator
