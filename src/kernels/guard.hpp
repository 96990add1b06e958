// The non-finite guard: an element keeps its old values unless all its new ones can be stored.
#pragma once

#include <limits>

#include "kernels/access.hpp"
#include "kernels/layout.hpp"
#include "rules/definition.hpp"

namespace schuss::detail {
namespace {

template <class V>
auto is_finite(V value) {
  return abs(value) <= V(std::numeric_limits<typename V::Element>::max());
}

/// The largest magnitude that stays finite when stored.
template <class T>
constexpr T largest_in(Format format) {
  if (format == Format::fp16) return 65504;
  if (format == Format::bf16 || format == Format::q8) return static_cast<T>(0x1.FEp127);
  return std::numeric_limits<T>::max();
}

/// Its limits are those of the operands' own formats, which for a staged tile are not L's.
template <class Shape, Layout L, class V>
class Guard {
  using T = typename V::Element;
  static constexpr bool state_shows_gradient = absorbs_gradient(Shape::state);
  /// The one kernel whose state may be floats on their way to a narrower format.
  static constexpr bool is_for_stages = L == general_layout<float>;

 public:
  explicit Guard(const Operands& operands)
      : param_limit_(largest_in<T>(narrowest_params(operands))),
        state_format_(operands.state_format) {}

  /// How state array k will be kept.
  Format kept_format(auto k) const {
    constexpr StateArray array = Shape::state[k];
    return array.format(is_for_stages ? state_format_ : L.state);
  }

  [[gnu::always_inline]] auto storable(V g, V p, const State<V>& s, V average) const {
    auto fits = is_finite(g) & (abs(p) <= V(param_limit_));
    for_state<Shape>(
        [&](auto k) { fits = fits & (abs(s[k]) <= V(largest_in<T>(kept_format(k)))); });
    return L.average != Has::no ? fits & is_finite(average) : fits;
  }

  /// A quick test that implies `storable` for all lanes. A sum is finite only if its terms are,
  /// and p, which is ready last, stays out of it.
  [[gnu::always_inline]] bool surely_storable(V g, V p, const State<V>& s, V average) const {
    // Adding -0 compiles to nothing.
    V sum = state_shows_gradient ? V(T(-0.0)) : g;
    for_state<Shape>([&](auto k) {
      // Four times a value that is too large for a narrow format overflows, whatever is added.
      constexpr Format narrowest = Shape::state[k].format(is_for_stages ? Format::q8 : L.state);
      sum = narrowest == FormatOf<T>::value ? sum + s[k] : fma(s[k], V(4), sum);
    });
    if (L.average != Has::no) sum = sum + average;
    return all(abs(p) <= fma(sum, V(0), V(param_limit_)));
  }

 private:
  static Format narrowest_params(const Operands& operands) {
    if constexpr (L.copy != Format::f32) return L.copy;
    if constexpr (L.params != Format::f32) return L.params;
    return operands.copy != nullptr ? operands.copy_format : operands.param_format;
  }

  T param_limit_;
  Format state_format_;
};

}  // namespace
}  // namespace schuss::detail
