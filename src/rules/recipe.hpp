#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace schuss::detail {

inline constexpr std::size_t max_formulas = 4;
inline constexpr std::size_t max_coefficients = 10;
/// A first factor of any smaller scale, where one float would underflow.
inline constexpr float grad_prescale = 0x1p-100F;

template <class T>
struct Numbers {
  /// The formula's Coefficients<T>.
  std::array<T, max_coefficients> coefficients;
  /// g = clamp(g * grad_scale, min_value, max_value) + coupled_decay * p
  T grad_scale, min_value, max_value, coupled_decay;
  /// p += growth * p, which is decoupled decay.
  T growth;
  T lookahead;
};

/// One step of one rule, as plain numbers that any target's kernel can take.
struct Recipe {
  std::size_t rule = 0;
  std::size_t formula = 0;
  std::int64_t step = 0;
  /// Whether the gradient is prescaled; whether it is clamped; whether it is clamped, scaled or
  /// given decay.
  bool prescales = false;
  bool clamps = false;
  bool conditions = false;
  bool zero_grad = false;
  Numbers<double> doubles{};
  /// Rounded once here, and not for each tensor.
  Numbers<float> floats{};

  template <class T>
  [[gnu::always_inline]] const Numbers<T>& numbers() const {
    if constexpr (std::is_same_v<T, double>) {
      return doubles;
    } else {
      return floats;
    }
  }
};

}  // namespace schuss::detail
