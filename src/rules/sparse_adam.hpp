// SparseAdam, as PyTorch has it. For the rows that the gradient names, with m and v as in Adam:
//
//   p -= lr * sqrt(1-b2^t)/(1-b1^t) * m/(sqrt(v) + eps)
//
// t counts the tensor's steps, not the row's.
#pragma once

#include "rules/adam.hpp"

namespace schuss::detail {

template <>
struct Definition<SparseAdam> {
  static constexpr const char* name = "SparseAdam";
  static constexpr AbsentRows absent_rows = AbsentRows::stay;
  using Formulas = std::tuple<AdamFormula<false>>;

  static void fields(auto& o, auto&& field) { moment_fields(o, field); }

  static Reach reach(const SparseAdam& o, const Step& step) {
    return {1, {0, o.eps}, std::sqrt(step.bias_correction(o.beta2)), false};
  }

  static AdamCoefficients<double> prepare(const SparseAdam& o, const Step& step) {
    auto [moments, scale] = corrected_moments(o, step, EpsAt::outside_root);
    moments.root.outside = o.eps;
    return {moments, o.lr * scale / step.bias_correction(o.beta1)};
  }
};

}  // namespace schuss::detail
