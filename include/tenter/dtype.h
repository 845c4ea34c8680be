// The types of elements.
#pragma once

#include <cstdint>
#include <string_view>

namespace tenter {

/// The type of an expression or of an array's elements. Use the constants below.
class DType {
 public:
  /// How the bits are read.
  enum class Kind : uint8_t { Bool, Signed, Unsigned, Float, BrainFloat };

  /// The same as `f32`.
  constexpr DType() = default;
  /// The type with this name, such as "f32". Any other name does not compile.
  consteval explicit DType(std::string_view name) : row_(0) {
    while (kTable[row_].name != name) ++row_;
  }

  /// The family that this type belongs to.
  constexpr Kind kind() const { return kTable[row_].kind; }
  /// The bits that an element takes in memory. A boolean takes 8.
  constexpr int bits() const { return kTable[row_].bits; }
  /// The bytes that an element takes in memory.
  constexpr int bytes() const { return bits() / 8; }
  /// Whether this is f16, bf16, f32 or f64.
  constexpr bool is_float() const { return kind() == Kind::Float || kind() == Kind::BrainFloat; }
  /// Whether this is a signed or unsigned integer. A boolean is neither.
  constexpr bool is_integer() const { return kind() == Kind::Signed || kind() == Kind::Unsigned; }
  /// The name of its constant, such as "f32".
  constexpr std::string_view name() const { return kTable[row_].name; }

  /// Whether the two are the same type.
  constexpr bool operator==(const DType&) const = default;

 private:
  struct Row {
    Kind kind;
    int bits;
    std::string_view name;
  };
  static constexpr Row kTable[] = {
      {Kind::Float, 32, "f32"},       {Kind::Float, 64, "f64"},    {Kind::Float, 16, "f16"},
      {Kind::BrainFloat, 16, "bf16"}, {Kind::Signed, 8, "i8"},     {Kind::Signed, 16, "i16"},
      {Kind::Signed, 32, "i32"},      {Kind::Signed, 64, "i64"},   {Kind::Unsigned, 8, "u8"},
      {Kind::Unsigned, 16, "u16"},    {Kind::Unsigned, 32, "u32"}, {Kind::Unsigned, 64, "u64"},
      {Kind::Bool, 8, "boolean"}};

  uint8_t row_ = 0;
};

inline constexpr DType boolean{"boolean"};  ///< true or false, one byte an element
inline constexpr DType i8{"i8"};            ///< a signed integer of 8 bits
inline constexpr DType i16{"i16"};          ///< a signed integer of 16 bits
inline constexpr DType i32{"i32"};          ///< a signed integer of 32 bits
inline constexpr DType i64{"i64"};    ///< a signed integer of 64 bits, as indices and sizes are
inline constexpr DType u8{"u8"};      ///< an unsigned integer of 8 bits
inline constexpr DType u16{"u16"};    ///< an unsigned integer of 16 bits
inline constexpr DType u32{"u32"};    ///< an unsigned integer of 32 bits
inline constexpr DType u64{"u64"};    ///< an unsigned integer of 64 bits
inline constexpr DType f16{"f16"};    ///< an IEEE half float
inline constexpr DType bf16{"bf16"};  ///< a bfloat16
inline constexpr DType f32{"f32"};    ///< an IEEE single float
inline constexpr DType f64{"f64"};    ///< an IEEE double float

}  // namespace tenter
