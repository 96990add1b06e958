// The two 16-bit storage types. They have no arithmetic: convert to float for that. Conversions
// round to nearest, ties to even, whatever the floating-point mode, and keep a NaN a NaN.
#pragma once

#include <bit>
#include <cstdint>

namespace schuss {

/// The upper half of a float: its range, with 8 significant bits.
struct bf16 {
  std::uint16_t bits;

  bf16() = default;
  constexpr explicit bf16(float value) : bits(narrow(std::bit_cast<std::uint32_t>(value))) {}
  constexpr explicit operator float() const {
    return std::bit_cast<float>(std::uint32_t{bits} << 16);
  }

 private:
  static constexpr std::uint16_t narrow(std::uint32_t wide) {
    const bool nan = (wide & 0x7FFFFFFF) > 0x7F800000;
    return static_cast<std::uint16_t>((nan ? wide | 0x400000 : wide + 0x7FFF + (wide >> 16 & 1)) >>
                                      16);
  }
};

/// IEEE 754 binary16: magnitudes to 65504, with 11 significant bits.
struct fp16 {
  std::uint16_t bits;

  fp16() = default;
  constexpr explicit fp16(float value)
      : bits(static_cast<std::uint16_t>((std::bit_cast<std::uint32_t>(value) >> 16 & 0x8000) |
                                        narrow(std::bit_cast<std::uint32_t>(value) & 0x7FFFFFFF))) {
  }
  constexpr explicit operator float() const {
    return std::bit_cast<float>((bits & 0x8000U) << 16 | widen(bits & 0x7FFFU));
  }

 private:
  static constexpr std::uint32_t rebias = (127 - 15) << 23;

  static constexpr std::uint32_t shift_to_even(std::uint32_t value, std::uint32_t shift) {
    return (value + (1U << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
  }
  static constexpr std::uint32_t narrow(std::uint32_t magnitude) {
    if (magnitude > 0x7F800000) return 0x7E00 | (magnitude >> 13 & 0x3FF);  // NaN
    if (magnitude >= 0x47800000) return 0x7C00;                             // 2^16 and more
    if (magnitude >= 0x38800000) return shift_to_even(magnitude - rebias, 13);
    if (magnitude < 0x33000000) return 0;  // under half the smallest subnormal
    return shift_to_even((magnitude & 0x7FFFFF) | 0x800000, 126 - (magnitude >> 23));
  }
  static constexpr std::uint32_t widen(std::uint32_t magnitude) {
    if (magnitude > 0x7C00) return 0x7FC00000 | magnitude << 13;  // NaN
    if (magnitude == 0x7C00) return 0x7F800000;
    if (magnitude >= 0x400) return (magnitude << 13) + rebias;
    return std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  }
};

}  // namespace schuss
