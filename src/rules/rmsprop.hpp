// RMSprop (Tieleman and Hinton, 2012; centered by Graves, 2013):
//
//   G = rho*G + (1-rho)*g*g
//   centered:  a = rho*a + (1-rho)*g, and max(G - a*a, 0) takes G's place
//   d = g/root(G)
//   with momentum:  d = b = mu*b + d
//   p -= lr*d
//
// PyTorch has eps outside the root and Optax inside. Neither clamps the centered variance, which
// rounding can make negative.
#pragma once

#include "rules/definition.hpp"

namespace schuss::detail {

template <class T>
struct RMSpropCoefficients {
  Decay<T> average;
  Root<T> root;
  T momentum;
  T lr;
};

template <bool Centered, bool WithMomentum>
struct RMSpropFormula {
  static constexpr StateArray momentum =
      WithMomentum ? StateArray{"momentum_buffer", Storage::signed_average} : StateArray{};
  // The centered variance is a small difference of its two arrays.
  static constexpr StateLayout state =
      Centered ? StateLayout{{{"square_avg", Storage::full}, {"grad_avg", Storage::full}, momentum}}
               : StateLayout{{{"square_avg", Storage::mean_square}, momentum}};

  template <class T>
  using Coefficients = RMSpropCoefficients<T>;

  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>& s) {
    V variance = s[0] = c.average.of_square(s[0], g);
    if constexpr (Centered) {
      s[1] = c.average(s[1], g);
      variance = max(fma(-s[1], s[1], variance), V(0));
    }
    V direction = g / c.root(variance);
    if constexpr (WithMomentum)
      direction = s[1 + Centered] = fma(c.momentum, s[1 + Centered], direction);
    p = fma(-c.lr, direction, p);
  }
};

template <>
struct Definition<RMSprop> {
  static constexpr const char* name = "RMSprop";
  using Formulas = std::tuple<RMSpropFormula<false, false>, RMSpropFormula<false, true>,
                              RMSpropFormula<true, false>, RMSpropFormula<true, true>>;

  static void fields(auto& o, auto&& field) {
    field("momentum", o.momentum, decay_rate);
    field("rho", o.rho, decay_rate);
    field("eps", o.eps, non_negative);
    field("eps_at", o.eps_at);
    field("centered", o.centered);
  }

  static std::size_t variant(const RMSprop& o) {
    return (o.centered ? 2U : 0U) + (o.momentum > 0 ? 1U : 0U);
  }

  static RMSpropCoefficients<double> prepare(const RMSprop& o, const Step&) {
    return {moving_average(o.rho), root_with(o.eps, o.eps_at), o.momentum, o.lr};
  }
};

}  // namespace schuss::detail
