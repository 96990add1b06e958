// One lane with Vector's interface and Vector's bits. It is the whole portable target, and the
// tail of every loop on the others.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "schuss/half.hpp"

namespace schuss::detail {
namespace {  // Each target gets its own copy of this and of all that is instantiated with it.

// Out of line: inlined, these would be most of the code of each loop's tail.
[[gnu::noinline, gnu::flatten, gnu::const]] inline float from_fp16(fp16 value) {
  return static_cast<float>(value);
}
[[gnu::noinline, gnu::flatten, gnu::const]] inline fp16 to_fp16(float value) { return fp16(value); }

/// The bits that are all clear in zeros and subnormals.
inline constexpr std::int32_t float_exponent = 0x7F800000;
inline constexpr std::int64_t double_exponent = 0x7FF0000000000000;

struct ScalarMask {
  bool raw;

  friend ScalarMask operator&(ScalarMask a, ScalarMask b) { return {a.raw && b.raw}; }
  friend ScalarMask operator|(ScalarMask a, ScalarMask b) { return {a.raw || b.raw}; }
  friend bool all(ScalarMask mask) { return mask.raw; }
  friend std::size_t count_true(ScalarMask mask) { return mask.raw ? 1 : 0; }
};

template <class T>
struct Scalar {
  using Element = T;
  using Mask = ScalarMask;
  template <class Other>
  using With = Scalar<Other>;
  static constexpr std::size_t width = 1;
  static constexpr std::size_t registers = 16;

  T raw;

  Scalar() = default;
  Scalar(T value) : raw(value) {}

  /// Loads and converts. Integers are extended, and floats are widened.
  template <class Stored>
  static Scalar load(const Stored* from) {
    Stored value;
    __builtin_memcpy(&value, from, sizeof value);
    return static_cast<T>(value);  // NOLINT(bugprone-signed-char-misuse): extends the sign
  }
  static Scalar load(const bf16* from) { return static_cast<float>(*from); }
  static Scalar load(const fp16* from) { return from_fp16(*from); }

  /// Converts and stores. Integers keep their low bits, and fp16 rounds to nearest.
  template <class Stored>
  void store(Stored* to) const {
    const auto value = static_cast<Stored>(raw);
    __builtin_memcpy(to, &value, sizeof value);
  }
  void store(fp16* to) const { *to = to_fp16(raw); }
  /// Stores the high half of a float's bits.
  void store(bf16* to) const { (*this >> 16).store(&to->bits); }
  /// The first `count` lanes, from 1 to `width`. The others load as zero, and touch no memory.
  static Scalar load_first(const T* from, std::size_t) { return *from; }
  void store_first(T* to, std::size_t) const { *to = raw; }
  /// Stores the sum of the lanes of each of the four, taken by adding halves.
  friend void store_folded(const Scalar (&four)[4], T* to) {
    for (std::size_t i = 0; i < 4; ++i) to[i] = four[i].raw;
  }
  /// Stores the low byte of each lane of the four. They must be below 2^16.
  friend void store_bytes(const Scalar (&four)[4], std::uint8_t* to) {
    for (std::size_t i = 0; i < 4; ++i) four[i].store(to + i);
  }
  template <class Other>
  Scalar<Other> as() const {
    return std::bit_cast<Other>(raw);
  }

  friend Scalar operator+(Scalar a, Scalar b) { return a.raw + b.raw; }
  friend Scalar operator-(Scalar a, Scalar b) { return a.raw - b.raw; }
  friend Scalar operator*(Scalar a, Scalar b) { return a.raw * b.raw; }
  friend Scalar operator/(Scalar a, Scalar b) { return a.raw / b.raw; }
  friend Scalar operator-(Scalar a) { return -a.raw; }
  friend Scalar operator&(Scalar a, Scalar b) { return a.raw & b.raw; }
  friend Scalar operator|(Scalar a, Scalar b) { return a.raw | b.raw; }
  friend Scalar operator<<(Scalar a, int bits) { return a.raw << bits; }
  friend Scalar operator>>(Scalar a, int bits) { return a.raw >> bits; }

  friend Mask operator<(Scalar a, Scalar b) { return {a.raw < b.raw}; }
  friend Mask operator<=(Scalar a, Scalar b) { return {a.raw <= b.raw}; }
  friend Mask operator==(Scalar a, Scalar b) { return {a.raw == b.raw}; }
  friend Scalar select(Mask mask, Scalar yes, Scalar no) { return mask.raw ? yes : no; }

  /// If either is NaN, these give `b`.
  friend Scalar max(Scalar a, Scalar b) { return select(b < a, a, b); }
  friend Scalar min(Scalar a, Scalar b) { return select(a < b, a, b); }
  friend T largest_lane(Scalar a) { return a.raw; }

  friend Scalar abs(Scalar a) {
    if constexpr (std::is_same_v<T, float>) return __builtin_fabsf(a.raw);
    if constexpr (std::is_same_v<T, double>) return __builtin_fabs(a.raw);
  }
  friend Scalar sqrt(Scalar a) {
    if constexpr (std::is_same_v<T, float>) return __builtin_sqrtf(a.raw);
    if constexpr (std::is_same_v<T, double>) return __builtin_sqrt(a.raw);
  }
  friend Scalar fma(Scalar a, Scalar b, Scalar c) {
    if constexpr (std::is_same_v<T, float>) return __builtin_fmaf(a.raw, b.raw, c.raw);
    if constexpr (std::is_same_v<T, double>) return __builtin_fma(a.raw, b.raw, c.raw);
  }
  /// Subnormals and -0 become 0.
  friend Scalar flush_subnormal(Scalar a) {
    constexpr T smallest_normal = std::numeric_limits<T>::min();
    return select(abs(a) < smallest_normal, 0, a);
  }
  friend Scalar round_to_fp16(Scalar a) { return from_fp16(to_fp16(a.raw)); }
};

}  // namespace
}  // namespace schuss::detail
