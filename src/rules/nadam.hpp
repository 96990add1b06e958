// NAdam (Dozat, 2016). With m and v as in Adam, and P(t) = mu(1) * ... * mu(t):
//
//   p -= lr * (mu(t+1)*m/(1-P(t+1)) + (1-mu(t))*g/(1-P(t))) / root(v/(1-b2^t))
//
// PyTorch has mu(t) = b1*(1 - 0.96^(t*momentum_decay)/2). Optax has mu(t) = b1.
#pragma once

#include "rules/adam.hpp"

namespace schuss::detail {

struct NAdamFormula {
  static constexpr StateLayout state{first_moment, second_moment};

  template <class T>
  struct Coefficients {
    Moments<T> moments;
    Decay<T> blend;
  };

  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>& s) {
    c.moments.absorb(g, s);
    p = p - c.blend(s[0], g) / c.moments.root(s[1]);
  }
};

template <>
struct Definition<NAdam> {
  static constexpr const char* name = "NAdam";
  using Formulas = std::tuple<NAdamFormula>;

  static void fields(auto& o, auto&& field) {
    moment_fields(o, field);
    field("momentum_decay", o.momentum_decay, non_negative);
    field("constant_momentum", o.constant_momentum);
  }

  /// The history is P(t) and mu(t).
  static History advance(const NAdam& o, std::int64_t t, const History& before) {
    const double mu = momentum_at(o, t);
    const double product = (t == 1 ? 1 : before[0]) * mu;
    return {product < negligible ? 0 : product, mu};
  }

  static History steady_history(const NAdam& o, std::int64_t t) {
    History history{1, 0};
    // P(t) <= b1^t, so only early steps need the product worked out.
    if (power(o.beta1, t) < negligible) history[0] = 0;
    for (std::int64_t i = 1; i < t && history[0] != 0; ++i) history = advance(o, i, history);
    return advance(o, t, history);
  }

  static NAdamFormula::Coefficients<double> prepare(const NAdam& o, const Step& step) {
    const auto [moments, scale] = corrected_moments(o, step, o.eps_at);
    const double next_mu = momentum_at(o, step.count + 1);
    const double mu = step.history[1];
    const double product = o.constant_momentum ? power(o.beta1, step.count) : step.history[0];
    return {moments,
            {o.lr * scale * next_mu / (1 - product * next_mu),
             o.lr * scale * (1 - mu) / (1 - product)}};
  }

 private:
  /// Too small to change 1 - P.
  static constexpr double negligible = 0x1p-60;

  static double momentum_at(const NAdam& o, std::int64_t t) {
    constexpr double log_of_096 = -0.040821994520255166;
    if (o.constant_momentum) return o.beta1;
    return o.beta1 * (1 - exp_negative(log_of_096 * static_cast<double>(t) * o.momentum_decay) / 2);
  }
};

}  // namespace schuss::detail
