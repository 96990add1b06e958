// Nesterov momentum (Nesterov, 1983; Sutskever et al., 2013).
//
//   buffer    m = mu*m + g;  p -= lr*(g + mu*m)    PyTorch, Optax; the gradient is taken at p
//   velocity  as Momentum, with the gradient taken at p - mu*m
//   average   as Momentum, with the gradient taken at p - lr*m
//
// In the last two the array holds q = p - k*m, where the gradient is wanted. A step goes back to
// p, moves, and goes ahead again, all at once:  q += k*m_old - (step + k)*m_new.
#pragma once

#include "rules/momentum.hpp"

namespace schuss::detail {

template <class T>
struct NesterovCoefficients {
  Decay<T> momentum;
  T step;
  T extra;  ///< The weight of g, or when looking ahead, of the old momentum.
};

template <bool LooksAhead>
struct NesterovFormula {
  // The true parameters are recovered from a look-ahead momentum, so it must be exact.
  static constexpr StateLayout state{
      {{"momentum_buffer", LooksAhead ? Storage::full : Storage::signed_average}}};
  static constexpr bool looks_ahead = LooksAhead;

  template <class T>
  using Coefficients = NesterovCoefficients<T>;

  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>& s) {
    const V extra = c.extra * (LooksAhead ? s[0] : g);
    s[0] = c.momentum(s[0], g);
    p = p - fma(c.step, s[0], extra);
  }
};

template <>
struct Definition<Nesterov> {
  static constexpr const char* name = "Nesterov";
  using Formulas = std::tuple<NesterovFormula<false>, NesterovFormula<true>>;

  static void fields(auto& o, auto&& field) {
    field("momentum", o.momentum, decay_rate);
    field("form", o.form);
  }

  static std::size_t variant(const Nesterov& o) { return o.form == MomentumForm::buffer ? 0 : 1; }

  static void adjust_state(const Nesterov& o, StateLayout& state) {
    state[0].name = momentum_name(o.form);
  }

  static double lookahead(const Nesterov& o) {
    if (o.form == MomentumForm::buffer) return 0;
    return o.form == MomentumForm::velocity ? o.momentum : o.lr;
  }

  static NesterovCoefficients<double> prepare(const Nesterov& o, const Step&) {
    const auto [momentum, step] = momentum_in(o.form, o.momentum, o.lr);
    if (o.form == MomentumForm::buffer) return {momentum, o.lr * o.momentum, o.lr};
    // The loop decays q, but decoupled decay belongs to the whole of p.
    const double kept = o.decoupled ? 1 - o.lr * o.weight_decay : 1;
    return {momentum, step + lookahead(o), -kept * lookahead(o)};
  }
};

}  // namespace schuss::detail
