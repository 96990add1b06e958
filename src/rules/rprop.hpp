// Rprop (Riedmiller and Braun, 1993), in PyTorch's form, which does not backtrack:
//
//   g and prev agree in sign:   step *= eta_plus
//   they disagree:              step *= eta_minus;  g = 0
//   step = clamp(step);  p -= sign(g)*step;  prev = g
#pragma once

#include "rules/definition.hpp"

namespace schuss::detail {

struct RpropFormula {
  // 8 bits could round a small gradient, and so its sign, to zero.
  static constexpr StateLayout state{
      {{"prev", Storage::at_least_bf16}, {"step_size", Storage::full}}};

  template <class T>
  struct Coefficients {
    T eta_minus, eta_plus;
    T min_step, max_step;
    Decay<T> start;  ///< Puts lr in the step size's place on step 1.
  };

  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>& s) {
    const V heading = sign(g);
    const V agreement = heading * s[0];  // g * prev could underflow
    const auto turned = agreement < V(0);
    const V factor = select(turned, c.eta_minus, select(V(0) < agreement, c.eta_plus, V(1)));
    s[1] = min(c.max_step, max(c.min_step, c.start(s[1], V(1)) * factor));
    s[0] = select(turned, V(0), g);
    p = select(turned, p, fma(-heading, s[1], p));
  }
};

template <>
struct Definition<Rprop> {
  static constexpr const char* name = "Rprop";
  using Formulas = std::tuple<RpropFormula>;

  static void fields(auto& o, auto&& field) {
    field("eta_minus", o.eta_minus, proper_fraction);
    field("eta_plus", o.eta_plus, at_least_one);
    field("min_step", o.min_step, non_negative);
    field("max_step", o.max_step, Allowed{o.min_step, largest, "finite and at least min_step"});
  }

  static void adjust_state(const Rprop& o, StateLayout& state) { state[1].initial = o.lr; }

  static RpropFormula::Coefficients<double> prepare(const Rprop& o, const Step& step) {
    const bool first = step.count == 1;
    return {o.eta_minus, o.eta_plus, o.min_step, o.max_step, {first ? 0.0 : 1.0, first ? o.lr : 0}};
  }
};

}  // namespace schuss::detail
