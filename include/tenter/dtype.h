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
  constexpr DType() : DType(Kind::Float, 32, "f32") {}

  /// The family that this type belongs to.
  constexpr Kind kind() const { return kind_; }
  /// The bits that an element takes in memory. A boolean takes 8.
  constexpr int bits() const { return bits_; }
  /// The bytes that an element takes in memory.
  constexpr int bytes() const { return bits_ / 8; }
  /// Whether this is f16, bf16, f32 or f64.
  constexpr bool is_float() const { return kind_ == Kind::Float || kind_ == Kind::BrainFloat; }
  /// Whether this is a signed or unsigned integer. A boolean is neither.
  constexpr bool is_integer() const { return kind_ == Kind::Signed || kind_ == Kind::Unsigned; }
  /// The name of its constant, such as "f32".
  constexpr std::string_view name() const { return name_; }

  /// Whether the two are the same type.
  constexpr bool operator==(const DType& other) const {
    return kind_ == other.kind_ && bits_ == other.bits_;
  }

 private:
  friend struct DTypeTable;
  constexpr DType(Kind kind, uint8_t bits, const char* name)
      : kind_(kind), bits_(bits), name_(name) {}

  Kind kind_;
  uint8_t bits_;
  const char* name_;
};

/// Internal: the only maker of types, so that no other type can exist.
struct DTypeTable {
  using enum DType::Kind;
  static constexpr DType all[] = {
      {Bool, 8, "boolean"},  {Signed, 8, "i8"},   {Signed, 16, "i16"},      {Signed, 32, "i32"},
      {Signed, 64, "i64"},   {Unsigned, 8, "u8"}, {Unsigned, 16, "u16"},    {Unsigned, 32, "u32"},
      {Unsigned, 64, "u64"}, {Float, 16, "f16"},  {BrainFloat, 16, "bf16"}, {Float, 32, "f32"},
      {Float, 64, "f64"}};
};

/// True or false, one byte an element.
inline constexpr DType boolean = DTypeTable::all[0];
/// Signed integers. Indices and sizes are i64.
inline constexpr DType i8 = DTypeTable::all[1], i16 = DTypeTable::all[2], i32 = DTypeTable::all[3],
                       i64 = DTypeTable::all[4];
/// Unsigned integers.
inline constexpr DType u8 = DTypeTable::all[5], u16 = DTypeTable::all[6], u32 = DTypeTable::all[7],
                       u64 = DTypeTable::all[8];
/// Floats: IEEE half, bfloat16, IEEE single and IEEE double.
inline constexpr DType f16 = DTypeTable::all[9], bf16 = DTypeTable::all[10],
                       f32 = DTypeTable::all[11], f64 = DTypeTable::all[12];

}  // namespace tenter
