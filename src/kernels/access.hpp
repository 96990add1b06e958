// Loads and stores of a tensor's arrays, a vector at a time.
#pragma once

#include <tuple>
#include <type_traits>
#include <utility>

#include "kernels/half_codecs.hpp"
#include "kernels/noise.hpp"
#include "kernels/table.hpp"
#include "support/format.hpp"

namespace schuss::detail {
namespace {

/// The type of an element, for the formats of parameters and gradients.
template <Format F>
using Item =
    std::tuple_element_t<static_cast<std::size_t>(F), std::tuple<float, double, bf16, fp16>>;

template <Format F>
using FormatTag = std::integral_constant<Format, F>;

/// Calls action(FormatTag) for a format that T can hold.
template <class T>
[[gnu::always_inline]] inline auto with_format(Format format, auto action) {
  if (format == Format::bf16) return action(FormatTag<Format::bf16>());
  if (format == Format::fp16) return action(FormatTag<Format::fp16>());
  if (format == Format::f32) return action(FormatTag<Format::f32>());
  return action(FormatOf<T>());
}

template <Format F, class V>
[[gnu::always_inline]] inline V load_floats(const void* array, std::size_t i) {
  return V::load(element<Item<F>>(array, i));
}

/// 16-bit formats are rounded stochastically.
template <Format F, class V>
[[gnu::always_inline]] inline void store_floats(void* array, std::size_t i, V value,
                                                Noise<V>& noise) {
  if constexpr (is_16_bit(F)) {
    store_stochastic(element<Item<F>>(array, i), value, noise.next());
  } else {
    value.store(element<Item<F>>(array, i));
  }
}

template <Format F>
using MasterItem = std::conditional_t<F == Format::bf16, std::int16_t, float>;

template <Format F, bool Master, class V>
[[gnu::always_inline]] inline V load_params(const Operands& operands, std::size_t i) {
  if constexpr (Master) {
    return load_master<V>(element<Item<F>>(operands.params, i),
                          element<MasterItem<F>>(operands.master, i));
  } else {
    return load_floats<F, V>(operands.params, i);
  }
}

template <Format F, bool Master, class V>
[[gnu::always_inline]] inline void store_params(const Operands& operands, std::size_t i, V p,
                                                Noise<V>& noise) {
  if constexpr (Master) {
    store_master(element<Item<F>>(operands.params, i), element<MasterItem<F>>(operands.master, i),
                 p);
  } else {
    store_floats<F>(operands.params, i, p, noise);
  }
}

/// Stands in for all the formulas that store their state alike, so that code which needs no more of
/// them is compiled once.
template <Storage... Each>
struct StateShape {
  static constexpr StateLayout state{StateArray{"", Each}...};
};

template <class Formula, std::size_t... K>
StateShape<Formula::state[K].storage...> shape_of(std::index_sequence<K...>);

template <class Formula>
using ShapeOf =
    decltype(shape_of<Formula>(std::make_index_sequence<array_count(Formula::state)>()));

/// Calls action(k) for each of the formula's state arrays, with k a constant.
template <class Formula, class Action>
[[gnu::always_inline]] inline void for_state([[maybe_unused]] Action action) {
  constexpr std::size_t count = array_count(Formula::state);
  static_assert(max_state_arrays == 3);
  if constexpr (count > 0) action(std::integral_constant<std::size_t, 0>());
  if constexpr (count > 1) action(std::integral_constant<std::size_t, 1>());
  if constexpr (count > 2) action(std::integral_constant<std::size_t, 2>());
}

/// An array's address for prefetching: an integer, since it need not lie in the array.
class Upcoming {
 public:
  Upcoming() = default;
  /// prefetch(i) will ask for element i + shift, which wraps round. For q8 they count bytes.
  Upcoming(const void* array, Format format, std::size_t shift)
      : item_bytes_(format == Format::q8 ? 1 : item_bytes(format)),
        address_(reinterpret_cast<std::uintptr_t>(array) + shift * item_bytes_) {}

  void prefetch(std::size_t i) const { prefetch_at(address_ + i * item_bytes_); }

 private:
  std::size_t item_bytes_ = 0;
  std::uintptr_t address_ = 0;
};

}  // namespace
}  // namespace schuss::detail
