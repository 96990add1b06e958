// The two products of a linear model with sparse rows. Their time is in cache misses, which wide
// vectors do not shorten, so they are scalar and ask for memory early.
#pragma once

#include <limits>

#include "kernels/lanes.hpp"
#include "kernels/linear_table.hpp"

namespace schuss::detail {
namespace {

[[gnu::flatten]] inline void forward_sparse(const LinearShape& shape, const SampleBlock& block,
                                            const SampleBlock& next, const float* weights,
                                            float* logits) {
  using One = Scalar<float>;
  for (std::size_t row = 0; row < block.count; ++row) {
    if (row < next.count) {
      prefetch_bytes(next.values[row], next.lengths[row] * sizeof(float));
      prefetch_bytes(next.columns[row], next.lengths[row] * sizeof(std::int32_t));
    }
    const float* values = block.values[row];
    const std::int32_t* columns = block.columns[row];
    const std::size_t length = block.lengths[row];
    for (std::size_t k = 0; k < shape.outputs; ++k) {
      const float* own = weights + k * shape.features;
      One even(0);
      One odd(0);
      std::size_t i = 0;
      for (; i + 2 <= length; i += 2) {
        even = fma(One(own[columns[i]]), One(values[i]), even);
        odd = fma(One(own[columns[i + 1]]), One(values[i + 1]), odd);
      }
      if (i < length) even = fma(One(own[columns[i]]), One(values[i]), even);
      (even + odd).store(logits + k * block_samples + row);
    }
  }
}

[[gnu::flatten]] inline bool backward_sparse(const LinearShape& shape, const SampleBlock& block,
                                             const float* errors, float* grad) {
  using One = Scalar<float>;
  bool finite = true;
  for (std::size_t row = 0; row < block.count; ++row) {
    const float* values = block.values[row];
    const std::int32_t* columns = block.columns[row];
    const std::size_t length = block.lengths[row];
    for (std::size_t k = 0; k < shape.outputs; ++k) {
      float* own = grad + k * shape.features;
      const One error = errors[k * block_samples + row];
      for (std::size_t i = 0; i < length; ++i) {
        const One sum = fma(error, One(values[i]), One(own[columns[i]]));
        if (all(abs(sum) <= One(std::numeric_limits<float>::max()))) [[likely]] {
          sum.store(own + columns[i]);
        } else {
          finite = false;
        }
      }
    }
  }
  return finite;
}

}  // namespace
}  // namespace schuss::detail
