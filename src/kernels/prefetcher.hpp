// Asks for a kernel's arrays ahead of time. The hardware's own prefetching falls behind while the
// loop computes.
#pragma once

#include "kernels/access.hpp"
#include "kernels/layout.hpp"
#include "rules/definition.hpp"

namespace schuss::detail {
namespace {

template <class Shape, Layout L>
class Prefetcher {
  static constexpr Format working = working_format(L.params);
  static constexpr bool is_wide = L.params == working && L.grads == working && L.state == working;

 public:
  /// In elements. A loop that moves more bytes for each has as many under way at half the distance.
  static constexpr std::size_t distance = bytes_ahead / item_bytes(working) / (is_wide ? 2 : 1);

  /// From now on, asking for element i fetches element i + shift of `source`.
  [[gnu::always_inline]] void aim(const Operands& source, std::size_t shift) {
    grads_ = {source.grads, L.grads, shift};
    params_ = {source.params, L.params, shift};
    if constexpr (L.master) twin_ = {source.master, master_format(L.params), shift};
    if constexpr (L.copy != Format::f32) twin_ = {source.copy, L.copy, shift};
    if constexpr (L.average != Has::no) average_ = {source.average, working, shift};
    for_state<Shape>(
        [&](auto k) { state_[k] = {source.state[k], state_format<Shape, L, k>, shift}; });
  }

  [[gnu::always_inline]] void ask_for_weights(std::size_t i) const {
    grads_.prefetch(i);
    params_.prefetch(i);
    if constexpr (L.master || L.copy != Format::f32) twin_.prefetch(i);
  }

  [[gnu::always_inline]] void ask_for_state(std::size_t i) const {
    // A block's scale adds a byte for each 32 elements.
    for_state<Shape>([&](auto k) {
      state_[k].prefetch(state_format<Shape, L, k> == Format::q8 ? i + i / 32 : i);
    });
  }

  void ask_for_average(std::size_t i) const { average_.prefetch(i); }

 private:
  /// The twin of the parameters is their master or their copy.
  Upcoming grads_, params_, twin_, average_;
  Upcoming state_[max_state_arrays]{{}, {}, {}};
};

}  // namespace
}  // namespace schuss::detail
