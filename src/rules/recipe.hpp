#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace schuss::detail {

inline constexpr std::size_t max_formulas = 4;
inline constexpr std::size_t max_coefficients = 10;

/// One step of one rule, as plain numbers that any target's kernel can take.
struct Recipe {
  std::size_t rule = 0;
  std::size_t formula = 0;
  std::int64_t step = 0;
  /// The formula's Coefficients<double>.
  std::array<double, max_coefficients> coefficients{};
  /// g = clamp(g * grad_scale, max_value) + coupled_decay * p, where a max_value of 0 is no limit.
  double grad_scale = 1;
  double max_value = 0;
  double coupled_decay = 0;
  /// p -= shrink * p
  double shrink = 0;
  double lookahead = 0;
  /// A second factor of the scale, where one float would underflow.
  double grad_prescale = 1;
  bool zero_grad = false;
};

}  // namespace schuss::detail
