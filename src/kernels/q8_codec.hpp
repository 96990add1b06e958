// 8-bit state. A code is a float with three or four mantissa bits, cut out of a float32 by a shift.
//
// Each block's scale puts its largest magnitude exactly on the top code. That element is never
// rounded, and when a whole block decays together only the scale changes.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "kernels/half_codecs.hpp"
#include "kernels/lanes.hpp"
#include "rules/definition.hpp"
#include "schuss/array.hpp"

namespace schuss::detail {
namespace {

/// The bits of 2.0f, the value of code 0. The exponent's low bits are zero, ready for a code's.
inline constexpr std::uint32_t code_zero = 0x40000000;

template <int Shift, class Bits>
Bits round_to_code(Bits bits, Bits noise) {
  // The noise stays 8 float ulps short of either neighbour. Scaling's own rounding errors then
  // neither move a value that lies on a code nor push the largest past the top.
  return (bits + ((noise & Bits((1 << Shift) - 16)) | Bits(8))) >> Shift;
}

/// A sign and 16 octaves, shifted down by 2 so that code 0 is zero and small values are unbiased.
struct SignedCode {
  static constexpr int shift = 20;
  static constexpr float top = 0x1.Ep16F - 2;
  /// Keeps every decoded value normal.
  static constexpr float least_scale = 0x1p-124F;

  template <class V>
  static V magnitude(V value) {
    return abs(value);
  }

  template <class V>
  static V decode(const std::uint8_t* code, float scale) {
    using Bits = BitsOf<V>;
    const Bits bits = Bits::load(reinterpret_cast<const std::int8_t*>(code)) << shift;
    const V shifted = float_of((bits & Bits(0x7F << shift)) | Bits(code_zero));
    return float_of(bits_of(fma(shifted, V(scale), V(-2 * scale))) | (bits & Bits(sign_bit)));
  }

  template <class V>
  static BitsOf<V> encode(V value, V inverse_scale, BitsOf<V> noise) {
    const auto code = round_to_code<shift>(bits_of(fma(abs(value), inverse_scale, V(2))), noise);
    return code | ((bits_of(value) >> 24) & BitsOf<V>(0x80));
  }
};

/// Values below the range round up to code 0, which is not zero. The range is that of a SignedCode
/// or of its square, so a divisor is never smaller than the rounding error of what it divides.
template <int Octaves>
struct PositiveCode {
  static_assert(Octaves == 16 || Octaves == 32);
  static constexpr int shift = Octaves == 32 ? 20 : 19;
  static constexpr float top = std::bit_cast<float>(code_zero | 0xFFU << shift);
  static constexpr float least_scale = 0x1p-126F;

  template <class V>
  static V magnitude(V value) {
    return value;
  }

  template <class V>
  static V decode(const std::uint8_t* code, float scale) {
    return float_of((BitsOf<V>::load(code) << shift) | BitsOf<V>(code_zero)) * V(scale);
  }

  template <class V>
  static BitsOf<V> encode(V value, V inverse_scale, BitsOf<V> noise) {
    return round_to_code<shift>(bits_of(max(value * inverse_scale, V(2))), noise);
  }
};

template <Storage Kind>
using CodeFor = std::conditional_t<Kind == Storage::signed_average, SignedCode,
                                   PositiveCode<Kind == Storage::mean_square ? 32 : 16>>;

/// Calls action(Code()) with the code for this kind of array.
[[gnu::always_inline]] inline void with_code(Storage storage, auto action) {
  if (storage == Storage::signed_average) return action(SignedCode());
  if (storage == Storage::mean_square) return action(CodeFor<Storage::mean_square>());
  action(CodeFor<Storage::magnitude>());
}

/// Gives a block the scale for its largest magnitude. Returns the factor that encodes its values.
template <class Code>
float fit_scale(Q8Block& block, float peak) {
  const float scale = max(Scalar<float>(peak), Code::least_scale * Code::top).raw * (1 / Code::top);
  block.scale = peak == 0 ? 0 : scale;
  return 1 / scale;
}

}  // namespace
}  // namespace schuss::detail
