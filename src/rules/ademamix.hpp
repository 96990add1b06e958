// AdEMAMix (Pagliardini et al., 2024). With m and v as in Adam:
//
//   slow = b3*slow + (1-b3)*g
//   p -= lr * (m/(1-b1^t) + alpha*slow) / root(v/(1-b2^t))
//
// The paper warms alpha and b3 up; change them between steps for that.
#pragma once

#include "rules/adam.hpp"

namespace schuss::detail {

struct AdEMAMixFormula {
  static constexpr StateLayout state{
      {first_moment, second_moment, {"exp_avg_slow", Storage::at_least_bf16}}};

  template <class T>
  struct Coefficients {
    Moments<T> moments;
    Decay<T> slow;
    Decay<T> blend;
  };

  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>& s) {
    c.moments.absorb(g, s);
    s[2] = c.slow(s[2], g);
    p = p - c.blend(s[0], s[2]) / c.moments.root(s[1]);
  }
};

template <>
struct Definition<AdEMAMix> {
  static constexpr const char* name = "AdEMAMix";
  using Formulas = std::tuple<AdEMAMixFormula>;

  static void fields(auto& o, auto&& field) {
    moment_fields(o, field);
    field("beta3", o.beta3, decay_rate);
    field("alpha", o.alpha, non_negative);
  }

  static AdEMAMixFormula::Coefficients<double> prepare(const AdEMAMix& o, const Step& step) {
    const auto [moments, scale] = corrected_moments(o, step, o.eps_at);
    return {moments,
            moving_average(o.beta3),
            {o.lr * scale / step.bias_correction(o.beta1), o.lr * scale * o.alpha}};
  }
};

}  // namespace schuss::detail
