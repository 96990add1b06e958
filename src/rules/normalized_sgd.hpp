// Normalized gradient descent (Hazan et al., 2015):  p -= lr*g/(norm(g) + eps)
//
// The norm is over all tensors. Coupled weight decay is part of g, and so of the norm.
#pragma once

#include "rules/definition.hpp"

namespace schuss::detail {

struct NormalizedFormula {
  static constexpr StateLayout state{};

  template <class T>
  struct Coefficients {
    T inverse_root_norm;
    T step;
  };

  template <class V>
  static V direction(const Coefficients<V>&, V, V g, const State<V>&) {
    return g;
  }

  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>&) {
    p = fma(-c.step, g * c.inverse_root_norm, p);
  }
};

template <>
struct Definition<NormalizedSGD> {
  static constexpr const char* name = "NormalizedSGD";
  static constexpr NormScope norm_scope = NormScope::all_tensors;
  using Formulas = std::tuple<NormalizedFormula>;

  static void fields(auto& o, auto&& field) { field("eps", o.eps, non_negative); }

  static NormalizedFormula::Coefficients<double> prepare(const NormalizedSGD& o, const Step& step) {
    const double norm = step.norms.direction + o.eps;
    // In two factors, because 1/norm leaves the range of float before the gradients do.
    const double factor = norm == 0 ? 0 : 1 / std::sqrt(norm);
    return {factor, o.lr * factor};
  }
};

}  // namespace schuss::detail
