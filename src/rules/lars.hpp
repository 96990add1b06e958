// LARS (You et al., 2017), as Optax has it. For each tensor, with weight decay already in g:
//
//   u = lr * trust_coefficient*norm(p)/(norm(g) + eps) * g     (lr*g if either norm is 0)
//   m = mu*m + u
//   p -= m,  or with nesterov,  p -= u + mu*m
//
// The paper divides by norm(g) + weight_decay*norm(p), with g before the decay.
#pragma once

#include "rules/nesterov.hpp"

namespace schuss::detail {

struct LarsFormula : NesterovFormula<false> {
  template <class V>
  static V direction(const Coefficients<V>&, V, V g, const State<V>&) {
    return g;
  }
};

template <>
struct Definition<LARS> {
  static constexpr const char* name = "LARS";
  static constexpr NormScope norm_scope = NormScope::tensor;
  using Formulas = std::tuple<LarsFormula>;

  static void fields(auto& o, auto&& field) {
    field("momentum", o.momentum, decay_rate);
    field("eps", o.eps, non_negative);
    field("trust_coefficient", o.trust_coefficient, non_negative);
    field("nesterov", o.nesterov);
  }

  static void adjust_state(const LARS&, StateLayout& state) { state[0].name = "velocity"; }

  static NesterovCoefficients<double> prepare(const LARS& o, const Step& step) {
    const double lr = o.lr * trust_ratio(step.norms, o.trust_coefficient, o.eps);
    return {{o.momentum, lr}, o.nesterov ? o.momentum : 1, o.nesterov ? lr : 0};
  }
};

}  // namespace schuss::detail
