// Sums whose order depends on element indices alone, never on the vector width.
#pragma once

#include <type_traits>

#include "kernels/lanes.hpp"

namespace schuss::detail {
namespace {

/// Element i goes to running sum i % 32, and the sums are then folded in halves. In double, the
/// square of any float is exact and no count of them overflows.
template <class Stored>
[[gnu::flatten, gnu::noinline]] double sum_of_squares(const Stored* values, std::size_t size) {
  using Wide = Vector<double>;
  constexpr std::size_t lanes = 32;
  constexpr std::size_t vectors = lanes / Wide::width;

  Wide sums[vectors];
#pragma GCC unroll 32
  for (Wide& sum : sums) sum = 0.0;
  const auto absorb = [&](const auto* group) {
#pragma GCC unroll 32
    for (std::size_t k = 0; k < vectors; ++k) {
      const Wide value = Wide::load(group + k * Wide::width);
      sums[k] = fma(value, value, sums[k]);
    }
  };
  std::size_t i = 0;
  for (; i + lanes <= size; i += lanes) {
    __builtin_prefetch(reinterpret_cast<const char*>(values + i) + 2048);
    if constexpr (sizeof(Stored) == 2) {
      float widened[lanes];
#pragma GCC unroll 32
      for (std::size_t k = 0; k < lanes; k += Vector<float>::width) {
        Vector<float>::load(values + i + k).store(widened + k);
      }
      absorb(widened);
    } else {
      absorb(values + i);
    }
  }

  double folded[lanes];
#pragma GCC unroll 32
  for (std::size_t k = 0; k < vectors; ++k) sums[k].store(folded + k * Wide::width);
#pragma GCC unroll 5
  for (std::size_t half = lanes / 2; half > 0; half /= 2) {
    for_lanes<double>(half, [&]<class V>(V, std::size_t k) {
      (V::load(folded + k) + V::load(folded + k + half)).store(folded + k);
    });
  }
  Scalar<double> total = folded[0];
  for (; i < size; ++i) {
    using Loaded = Scalar<std::conditional_t<sizeof(Stored) == 2, float, double>>;
    const Scalar<double> value = static_cast<double>(Loaded::load(values + i).raw);
    total = fma(value, value, total);
  }
  return total.raw;
}

[[gnu::flatten]] inline void add(float* sum, const float* a, const float* b, std::size_t size) {
  for_lanes<float>(
      size, [=]<class V>(V, std::size_t i) { (V::load(a + i) + V::load(b + i)).store(sum + i); });
}

}  // namespace
}  // namespace schuss::detail
