// Adagrad (Duchi et al., 2011):  G += g*g;  p -= lr*g/root(G)
//
// G includes this step's gradient. PyTorch starts G at 0 with eps outside the root; Optax starts
// it at 0.1 with eps inside.
#pragma once

#include "rules/definition.hpp"

namespace schuss::detail {

struct AdagradFormula {
  static constexpr StateLayout state{{{"sum", Storage::full}}};

  template <class T>
  struct Coefficients {
    Root<T> root;
    T lr;
  };

  template <class V>
  static void apply(const Coefficients<V>& c, V& p, V g, State<V>& s) {
    s[0] = fma(g, g, s[0]);
    p = fma(-c.lr, g / c.root(s[0]), p);
  }
};

struct AdagradDefinition {
  static void fields(auto& o, auto&& field) {
    field("eps", o.eps, non_negative);
    field("eps_at", o.eps_at);
    field("initial_accumulator", o.initial_accumulator, non_negative);
    field("lr_decay", o.lr_decay, non_negative);
  }

  static Reach reach(const auto& o, const Step& step) {
    return {0, root_with(o.eps, o.eps_at),
            1 / (1 + static_cast<double>(step.count - 1) * o.lr_decay), true};
  }

  static void adjust_state(const auto& o, StateLayout& state) {
    state[0].initial = o.initial_accumulator;
  }

  static AdagradFormula::Coefficients<double> prepare(const auto& o, const Step& step) {
    const Reach own = reach(o, step);
    return {own.root, o.lr * own.gain};
  }
};

template <>
struct Definition<Adagrad> : AdagradDefinition {
  static constexpr const char* name = "Adagrad";
  static constexpr AbsentRows absent_rows = AbsentRows::stay_without_decay;
  using Formulas = std::tuple<AdagradFormula>;
};

}  // namespace schuss::detail
