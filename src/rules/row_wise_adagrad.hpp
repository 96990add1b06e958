// Row-wise Adagrad, with one accumulator for each row:
//
//   G += the mean of the row's g*g;  p -= lr*g/root(G)
//
// With rows of one element it is Adagrad.
#pragma once

#include "rules/adagrad.hpp"

namespace schuss::detail {

struct SharedAdagradFormula : AdagradFormula {
  template <class V>
  static V direction(const Coefficients<V>&, V, V g, const State<V>&) {
    return g;
  }

  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>& s) {
    p = fma(-c.lr, g / c.root(s[0]), p);
  }
};

template <>
struct Definition<RowWiseAdagrad> : AdagradDefinition {
  static constexpr const char* name = "RowWiseAdagrad";
  static constexpr AbsentRows absent_rows = AbsentRows::stay;
  using Formulas = std::tuple<AdagradFormula, SharedAdagradFormula>;

  static void adjust_state(const RowWiseAdagrad& o, StateLayout& state) {
    AdagradDefinition::adjust_state(o, state);
    state[0].per_row = true;
  }
};

}  // namespace schuss::detail
