// A number that carries its derivatives by three parameters through a simulation.
#pragma once

#include <array>
#include <cstddef>
#include <span>

struct Dual {
  Dual(double constant = 0) : value(constant) {}
  /// Parameter number `index`.
  Dual(std::span<const double> theta, std::size_t index) : value(theta[index]) {
    slope.at(index) = 1;
  }

  /// Ends an objective.
  double add_gradient_to(std::span<double> grad) const {
    for (std::size_t i = 0; i < slope.size(); ++i) grad[i] += slope[i];
    return value;
  }

  friend Dual operator+(Dual a, const Dual& b) {
    for (std::size_t i = 0; i < a.slope.size(); ++i) a.slope[i] += b.slope[i];
    a.value += b.value;
    return a;
  }
  friend Dual operator*(Dual a, const Dual& b) {
    for (std::size_t i = 0; i < a.slope.size(); ++i)
      a.slope[i] = a.slope[i] * b.value + a.value * b.slope[i];
    a.value *= b.value;
    return a;
  }
  friend Dual operator-(const Dual& a, const Dual& b) { return a + b * -1.0; }

  double value;
  std::array<double, 3> slope{};
};
