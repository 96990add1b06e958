// Adam (Kingma and Ba, 2015) and AdamW (Loshchilov and Hutter, 2019), which differ in defaults:
//
//   m = b1*m + (1-b1)*g
//   v = b2*v + (1-b2)*g*g
//   p -= lr * (m/(1-b1^t)) / root(v/(1-b2^t))
//
// AMSGrad (Reddi et al., 2018) divides by the largest v so far. Like PyTorch, this takes the
// maximum before the bias correction; Optax takes it after.
#pragma once

#include "rules/definition.hpp"

namespace schuss::detail {

/// The part that Adam shares with its relatives, whose first two state arrays are m and v.
template <class T>
struct Moments {
  Decay<T> first;
  Decay<T> second;
  Root<T> root;

  void absorb(T g, State<T>& s) const {
    s[0] = first(s[0], g);
    s[1] = second.of_square(s[1], g);
  }
};

inline constexpr StateArray first_moment{"exp_avg", Storage::signed_average};
inline constexpr StateArray second_moment{"exp_avg_sq", Storage::mean_square};

inline void moment_fields(auto& o, auto&& field) {
  field("beta1", o.beta1, decay_rate);
  field("beta2", o.beta2, decay_rate);
  field("eps", o.eps, non_negative);
  if constexpr (requires { o.eps_at; }) field("eps_at", o.eps_at);
}

struct CorrectedMoments {
  Moments<double> moments;
  double scale;  ///< Turns x/moments.root(v) into x/root(v/(1-b2^t)).
};

inline CorrectedMoments corrected_moments(const auto& o, const Step& step, EpsAt eps_at) {
  const double correction = step.bias_correction(o.beta2);
  return {{moving_average(o.beta1), moving_average(o.beta2), root_with(o.eps, eps_at, correction)},
          std::sqrt(correction)};
}

template <class T>
struct AdamCoefficients {
  Moments<T> moments;
  T step;
};

template <bool Amsgrad>
struct AdamFormula {
  // A maximum would collect every upward rounding error of v, and of itself.
  static constexpr StateLayout state{
      first_moment, Amsgrad ? StateArray{"exp_avg_sq", Storage::at_least_bf16} : second_moment,
      Amsgrad ? StateArray{"max_exp_avg_sq", Storage::full} : StateArray{}};

  template <class T>
  using Coefficients = AdamCoefficients<T>;

  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>& s) {
    c.moments.absorb(g, s);
    if constexpr (Amsgrad) s[2] = max(s[2], s[1]);
    p = fma(-c.step, s[0] / c.moments.root(s[1 + Amsgrad]), p);
  }
};

struct AdamDefinition {
  using Formulas = std::tuple<AdamFormula<false>, AdamFormula<true>>;

  static void fields(auto& o, auto&& field) {
    moment_fields(o, field);
    field("amsgrad", o.amsgrad);
  }

  static std::size_t variant(const auto& o) { return o.amsgrad ? 1 : 0; }

  static AdamCoefficients<double> prepare(const auto& o, const Step& step) {
    const auto [moments, scale] = corrected_moments(o, step, o.eps_at);
    return {moments, o.lr * scale / step.bias_correction(o.beta1)};
  }
};

template <>
struct Definition<Adam> : AdamDefinition {
  static constexpr const char* name = "Adam";
};

template <>
struct Definition<AdamW> : AdamDefinition {
  static constexpr const char* name = "AdamW";
};

}  // namespace schuss::detail
