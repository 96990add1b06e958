// Functions built from IEEE operations alone, so that they have the same bits with every C library.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>

namespace schuss::detail {

constexpr double power(double base, std::int64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent >>= 1, base *= base) {
    // An index, because a branch on the bits of a step count is mispredicted.
    result *= std::array{1.0, base}[static_cast<std::size_t>(exponent & 1)];
    // Far too small to matter, and the next squares would be subnormal, which is slow.
    if (base < 0x1p-256 && exponent > 1) return 0;
  }
  return result;
}

/// e^x for x <= 0, to about 15 digits.
inline double exp_negative(double x) {
  if (!(x > -700)) return 0;
  const int halvings = static_cast<int>(0.5 - x * std::numbers::log2e);
  const double rest = x + halvings * std::numbers::ln2;
  double sum = 1;
#pragma GCC unroll 13
  for (int k = 13; k > 0; --k) sum = 1 + sum * (rest * (1.0 / k));
  return halvings == 0 ? sum : std::ldexp(sum, -halvings);
}

/// ln(x) for finite x > 0, to about 15 digits.
inline double log_positive(double x) {
  int exponent = 0;
  const double near_one = std::frexp(x * std::numbers::sqrt2, &exponent) * std::numbers::sqrt2;
  const double z = (near_one - 1) / (near_one + 1);
  double sum = 0;
#pragma GCC unroll 10
  for (int k = 19; k > 0; k -= 2) sum = 1.0 / k + sum * (z * z);
  return 2 * z * sum + (exponent - 1) * std::numbers::ln2;
}

/// sin(x * pi/2) for x in [0, 1], to about 15 digits.
inline double sin_quarter_turns(double x) {
  const double angle = x * (std::numbers::pi / 2);
  double sum = 1;
#pragma GCC unroll 10
  for (int k = 20; k > 0; k -= 2) sum = 1 - sum * (angle * angle * (1.0 / (k * (k + 1))));
  return angle * sum;
}

}  // namespace schuss::detail
