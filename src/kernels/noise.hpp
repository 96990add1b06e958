// The random bits of stochastic rounding, as a function of key, step and element index.
//
// Element i draws a*i + b + step*golden (mod 2^32). With a and b random, the draws of any two
// elements are nearly independent, at one addition a vector. Over the steps, the golden ratio
// spaces an element's draws evenly, so a slowly decaying value drops a code on time instead of at
// random. Left to run, that regularity biases the rate of decay by 8%; so a and b are drawn anew
// every 64 steps, which keeps most of the lower spread and a third of the bias.
#pragma once

#include "kernels/lanes.hpp"
#include "kernels/table.hpp"
#include "support/hash.hpp"

namespace schuss::detail {
namespace {

/// The draws for one array: a state array's index, or this for the parameters.
inline constexpr std::size_t params_stream = max_state_arrays;

template <class V>
class Noise {
 public:
  using Bits = BitsOf<V>;

  Noise() = default;
  /// The draws are `bits` wide, and above that they hold rubbish. Their high bits are the best.
  Noise(const Operands& operands, std::size_t stream, std::int64_t step, std::size_t first,
        int bits = 32) {
    constexpr int window_bits = 6;
    static constexpr std::uint32_t lane_index[] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                   8, 9, 10, 11, 12, 13, 14, 15};
    const auto t = static_cast<std::uint64_t>(step);
    const std::uint64_t drawn =
        random_at(operands.noise_key, (t >> window_bits) * (params_stream + 1) + stream);
    const auto a = static_cast<std::uint32_t>(drawn >> 32) | 1;
    const auto b = static_cast<std::uint32_t>(drawn + t * (golden_ratio >> 32)) >> (32 - bits);
    next_ = Bits(a * static_cast<std::uint32_t>(operands.offset + first) + b) +
            Bits::load(lane_index) * Bits(a);
    stride_ = a * static_cast<std::uint32_t>(V::width);
  }

  /// The draws of the next V::width elements.
  Bits next() {
    const Bits drawn = next_;
    next_ = next_ + stride_;
    return drawn;
  }

 private:
  Bits next_{0};
  Bits stride_{0};
};

}  // namespace
}  // namespace schuss::detail
