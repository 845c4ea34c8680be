// The C++ element types of f16 and bf16 arrays.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace tenter {

/// A 16-bit IEEE-style float, for storage: arithmetic converts it to `float`.
template <int FractionBits>
class Float16 {
 public:
  /// Zero.
  constexpr Float16() = default;
  /// Rounds once, to nearest and ties to even. A `float` widens exactly on the way in.
  explicit Float16(double value)
      : bits_(static_cast<uint16_t>((std::signbit(value) ? kSign : 0) | encode(std::abs(value)))) {}

  /// The exact value.
  operator float() const {
    const int exponent = (bits_ & kInfinity) >> FractionBits, fraction = bits_ & (kUnit - 1);
    float magnitude = std::numeric_limits<float>::quiet_NaN();
    if ((bits_ & kInfinity) != kInfinity) {
      magnitude = std::ldexp(static_cast<float>(exponent == 0 ? fraction : kUnit + fraction),
                             std::max(exponent, 1) - kBias - FractionBits);
    } else if (fraction == 0) {
      magnitude = std::numeric_limits<float>::infinity();
    }
    return (bits_ & kSign) != 0 ? -magnitude : magnitude;
  }

  /// The number with this encoding.
  static constexpr Float16 from_bits(uint16_t bits) { return std::bit_cast<Float16>(bits); }
  /// Its encoding.
  constexpr uint16_t bits() const { return bits_; }

 private:
  static constexpr int kSign = 0x8000, kUnit = 1 << FractionBits, kInfinity = kSign - kUnit;
  static constexpr int kBias = (1 << (14 - FractionBits)) - 1;

  static int encode(double magnitude) {
    if (std::isnan(magnitude)) return kInfinity + kUnit / 2;
    if (magnitude == 0) return 0;
    const int exponent = std::max(std::ilogb(magnitude), 1 - kBias);
    if (exponent > kBias) return kInfinity;
    // The leading one adds itself to the exponent field, and so does a carry out of the fraction.
    const double units = std::nearbyint(std::ldexp(magnitude, FractionBits - exponent));
    return (exponent + kBias - 1) * kUnit + static_cast<int>(units);
  }

  uint16_t bits_ = 0;
};

/// An element of type f16.
using Half = Float16<10>;
/// An element of type bf16.
using BFloat16 = Float16<7>;

}  // namespace tenter
