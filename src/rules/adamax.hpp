// Adamax (Kingma and Ba, 2015), with eps where PyTorch and Optax have it:
//
//   m = b1*m + (1-b1)*g
//   u = max(b2*u, abs(g) + eps)
//   p -= lr * (m/(1-b1^t)) / u
#pragma once

#include "rules/adam.hpp"

namespace schuss::detail {

struct AdamaxFormula {
  static constexpr StateLayout state{{first_moment, {"exp_inf", Storage::magnitude}}};

  template <class T>
  struct Coefficients {
    Decay<T> first;
    T beta2;
    T eps;
    T step;
  };

  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>& s) {
    s[0] = c.first(s[0], g);
    s[1] = max(c.beta2 * s[1], abs(g) + c.eps);
    p = fma(-c.step, s[0] / s[1], p);
  }
};

template <>
struct Definition<Adamax> {
  static constexpr const char* name = "Adamax";
  using Formulas = std::tuple<AdamaxFormula>;

  static void fields(auto& o, auto&& field) { moment_fields(o, field); }

  static AdamaxFormula::Coefficients<double> prepare(const Adamax& o, const Step& step) {
    return {moving_average(o.beta1), o.beta2, o.eps, o.lr / step.bias_correction(o.beta1)};
  }
};

}  // namespace schuss::detail
