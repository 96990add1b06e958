// Lion (Chen et al., 2023):
//
//   p -= lr*sign(b1*m + (1-b1)*g)
//   m = b2*m + (1-b2)*g
//
// Its weight decay is decoupled, so it stays outside the sign.
#pragma once

#include "rules/definition.hpp"

namespace schuss::detail {

struct LionFormula {
  static constexpr StateLayout state{{{"exp_avg", Storage::signed_average}}};

  template <class T>
  struct Coefficients {
    Decay<T> blend;
    Decay<T> momentum;
    T lr;
  };

  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>& s) {
    p = fma(-c.lr, sign(c.blend(s[0], g)), p);
    s[0] = c.momentum(s[0], g);
  }
};

template <>
struct Definition<Lion> {
  static constexpr const char* name = "Lion";
  using Formulas = std::tuple<LionFormula>;

  static void fields(auto& o, auto&& field) {
    field("beta1", o.beta1, decay_rate);
    field("beta2", o.beta2, decay_rate);
  }

  static LionFormula::Coefficients<double> prepare(const Lion& o, const Step&) {
    return {moving_average(o.beta1), moving_average(o.beta2), o.lr};
  }
};

}  // namespace schuss::detail
