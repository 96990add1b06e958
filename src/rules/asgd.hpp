// Averaged SGD (Polyak and Juditsky, 1992), with PyTorch's schedules:
//
//   eta = lr/(1 + lambd*lr*(t-1))^alpha;  mu = 1/max(1, t - 1 - t0)
//   p -= eta*(g + lambd*p)
//   ax += mu*(p - ax)
//
// PyTorch works eta out at the end of a step, so a new lr acts one step late. So it does here.
#pragma once

#include "rules/definition.hpp"

namespace schuss::detail {

struct AsgdFormula {
  static constexpr StateLayout state{{{"ax", Storage::full}}};

  template <class T>
  struct Coefficients {
    T eta, lambd, mu;
  };

  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>&) {
    p = fma(-c.eta, fma(c.lambd, p, g), p);
  }

  template <class V>
  static void finish(const Coefficients<V>& c, V p, State<V>& s) {
    s[0] = select(c.mu == V(1), p, fma(c.mu, p - s[0], s[0]));
  }
};

template <>
struct Definition<ASGD> {
  static constexpr const char* name = "ASGD";
  using Formulas = std::tuple<AsgdFormula>;

  static void fields(auto& o, auto&& field) {
    field("lambd", o.lambd, non_negative);
    field("alpha", o.alpha, non_negative);
    field("t0", o.t0, non_negative);
  }

  /// The history is this step's eta, and the next one's.
  static History advance(const ASGD& o, std::int64_t t, const History& before) {
    return {t == 1 ? o.lr : before[1], eta_after(o, t)};
  }
  static History steady_history(const ASGD& o, std::int64_t t) {
    return advance(o, t, {0, eta_after(o, t - 1)});
  }

  static AsgdFormula::Coefficients<double> prepare(const ASGD& o, const Step& step) {
    const auto done = static_cast<double>(step.count - 1);
    return {step.history[0], o.lambd, done - o.t0 > 1 ? 1 / (done - o.t0) : 1};
  }

 private:
  static double eta_after(const ASGD& o, std::int64_t t) {
    return o.lr *
           exp_negative(-o.alpha * log_positive(1 + o.lambd * o.lr * static_cast<double>(t)));
  }
};

}  // namespace schuss::detail
