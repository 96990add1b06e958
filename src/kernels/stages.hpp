// The mixes of formats that have no kernel of their own. A tile of their arrays is decoded into
// L1, stepped by a kernel for floats, and encoded again.
#pragma once

#include "kernels/conversions.hpp"
#include "kernels/ranges.hpp"

namespace schuss::detail {
namespace {

/// At most `tile_size` elements, with every array in the format of the arithmetic.
class StagedTile {
 public:
  /// A null `state` leaves that as it is stored.
  [[gnu::flatten]] StagedTile(const Operands& stored, const StateLayout* state,
                              const Recipe& recipe)
      : stored_(stored), state_(state), staged_(stored) {
    if (stored.param_format == Format::f64) {
      stage_gradient(recipe, grads_.doubles);
      return;
    }
    stage_gradient(recipe, grads_.floats);
    if (is_16_bit(stored.param_format)) {
      decode_params(stored, params_);
      staged_.params = params_;
      for (std::size_t side = 0; side < 2; ++side) {
        if (stored.bound_arrays[side] == nullptr) continue;
        widen(stored.bound_arrays[side], stored.param_format, stored.size, bounds_[side]);
        staged_.bound_arrays[side] = bounds_[side];
      }
    }
    for_narrow_state([&](std::size_t k, const StateArray& array) {
      decode_state(stored, k, array, arrays_[k]);
      staged_.state[k] = arrays_[k];
    });
  }

  /// They point to the decoded arrays, but still name the formats of the stored ones.
  const Operands& operands() const { return staged_; }

  /// After a step.
  [[gnu::flatten]] void write_back(const Recipe& recipe) const {
    if (recipe.zero_grad && staged_.grads != stored_.grads)
      __builtin_memset(stored_.grads, 0, stored_.size * item_bytes(stored_.grad_format));
    if (is_16_bit(stored_.param_format)) encode_params(params_, recipe.step, stored_);
    if (stored_.copy != nullptr) write_copy(stored_);
    for_narrow_state([&](std::size_t k, const StateArray& array) {
      encode_state(arrays_[k], recipe.step, k, array, stored_);
    });
  }

 private:
  template <class T>
  void stage_gradient(const Recipe& recipe, T* room) {
    if (stored_.grad_format == FormatOf<T>::value && !recipe.prescales) return;
    widen(stored_.grads, stored_.grad_format, stored_.size, room);
    if (recipe.prescales) [[unlikely]] {
      for (std::size_t i = 0; i < stored_.size; ++i) room[i] *= grad_prescale;
    }
    staged_.grads = room;
  }

  void for_narrow_state(auto action) const {
    for (std::size_t k = 0; k < max_state_arrays && state_ != nullptr; ++k) {
      const StateArray& array = (*state_)[k];
      if (array.format(stored_.state_format) != working_format(stored_.param_format))
        action(k, array);
    }
  }

  union alignas(64) {
    float floats[tile_size];
    double doubles[tile_size];
  } grads_;
  float params_[tile_size];
  float arrays_[max_state_arrays][tile_size];
  float bounds_[2][tile_size];
  const Operands& stored_;
  const StateLayout* state_;
  Operands staged_;
};

/// Calls action(tile, after) for each tile of [begin, end). `after` is the next tile, or null.
[[gnu::always_inline]] inline void for_tiles(const Operands& operands, const StateLayout* state,
                                             std::size_t begin, std::size_t end, auto action) {
  Operands after = operands;
  skip(after, state, begin, begin);
  for (std::size_t left = end - begin; left != 0;) {
    Operands tile = after;
    tile.size = smaller(left, tile_size);
    left -= tile.size;
    if (left != 0) skip(after, state, tile_size, tile_size);
    action(tile, left != 0 ? &after : nullptr);
  }
}

}  // namespace
}  // namespace schuss::detail
