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
#include "kernels/noise.hpp"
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

/// Reads and writes one q8 array, a block after another.
///
/// A block's scale depends on all its new values, so they wait in a ring. They are encoded two
/// blocks later, a vector for each one that comes in: that work depends on nothing recent, and
/// fills the time that the loop spends waiting for roots and quotients.
template <class V>
class Q8Stream {
 public:
  static constexpr std::size_t lag = 2;
  struct alignas(64) Ring {
    float values[4][Q8Block::size];
    float inverse_scales[4];
  };

  Q8Stream() = default;
  Q8Stream(Ring& ring, const Noise<V>& noise) : ring_(&ring), noise_(noise) {}

  /// For reading only.
  void seek(Q8Block* block) {
    block_ = block;
    scale_ = block->scale;
  }

  /// For writing too. `number` counts the blocks that this stream has opened before.
  void open(Q8Block* block, std::size_t number) {
    seek(block);
    incoming_ = ring_->values[number % 4];
    outgoing_ = ring_->values[(number - lag) % 4];
    inverse_scale_ = number >= lag ? ring_->inverse_scales[(number - lag) % 4] : 0;
    peak_ = V(0);
  }

  template <class Code>
  V load(std::size_t lane) const {
    return Code::template decode<V>(block_->codes.data() + lane, scale_);
  }

  /// `value` must be finite.
  template <class Code>
  void store(std::size_t lane, V value) {
    value.store(incoming_ + lane);
    peak_ = max(peak_, Code::magnitude(value));
  }

  /// Encodes a vector of the block that is `lag` behind the open one.
  template <class Code>
  void encode_behind(std::size_t lane) {
    Code::encode(V::load(outgoing_ + lane), inverse_scale_, noise_.next())
        .store((block_ - lag)->codes.data() + lane);
  }

  template <class Code>
  void close(std::size_t number) {
    const float peak = largest_lane(peak_);
    const float scale =
        max(Scalar<float>(peak), Code::least_scale * Code::top).raw * (1 / Code::top);
    block_->scale = peak == 0 ? 0 : scale;
    ring_->inverse_scales[number % 4] = 1 / scale;
  }

  /// Encodes what still waits at the end: elements [from, size) of the blocks at `first`.
  template <class Code>
  [[gnu::flatten, gnu::noinline]] static void drain(const Ring& ring, Noise<V> noise,
                                                    Q8Block* first, std::size_t from,
                                                    std::size_t size) {
    for (std::size_t i = from; i < size; i += V::width) {
      const std::size_t number = i / Q8Block::size;
      const std::size_t lane = i % Q8Block::size;
      Code::encode(V::load(ring.values[number % 4] + lane), V(ring.inverse_scales[number % 4]),
                   noise.next())
          .store(first[number].codes.data() + lane);
    }
  }

 private:
  Ring* ring_;
  Noise<V> noise_;
  Q8Block* block_;
  float scale_;
  float* incoming_;
  const float* outgoing_;
  V inverse_scale_;
  V peak_;
};

}  // namespace
}  // namespace schuss::detail
