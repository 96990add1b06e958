// Between floats and the 16-bit formats, a vector at a time. A value that was only decoded
// encodes to the bits it came from, so the elements that the guard held back stay as they were.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/lanes.hpp"
#include "schuss/half.hpp"

namespace schuss::detail {
namespace {

inline constexpr std::uint32_t sign_bit = 0x80000000;

/// Rounding to bf16 could carry out of a NaN's payload, unless it comes through here.
template <class Half, class V>
V with_roundable_nan(V value) {
  if constexpr (std::is_same_v<Half, fp16>) return value;
  const V nan = float_of((bits_of(value) & BitsOf<V>(0xFFFF0000)) | BitsOf<V>(0x400000));
  return select(value == value, value, nan);  // NOLINT(misc-redundant-expression)
}

template <class V>
void store_nearest(bf16* to, V value) {
  using Bits = BitsOf<V>;
  const Bits bits = bits_of(value);
  (bits + Bits(0x7FFF) + ((bits >> 16) & Bits(1))).store(to);
}

template <class V>
void store_nearest(fp16* to, V value) {
  value.store(to);
}

template <class V>
void store_stochastic(bf16* to, V value, BitsOf<V> noise) {
  (bits_of(value) + (noise >> 16)).store(to);
}

template <class V>
void store_stochastic(fp16* to, V value, BitsOf<V> noise) {
  using Bits = BitsOf<V>;
  // fp16's subnormals are spaced like its first normal binade, so they are rounded up there.
  const V smallest_normal(0x1p-14F);
  const V lift = select(abs(value) < smallest_normal, smallest_normal, V(0));
  const Bits rounded = (bits_of(abs(value) + lift) + (noise >> 19)) & Bits(0xFFFFE000);
  float_of(bits_of(float_of(rounded) - lift) | (bits_of(value) & Bits(sign_bit))).store(to);
}

// A bf16 master is the visible value plus a signed 16-bit remainder. The visible value is rounded
// to nearest with ties away from zero: ties to even would need a 17th bit.

template <class V>
[[gnu::always_inline]] inline V load_master(const bf16* visible, const std::int16_t* remainder) {
  const V shown = V::load(visible);
  const V master = float_of(bits_of(shown) + BitsOf<V>::load(remainder));
  // A stale negative remainder would turn a zero that the host wrote into NaN.
  return select(shown == V(0), shown, master);
}

template <class V>
void store_master(bf16* visible, std::int16_t* remainder, V value) {
  const BitsOf<V> bits = bits_of(value);
  (bits + BitsOf<V>(0x8000)).store(visible);
  bits.store(reinterpret_cast<std::uint16_t*>(remainder));
}

// An fp16 master is a float beside the visible value. Where they disagree, the host has written.

template <class V>
[[gnu::always_inline]] inline V load_master(const fp16* visible, const float* masters) {
  const V shown = V::load(visible);
  const V master = V::load(masters);
  return select(round_to_fp16(master) == shown, master, shown);
}

template <class V>
void store_master(fp16* visible, float* masters, V value) {
  value.store(visible);
  value.store(masters);
}

}  // namespace
}  // namespace schuss::detail
