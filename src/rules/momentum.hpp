// Heavy-ball momentum (Polyak, 1964). The three forms are one formula:
//
//   buffer    m = mu*m + (1-dampening)*g   p -= lr*m    PyTorch, Optax; the first m is g
//   velocity  m = mu*m + lr*g              p -= m       Keras
//   average   m = mu*m + (1-mu)*g          p -= lr*m
#pragma once

#include "rules/definition.hpp"

namespace schuss::detail {

struct MomentumFormula {
  static constexpr StateLayout state{{{"momentum_buffer", Storage::signed_average}}};

  template <class T>
  struct Coefficients {
    Decay<T> momentum;
    T step;
  };

  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>& s) {
    s[0] = c.momentum(s[0], g);
    p = fma(-c.step, s[0], p);
  }
};

inline MomentumFormula::Coefficients<double> momentum_in(MomentumForm form, double mu, double lr) {
  if (form == MomentumForm::velocity) return {{mu, lr}, 1};
  if (form == MomentumForm::average) return {moving_average(mu), lr};
  return {{mu, 1}, lr};
}

/// The forms hold different things, so their arrays have different names.
inline const char* momentum_name(MomentumForm form) {
  if (form == MomentumForm::velocity) return "velocity";
  return form == MomentumForm::average ? "exp_avg" : "momentum_buffer";
}

template <>
struct Definition<Momentum> {
  static constexpr const char* name = "Momentum";
  using Formulas = std::tuple<MomentumFormula>;

  static void fields(auto& o, auto&& field) {
    field("momentum", o.momentum, decay_rate);
    field("form", o.form);
    field("dampening", o.dampening,
          o.form == MomentumForm::buffer ? fraction : Allowed{0, 0, "0 unless form is buffer"});
  }

  static void adjust_state(const Momentum& o, StateLayout& state) {
    state[0].name = momentum_name(o.form);
  }

  static MomentumFormula::Coefficients<double> prepare(const Momentum& o, const Step& step) {
    auto c = momentum_in(o.form, o.momentum, o.lr);
    if (step.count > 1) c.momentum.gain *= 1 - o.dampening;
    return c;
  }
};

}  // namespace schuss::detail
