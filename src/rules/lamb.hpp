// LAMB (You et al., 2020), as Optax has it. With m and v as in Adam, for each tensor:
//
//   u = (m/(1-b1^t)) / root(v/(1-b2^t)) + weight_decay*p
//   p -= lr * norm(p)/norm(u) * u      (the ratio is 1 if either norm is 0)
#pragma once

#include "rules/adam.hpp"

namespace schuss::detail {

struct LambFormula {
  static constexpr StateLayout state{first_moment, second_moment};
  static constexpr bool direction_reads_state = true;

  template <class T>
  struct Coefficients {
    Moments<T> moments;
    T correction;
    T decay;
    T step;
  };

  template <class V>
  static V direction(const Coefficients<V>& c, V p, V g, State<V>& s) {
    c.moments.absorb(g, s);
    return fma(c.correction, s[0] / c.moments.root(s[1]), c.decay * p);
  }

  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>& s) {
    p = fma(-c.step, direction(c, p, g, s), p);
  }
};

template <>
struct Definition<LAMB> {
  static constexpr const char* name = "LAMB";
  static constexpr NormScope norm_scope = NormScope::tensor;
  using Formulas = std::tuple<LambFormula>;

  static void fields(auto& o, auto&& field) { moment_fields(o, field); }

  /// Decoupled decay is part of u.
  static double shrink(const LAMB&) { return 0; }

  static LambFormula::Coefficients<double> prepare(const LAMB& o, const Step& step) {
    const auto [moments, scale] = corrected_moments(o, step, o.eps_at);
    return {moments, scale / step.bias_correction(o.beta1), o.decoupled ? o.weight_decay : 0,
            o.lr * trust_ratio(step.norms, 1, 0)};
  }
};

}  // namespace schuss::detail
