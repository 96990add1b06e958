// The mixes of formats that each formula has a kernel for. Any other goes through stages.hpp.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/table.hpp"
#include "support/format.hpp"

namespace schuss::detail {
namespace {

enum class Has : std::uint8_t { no, yes, maybe };

/// The arrays that a kernel is compiled for.
struct Layout {
  Format params = Format::f32;
  bool master = false;
  Format grads = params;
  /// As asked for. StateArray::format gives each array's own.
  Format state = Format::f32;
  /// f32 for none.
  Format copy = Format::f32;
  /// `yes` is for bounds that are numbers, not arrays.
  Has bounds = Has::no;
  Has average = Has::no;

  /// Compares in one instruction.
  [[gnu::always_inline]] constexpr unsigned key() const {
    const auto at = [](int shift, auto field) { return static_cast<unsigned>(field) << shift; };
    return at(0, params) | at(4, master) | at(8, grads) | at(12, state) | at(16, copy) |
           at(20, bounds) | at(24, average);
  }
  [[gnu::always_inline]] friend constexpr bool operator==(const Layout& a, const Layout& b) {
    return a.key() == b.key();
  }
};

/// The format of the formula's state array K.
template <class Formula, Layout L, std::size_t K>
constexpr Format state_format = Formula::state[K].format(L.state);

[[gnu::always_inline]] inline Layout layout_of(const Operands& operands) {
  const auto& [lower, upper] = operands.bound_arrays;
  return {
      operands.param_format,
      operands.master != nullptr,
      operands.grad_format,
      operands.state_format,
      operands.copy != nullptr ? operands.copy_format : Format::f32,
      operands.bounded ? (lower == nullptr && upper == nullptr ? Has::yes : Has::maybe) : Has::no,
      operands.average != nullptr ? Has::yes : Has::no};
}

/// layout_of(operands) == Layout{}, in a third of the instructions. Floats have no master.
[[gnu::always_inline]] inline bool is_plain(const Operands& operands) {
  return operands.param_format == Format::f32 && operands.grad_format == Format::f32 &&
         operands.state_format == Format::f32 && !operands.bounded && operands.copy == nullptr &&
         operands.average == nullptr;
}

/// Every array in the format of the arithmetic. Only these have loops for the elements left over.
template <class T>
constexpr Layout general_layout{.params = FormatOf<T>::value,
                                .state = FormatOf<T>::value,
                                .bounds = Has::maybe,
                                .average = Has::maybe};

[[gnu::always_inline]] inline bool is_general(const Layout& layout) {
  return !is_16_bit(layout.params) && layout.grads == layout.params &&
         layout.state == layout.params && layout.copy == Format::f32;
}

/// The common mixes, the most common first. Each adds 2% to the library and its build time.
inline constexpr Layout fused_layouts[] = {
    {},
    {.bounds = Has::yes},
    {.average = Has::yes},
    {.grads = Format::bf16},
    {.grads = Format::fp16},
    {.copy = Format::bf16},
    {.grads = Format::bf16, .copy = Format::bf16},
    {.grads = Format::fp16, .copy = Format::fp16},
    {.params = Format::bf16, .master = true},
    {.params = Format::fp16, .master = true},
    {.params = Format::bf16},
    {.params = Format::fp16},
    {.state = Format::bf16},
    {.params = Format::bf16, .master = true, .state = Format::bf16},
    {.params = Format::fp16, .master = true, .state = Format::bf16},
    {.params = Format::bf16, .state = Format::bf16},
    {.params = Format::fp16, .state = Format::bf16},
    {.state = Format::q8},
    {.params = Format::bf16, .master = true, .state = Format::q8},
    {.params = Format::fp16, .master = true, .state = Format::q8},
    {.params = Format::bf16, .state = Format::q8},
    {.params = Format::fp16, .state = Format::q8},
};
inline constexpr std::size_t fused_count = std::extent_v<decltype(fused_layouts)>;

/// The index in `fused_layouts`, or `fused_count` if it is not there.
[[gnu::always_inline]] inline std::size_t fused_index(const Layout& layout) {
  static constexpr auto keys = [] {
    std::array<unsigned, fused_count> all{};
    for (std::size_t i = 0; i < fused_count; ++i) all[i] = fused_layouts[i].key();
    return all;
  }();
  const unsigned key = layout.key();
  std::size_t index = 0;
  while (index != fused_count && keys[index] != key) ++index;
  return index;
}

}  // namespace
}  // namespace schuss::detail
