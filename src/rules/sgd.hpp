// Stochastic gradient descent (Robbins and Monro, 1951):  p -= lr*g
#pragma once

#include "rules/definition.hpp"

namespace schuss::detail {

struct DescentFormula {
  static constexpr StateLayout state{};

  template <class T>
  struct Coefficients {
    T lr;
  };

  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>&) {
    p = fma(-c.lr, g, p);
  }
};

template <>
struct Definition<SGD> {
  static constexpr const char* name = "SGD";
  static constexpr AbsentRows absent_rows = AbsentRows::stay_without_decay;
  using Formulas = std::tuple<DescentFormula>;

  static void fields(auto&, auto&&) {}
  static DescentFormula::Coefficients<double> prepare(const SGD& o, const Step&) { return {o.lr}; }
};

}  // namespace schuss::detail
