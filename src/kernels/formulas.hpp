// The loop, instantiated for every formula of every alternative of Rule.
#pragma once

#include <tuple>
#include <utility>
#include <variant>

#include "kernels/sweep.hpp"
#include "rules/all.hpp"

namespace schuss::detail {
namespace {

using SweepFunction = std::size_t (*)(const Operands&, const Recipe&, std::size_t, std::size_t,
                                      const Operands&);
using MeasureFunction = void (*)(const Operands&, const Recipe&, std::size_t, std::size_t,
                                 RunningSquares&);

/// The same loop for whole vectors and for the elements left over.
template <class Function>
struct BodyAndTail {
  Function body = nullptr;
  Function tail = nullptr;
};

/// A formula's kernels for one pass.
template <class Function>
struct PassKernels {
  /// For the general layouts.
  BodyAndTail<Function> floats;
  BodyAndTail<Function> doubles;
  /// By `fused_index`. Null where the target or the formula has no such kernel.
  std::array<Function, fused_count + 1> fused{};
};

struct FormulaKernels {
  StateLayout state;
  /// What it makes of a request for q8 and for bf16.
  Format for_q8, for_bf16;
  PassKernels<SweepFunction> update;
  /// Null unless the rule has a norm.
  PassKernels<MeasureFunction> measure;
  bool measure_reads_state;
};

/// The narrowest format that the state has when `asked` is asked for.
constexpr Format narrowest(const StateLayout& state, Format asked) {
  Format found = working_format(asked);
  for (const StateArray& array : state) {
    if (found == Format::f32 || array.format(asked) == Format::q8) found = array.format(asked);
  }
  return found;
}

template <class Formula, class V = Scalar<float>>
constexpr bool has_norm = requires(typename Formula::template Coefficients<V> c, V v, State<V> s) {
  Formula::direction(c, v, v, s);
};

/// The portable target has no speed to keep up.
inline constexpr auto fused_indices =
    std::make_index_sequence<(Vector<float>::width > 1 ? fused_count : 0)>{};

template <class Formula, class T>
using GeneralBody = Sweep<Formula, general_layout<T>, Vector<T>>;
template <class Formula, class T>
using GeneralTail = Sweep<Formula, general_layout<T>, Scalar<T>>;

/// Null where the formula keeps its state wider than asked, and so another layout is looked up.
template <class Formula, Layout L>
constexpr SweepFunction fused_update() {
  if constexpr (L.state == narrowest(Formula::state, L.state))
    return Sweep<Formula, L, Vector<float>>::update;
  return nullptr;
}

template <class Formula, std::size_t... Index>
constexpr PassKernels<SweepFunction> update_kernels(std::index_sequence<Index...>) {
  return {{GeneralBody<Formula, float>::update, GeneralTail<Formula, float>::update},
          {GeneralBody<Formula, double>::update, GeneralTail<Formula, double>::update},
          {fused_update<Formula, fused_layouts[Index]>()...}};
}

template <class Formula, Layout L>
constexpr MeasureFunction fused_measure() {
  if constexpr (L == Layout{L.params, L.master, L.grads})
    return Sweep<Formula, L, Vector<float>>::measure_groups;
  return nullptr;
}

template <class Formula, std::size_t... Index>
constexpr PassKernels<MeasureFunction> measure_kernels(std::index_sequence<Index...>) {
  if constexpr (has_norm<Formula>) {
    return {
        {GeneralBody<Formula, float>::measure_groups, GeneralTail<Formula, float>::measure_rest},
        {GeneralBody<Formula, double>::measure_groups, GeneralTail<Formula, double>::measure_rest},
        {fused_measure<Formula, fused_layouts[Index]>()...}};
  }
  return {};
}

template <class Formula>
constexpr FormulaKernels kernels_of_formula{Formula::state,
                                            narrowest(Formula::state, Format::q8),
                                            narrowest(Formula::state, Format::bf16),
                                            update_kernels<Formula>(fused_indices),
                                            measure_kernels<Formula>(fused_indices),
                                            direction_reads_state<Formula>};

template <class... Formulas>
constexpr std::array<const FormulaKernels*, max_formulas> kernels_of_rule(std::tuple<Formulas...>) {
  return {&kernels_of_formula<Formulas>...};
}

template <class... Options>
constexpr auto kernels_of_rules(const std::variant<Options...>*) {
  return std::array{kernels_of_rule(typename Definition<Options>::Formulas{})...};
}

inline const FormulaKernels& formula_kernels(const Recipe& recipe) {
  static constexpr auto table = kernels_of_rules(static_cast<const Rule*>(nullptr));
  return *table[recipe.rule][recipe.formula];
}

}  // namespace
}  // namespace schuss::detail
