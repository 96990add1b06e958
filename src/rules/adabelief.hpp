// AdaBelief (Zhuang et al., 2020):
//
//   m = b1*m + (1-b1)*g
//   s = b2*s + (1-b2)*(g-m)^2 + eps
//   p -= lr * (m/(1-b1^t)) / (sqrt(s/(1-b2^t)) + eps)
//
// Optax calls the first eps `eps_root`, and has 1e-16 for both.
#pragma once

#include "rules/adam.hpp"

namespace schuss::detail {

struct AdaBeliefFormula {
  // The variance would measure the rounding noise of an 8-bit mean.
  static constexpr StateLayout state{
      {{"exp_avg", Storage::at_least_bf16}, {"exp_avg_var", Storage::mean_square}}};

  template <class T>
  struct Coefficients {
    Moments<T> moments;
    T eps;
    T step;
  };

  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>& s) {
    s[0] = c.moments.first(s[0], g);
    s[1] = c.moments.second.of_square(s[1], g - s[0]) + c.eps;
    p = fma(-c.step, s[0] / (sqrt(s[1]) + c.moments.root.outside), p);
  }
};

template <>
struct Definition<AdaBelief> {
  static constexpr const char* name = "AdaBelief";
  using Formulas = std::tuple<AdaBeliefFormula>;

  static void fields(auto& o, auto&& field) { moment_fields(o, field); }

  static AdaBeliefFormula::Coefficients<double> prepare(const AdaBelief& o, const Step& step) {
    const auto [moments, scale] = corrected_moments(o, step, EpsAt::outside_root);
    return {moments, o.eps, o.lr * scale / step.bias_correction(o.beta1)};
  }
};

}  // namespace schuss::detail
