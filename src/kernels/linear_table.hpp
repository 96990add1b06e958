// The plain structs of the linear models' kernels. Generic code gathers a block of samples, and a
// target runs three stages on it: forward, link and backward.
#pragma once

#include <cstddef>
#include <cstdint>

#include "schuss/linear.hpp"

namespace schuss::detail {

struct LinearShape {
  std::size_t features;
  std::size_t outputs;
  LinearModel::Link link;
  bool sparse;
};

/// Logits and errors are laid out as `outputs` rows of this many floats, a sample in each column.
inline constexpr std::size_t block_samples = 64;

struct alignas(64) SampleBlock {
  /// These three are valid past `count` too.
  float weights[block_samples];
  float labels[block_samples];
  const float* values[block_samples];
  /// For sparse rows.
  const std::int32_t* columns[block_samples];
  std::size_t lengths[block_samples];
  std::size_t count;
};

struct LinearKernels {
  /// logits = weights times rows. `next` is the block that comes after, to prefetch.
  void (*forward)(const LinearShape&, const SampleBlock&, const SampleBlock& next,
                  const float* weights, float* logits);
  /// Takes scale * logits + intercepts (if not null) to the loss's derivatives by them, in place,
  /// and returns the sum of the losses: NaN if a logit was not finite. `targets` is laid out like
  /// the logits, for least squares.
  double (*link)(const LinearShape&, const SampleBlock&, float scale, const float* intercepts,
                 const float* targets, float* logits);
  /// Takes logits + intercepts to predictions, in place.
  void (*predict)(const LinearShape&, std::size_t count, const float* intercepts, float* logits);
  /// grad += errors times rows, or with `overwrite`, for dense rows only, grad = that. For sparse
  /// rows it leaves out any sum that is not finite, and returns false if there was one.
  bool (*backward)(const LinearShape&, const SampleBlock&, const SampleBlock& next,
                   const float* errors, float* grad, bool overwrite);
};

}  // namespace schuss::detail
