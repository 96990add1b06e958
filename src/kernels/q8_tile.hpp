// q8 state through floats in L1. Where registers are short, three short loops, to decode, step and
// encode, take a quarter less time than one long loop that spills.
#pragma once

#include "kernels/noise.hpp"
#include "kernels/q8_codec.hpp"

namespace schuss::detail {
namespace {

/// One array's part of a tile, as floats. Sizes are in whole blocks.
template <class V>
class Q8Tile {
 public:
  Q8Tile() = default;
  explicit Q8Tile(float* values) : values_(values) {}

  template <class Code>
  V load(std::size_t lane) const {
    return V::load(values_ + lane);
  }

  template <class Code>
  void store(std::size_t lane, V value) {
    value.store(values_ + lane);
  }

  template <class Code>
  [[gnu::flatten, gnu::noinline]] static void decode(const Q8Block* block, std::size_t size,
                                                     float* values) {
    for (std::size_t at = 0; at < size; at += Q8Block::size, ++block) {
      const float scale = block->scale;
      for_block([&](std::size_t lane) {
        Code::template decode<V>(block->codes.data() + lane, scale).store(values + at + lane);
      });
    }
  }

  /// `size` is at most `tile_size`, and the values are finite.
  template <class Code>
  [[gnu::flatten, gnu::noinline]] static void encode(const float* values, std::size_t size,
                                                     Noise<V> noise, Q8Block* blocks) {
    // All the scales come first, so that their long chains overlap.
    float inverse_scales[tile_size / Q8Block::size];
    for (std::size_t at = 0, number = 0; at < size; at += Q8Block::size, ++number) {
      V peak(0);
      for_block([&](std::size_t lane) {
        peak = max(peak, Code::magnitude(V::load(values + at + lane)));
      });
      inverse_scales[number] = fit_scale<Code>(blocks[number], largest_lane(peak));
    }
    for (std::size_t at = 0, number = 0; at < size; at += Q8Block::size, ++number) {
      const V inverse_scale(inverse_scales[number]);
      for (std::size_t lane = 0; lane != Q8Block::size; lane += 4 * V::width) {
        BitsOf<V> codes[4];
#pragma GCC unroll 4
        for (std::size_t k = 0; k < 4; ++k) {
          codes[k] =
              Code::encode(V::load(values + at + lane + k * V::width), inverse_scale, noise.next());
        }
        store_bytes(codes, blocks[number].codes.data() + lane);
      }
    }
  }

 private:
  [[gnu::always_inline]] static void for_block(auto body) {
#pragma GCC unroll 4
    for (std::size_t lane = 0; lane != Q8Block::size; lane += V::width) body(lane);
  }

  float* values_;
};

}  // namespace
}  // namespace schuss::detail
