// q8 state for AVX-512, whose registers hold a rule and its codecs in one loop.
#pragma once

#include "kernels/noise.hpp"
#include "kernels/q8_codec.hpp"

namespace schuss::detail {
namespace {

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

  /// `number` counts the blocks that this stream has opened before.
  void open(Q8Block* block, std::size_t number) {
    block_ = block;
    scale_ = block->scale;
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
    ring_->inverse_scales[number % 4] = fit_scale<Code>(*block_, largest_lane(peak_));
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
