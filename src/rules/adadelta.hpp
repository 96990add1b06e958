// Adadelta (Zeiler, 2012):
//
//   G = rho*G + (1-rho)*g*g
//   d = g*sqrt(s + eps)/sqrt(G + eps)
//   s = rho*s + (1-rho)*d*d
//   p -= lr*d
#pragma once

#include "rules/definition.hpp"

namespace schuss::detail {

struct AdadeltaFormula {
  static constexpr StateLayout state{
      {{"square_avg", Storage::mean_square}, {"acc_delta", Storage::mean_square}}};

  template <class T>
  struct Coefficients {
    Decay<T> average;
    T eps;
    T lr;
  };

  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>& s) {
    s[0] = c.average.of_square(s[0], g);
    const V delta = g * sqrt(s[1] + c.eps) / sqrt(s[0] + c.eps);
    s[1] = c.average.of_square(s[1], delta);
    p = fma(-c.lr, delta, p);
  }
};

template <>
struct Definition<Adadelta> {
  static constexpr const char* name = "Adadelta";
  using Formulas = std::tuple<AdadeltaFormula>;

  static void fields(auto& o, auto&& field) {
    field("rho", o.rho, decay_rate);
    field("eps", o.eps, non_negative);
  }

  static AdadeltaFormula::Coefficients<double> prepare(const Adadelta& o, const Step&) {
    return {moving_average(o.rho), o.eps, o.lr};
  }
};

}  // namespace schuss::detail
