// SignSGD (Bernstein et al., 2018):  p -= lr*sign(g), with sign(0) = 0
#pragma once

#include "rules/sgd.hpp"

namespace schuss::detail {

struct SignFormula : DescentFormula {
  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>& s) {
    DescentFormula::apply(c, p, sign(g), s);
  }
};

template <>
struct Definition<SignSGD> {
  static constexpr const char* name = "SignSGD";
  using Formulas = std::tuple<SignFormula>;

  static void fields(auto&, auto&&) {}
  static SignFormula::Coefficients<double> prepare(const SignSGD& o, const Step&) { return {o.lr}; }
};

}  // namespace schuss::detail
