// From logits to losses, errors and predictions, a vector of samples at a time. The exponential
// and the logarithm are built from IEEE operations, so they have the same bits on every target.
#pragma once

#include <numbers>

#include "kernels/lanes.hpp"
#include "kernels/linear_table.hpp"

namespace schuss::detail {
namespace {

/// e^x for x <= 0, to about 2 ulps. Below 2^-64 it is zero, so that no product of it is subnormal.
template <class V>
V exp_of_negative(V x) {
  constexpr float least = -44.0F;
  // Adding this leaves the nearest integer, plus a float's exponent bias, in the low bits.
  constexpr float rounder = 0x1.8p23F + 127;
  constexpr float ln2_high = std::numbers::ln2_v<float>;
  constexpr auto ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);
  const V bounded = max(x, V(least));
  const V rounded = fma(bounded, V(std::numbers::log2e_v<float>), V(rounder));
  const V halvings = V(rounder) - rounded;
  const V rest = fma(halvings, V(ln2_low), fma(halvings, V(ln2_high), bounded));
  V sum(1.0F / 5040);
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    sum = fma(sum, rest, V(term));
  return select(V(least) < x, sum * float_of(bits_of(rounded) << 23), V(0));
}

/// ln(1 + x) for finite x >= 0, without losing a small x.
template <class V>
V log_of_one_plus(V x) {
  using Bits = BitsOf<V>;
  // 1 + x = 2^n * m with m in [sqrt(1/2), sqrt(2)), and ln(m) = 2 atanh((m - 1)/(m + 1)).
  const Bits n = (bits_of(V(1) + x) - bits_of(V(std::numbers::sqrt2_v<float> / 2))) >> 23;
  const V inverse_power = float_of((Bits(127) - n) << 23);
  const V m_less_one = fma(x, inverse_power, inverse_power - V(1));
  const V z = m_less_one / (m_less_one + V(2));
  const V square = z * z + V(0x1p-64F);  // Keeps the products below from being subnormal.
  V sum(2.0F / 9);
  for (const float term : {2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F}) sum = fma(sum, square, V(term));
  const V doublings = float_of(n | bits_of(V(0x1p23F))) - V(0x1p23F);
  return fma(doublings, V(std::numbers::ln2_v<float>), z * sum);
}

/// The logits of one vector of samples.
class LogitColumn {
 public:
  using V = Vector<float>;

  /// Finishes the logits with their scale and intercepts.
  LogitColumn(const LinearShape& shape, float scale, const float* intercepts, float* logits)
      : outputs_(shape.outputs), logits_(logits) {
    for (std::size_t k = 0; k < outputs_; ++k) {
      const V logit = fma(V(scale), get(k), V(intercepts != nullptr ? intercepts[k] : 0));
      set(k, logit);
      top_ = k == 0 ? logit : max(top_, logit);
      poison_ = fma(logit, V(0), poison_);
    }
  }

  /// Zero, or NaN where a logit is not finite.
  V poison() const { return poison_; }

  V squared_error(V weight, const float* targets) {
    V squares(0);
    for (std::size_t k = 0; k < outputs_; ++k) {
      const V residual = get(k) - V::load(targets + k * block_samples);
      squares = fma(residual, residual, squares);
      set(k, weight * residual);
    }
    return squares * V(0.5F);
  }

  /// With label 0 and weight 1, the error is the probability of label 1.
  V logistic(V weight, V label) {
    const auto positive = V(0) < label;
    const V margin = select(positive, get(0), -get(0));
    const V small = exp_of_negative(-abs(margin));
    const V miss = weight * select(margin < V(0), V(1), small) / (V(1) + small);
    set(0, select(positive, -miss, miss));
    return max(-margin, V(0)) + log_of_one_plus(small);
  }

  /// With a label of no class and weight 1, the errors are the probabilities.
  V softmax(V weight, V label) {
    V chosen(0);
    V own(0);
    V others(0);
    V index(0);
    for (std::size_t k = 0; k < outputs_; ++k, index = index + V(1)) {
      const V lowered = get(k) - top_;
      const V power = exp_of_negative(lowered);
      const auto is_label = index == label;
      chosen = select(is_label, lowered, chosen);
      own = select(is_label, power, own);
      others = others + select(is_label, V(0), power);
      set(k, power);
    }
    // The label's share is kept apart, so that a confident right answer keeps its small error.
    const V share = weight / (own + others);
    index = V(0);
    for (std::size_t k = 0; k < outputs_; ++k, index = index + V(1))
      set(k, select(index == label, -others, get(k)) * share);
    return log_of_one_plus(max((own - V(1)) + others, V(0))) - chosen;
  }

 private:
  V get(std::size_t k) const { return V::load(logits_ + k * block_samples); }
  void set(std::size_t k, V value) { value.store(logits_ + k * block_samples); }

  std::size_t outputs_;
  float* logits_;
  V top_{0};
  V poison_{0};
};

[[gnu::flatten]] inline double link_block(const LinearShape& shape, const SampleBlock& block,
                                          float scale, const float* intercepts,
                                          const float* targets, float* logits) {
  using V = Vector<float>;
  using enum LinearModel::Link;
  float losses[block_samples];
  for (std::size_t i = 0; i < block.count; i += V::width) {
    LogitColumn column(shape, scale, intercepts, logits + i);
    const V weight = V::load(block.weights + i);
    const V label = V::load(block.labels + i);
    const V loss = shape.link == identity
                       ? column.squared_error(weight, targets + i)
                       : (shape.link == logistic ? column.logistic(weight, label)
                                                 : column.softmax(weight, label));
    fma(weight, loss, column.poison()).store(losses + i);
  }
  double total = 0;
  for (std::size_t i = 0; i < block.count; ++i) total += losses[i];
  return total;
}

[[gnu::flatten]] inline void predict_block(const LinearShape& shape, std::size_t count,
                                           const float* intercepts, float* logits) {
  using V = Vector<float>;
  for (std::size_t i = 0; i < count; i += V::width) {
    LogitColumn column(shape, 1, intercepts, logits + i);
    // A NaN weight marks the predictions of a row that overflowed.
    if (shape.link == LinearModel::Link::logistic) column.logistic(V(1) + column.poison(), V(0));
    if (shape.link == LinearModel::Link::softmax) column.softmax(V(1) + column.poison(), V(-1));
  }
}

}  // namespace
}  // namespace schuss::detail
