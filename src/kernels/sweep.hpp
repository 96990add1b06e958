// The one loop. It owns the loads and stores, gradient scaling, weight decay, bounds, the moving
// average and holding back what the guard refuses; a formula only does its own arithmetic.
#pragma once

#include <array>
#include <limits>
#include <type_traits>
#include <utility>

#include "kernels/access.hpp"
#include "kernels/guard.hpp"
#include "kernels/layout.hpp"
#include "kernels/prefetcher.hpp"
#include "kernels/q8_stream.hpp"
#include "kernels/q8_tile.hpp"
#include "kernels/reduce.hpp"
#include "rules/definition.hpp"
#include "rules/recipe.hpp"

namespace schuss::detail {
namespace {

/// One formula at work on one tensor, V::width elements at a time. L says what the operands point
/// to.
template <class Formula, Layout L, class V>
class Sweep {
  using T = typename V::Element;
  using Shape = ShapeOf<Formula>;
  using Coefficients = typename Formula::template Coefficients<V>;
  static constexpr std::size_t coefficient_count =
      sizeof(typename Formula::template Coefficients<char>);
  static_assert(sizeof(Coefficients) == coefficient_count * sizeof(V),
                "Coefficients<T> may hold only Ts");
  static constexpr bool tiles_q8 = V::width < 16;
  static constexpr bool has_copy = L.copy != Format::f32;

 public:
  /// Steps elements [begin, end), one or more whole V or q8 blocks. Returns how many the guard
  /// held back. `next` is only prefetched.
  [[gnu::flatten, gnu::noinline]] static std::size_t update(const Operands& operands,
                                                            const Recipe& recipe, std::size_t begin,
                                                            std::size_t end, const Operands& next) {
    Sweep sweep(operands, recipe);
    sweep.seed_noise(operands, recipe.step, begin);
    if constexpr (L.state == Format::q8 && tiles_q8) {
      sweep.step_tiles(operands, recipe.step, begin, end);
    } else if constexpr (L.state == Format::q8) {
      sweep.step_blocks(operands, recipe.step, begin, end);
    } else {
      sweep.step_range(begin, end, next);
    }
    return sweep.held_back_;
  }

  /// Adds the squares that the rule's norms need, of whole groups. Changes no array.
  [[gnu::flatten, gnu::noinline]] static void measure_groups(const Operands& operands,
                                                             const Recipe& recipe,
                                                             std::size_t begin, std::size_t end,
                                                             RunningSquares& squares) {
    Sweep sweep(operands, recipe);
    // In loops of their own, since the sums alone fill 16 registers.
    for (std::size_t at = begin; at < end; at += run_size) {
      const std::size_t count = smaller(run_size, end - at);
      T directions[run_size];
      T params[run_size];
      for (std::size_t k = 0; k != count; k += V::width)
        sweep.trace(at + k, directions + k, params + k);
      squares.direction.add_groups(directions, count);
      squares.params.add_groups(params, count);
    }
  }

  /// The same for the elements left over.
  [[gnu::flatten, gnu::noinline]] static void measure_rest(const Operands& operands,
                                                           const Recipe& recipe, std::size_t begin,
                                                           std::size_t end,
                                                           RunningSquares& squares) {
    Sweep sweep(operands, recipe);
    SumsOfSquares sums;
    for (std::size_t i = begin; i != end; ++i) {
      T direction = 0;
      T param = 0;
      sweep.trace(i, &direction, &param);
      sums = {plus_square(sums.direction, direction), plus_square(sums.params, param)};
    }
    squares.rest = sums;
  }

 private:
  Sweep(const Operands& operands, const Recipe& recipe)
      : arrays_(operands),
        recipe_(recipe),
        numbers_(recipe.numbers<T>()),
        rule_(broadcast(std::make_index_sequence<coefficient_count>{})),
        average_gain_(static_cast<T>(operands.average_gain)),
        average_limit_(recipe.step == 1 ? -1 : std::numeric_limits<T>::max()),
        bounds_{static_cast<T>(operands.bounds[0]), static_cast<T>(operands.bounds[1])},
        conditions_(recipe.conditions),
        zero_grad_(recipe.zero_grad),
        guard_(operands) {
    prefetcher_.aim(operands, Prefetcher<Shape, L>::distance);
  }

  template <std::size_t... Index>
  Coefficients broadcast(std::index_sequence<Index...>) const {
    // Coefficients<V> is a nest of aggregates with only V at the bottom, so braces may be elided.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-braces"
    return {V(numbers_.coefficients[Index])...};
#pragma GCC diagnostic pop
  }

  template <std::size_t K>
  static constexpr Format format = state_format<Formula, L, K>;
  template <std::size_t K>
  using CodeOf = CodeFor<Formula::state[K].storage>;

  /// Calls action(k, stream, Code()) for each q8 array.
  template <class Action>
  [[gnu::always_inline]] void for_q8(Action action) {
    for_state<Formula>([&](auto k) {
      if constexpr (format<k> == Format::q8) action(k, q8_[k], CodeOf<k>());
    });
  }

  void seed_noise(const Operands& operands, std::int64_t step, std::size_t first) {
    if constexpr (is_16_bit(L.params) && !L.master)
      noise_[params_stream] = {operands, params_stream, step, first};
    for_state<Formula>([&](auto k) {
      if constexpr (format<k> == Format::bf16) noise_[k] = {operands, k, step, first};
    });
  }

  void step_range(std::size_t begin, std::size_t end, const Operands& next) {
    // From `turn` on, prefetching has reached the end and goes on in the next tensor.
    const std::size_t turn = end - smaller(Prefetcher<Shape, L>::distance, end - begin);
    std::size_t stop = turn;
    std::size_t i = begin;
    do {
      if (i == turn) {
        prefetcher_.aim(next, 0 - turn);
        stop = end;
      }
      do {
        step(i, 0);
        i += V::width;
      } while (i != stop);
    } while (i != end);
  }

  [[gnu::always_inline]] void step_tiles(const Operands& operands, std::int64_t step_number,
                                         std::size_t begin, std::size_t end) {
    using Tile = Q8Tile<V>;
    alignas(64) float values[max_state_arrays][tile_size];
    for_q8([&](auto k, auto& tile, auto) { tile = Tile(values[k]); });
    for (std::size_t at = begin; at < end; at += tile_size) {
      const std::size_t count = smaller(tile_size, end - at);
      const auto blocks = [&](std::size_t k) {
        return element<Q8Block>(operands.state[k], at / Q8Block::size);
      };
      for_q8([&]<class Code>(auto k, auto&, Code) {
        Tile::template decode<Code>(blocks(k), count, values[k]);
      });
      for (std::size_t lane = 0; lane != count; lane += V::width) step(at + lane, lane);
      for_q8([&]<class Code>(auto k, auto&, Code) {
        Tile::template encode<Code>(values[k], count, {operands, k, step_number, at, Code::shift},
                                    blocks(k));
      });
    }
  }

  [[gnu::always_inline]] void step_blocks(const Operands& operands, std::int64_t step_number,
                                          std::size_t begin, std::size_t end) {
    typename Q8Stream<V>::Ring rings[max_state_arrays];
    const auto blocks = [&](std::size_t k) {
      return element<Q8Block>(operands.state[k], begin / Q8Block::size);
    };
    const auto noise = [&](auto k, std::size_t skipped) {
      return Noise<V>(operands, k, step_number, begin + skipped, CodeOf<k>::shift);
    };
    for_q8([&](auto k, auto& stream, auto) { stream = {rings[k], noise(k, 0)}; });
    std::size_t encoded = 0;
    for (std::size_t number = 0, at = begin; at < end; ++number, at += Q8Block::size) {
      const bool encodes = number >= Q8Stream<V>::lag;
      for_q8([&](auto k, auto& stream, auto) { stream.open(blocks(k) + number, number); });
      for (std::size_t lane = 0; lane != Q8Block::size; lane += V::width) {
        step(at + lane, lane);
        if (encodes)
          for_q8([&]<class Code>(auto, auto& stream, Code) {
            stream.template encode_behind<Code>(lane);
          });
      }
      for_q8([&]<class Code>(auto, auto& stream, Code) { stream.template close<Code>(number); });
      encoded += encodes ? Q8Block::size : 0;
    }
    for_q8([&]<class Code>(auto k, auto&, Code) {
      Q8Stream<V>::template drain<Code>(rings[k], noise(k, encoded), blocks(k), encoded,
                                        end - begin);
    });
  }

  /// Doubles have only the general kernel, so there the plain case gets the registers.
  template <Has Option>
  [[gnu::always_inline]] static bool has(bool is_set) {
    if constexpr (Option != Has::maybe) return Option == Has::yes;
    return std::is_same_v<T, double> ? __builtin_expect(is_set, false) : is_set;
  }

  /// `lane` is the place of element i in its q8 block or tile.
  [[gnu::always_inline]] void step(std::size_t i, std::size_t lane) {
    prefetcher_.ask_for_weights(i);
    prefetcher_.ask_for_state(i);
    const V old_p = params_at(i);
    const V g = gradient(i, old_p);
    if (zero_grad_) [[unlikely]]
      __builtin_memset(element<Item<L.grads>>(arrays_.grads, i), 0, V::width * item_bytes(L.grads));
    const State<V> old_s = state_at(i, lane);

    V p = fma(V(numbers_.growth), old_p, old_p);
    State<V> s = old_s;
    Formula::apply(rule_, p, g, s);
    if (has<L.bounds>(arrays_.bounded)) constrain(i, p, s);
    if constexpr (requires { Formula::finish(rule_, p, s); }) Formula::finish(rule_, p, s);

    const bool averages = has<L.average>(arrays_.average != nullptr);
    V old_average(0);
    V average(0);
    if (averages) {
      // It starts from the weights, and starts again once the host has mended one that was NaN.
      const V stored = V::load(element<T>(arrays_.average, i));
      old_average = select(abs(stored) <= V(average_limit_), stored, true_parameter(old_p, old_s));
      average = fma(V(average_gain_), true_parameter(p, s) - old_average, old_average);
      prefetcher_.ask_for_average(i);
    }

    V copied = p;
    if (!guard_.surely_storable(g, p, s, average)) [[unlikely]] {
      const auto sound = guard_.storable(g, p, s, average);
      average = select(sound, average, old_average);
      hold_back(sound, p, s, params_at(i), state_at(i, lane));
      if constexpr (has_copy) copied = with_roundable_nan<Item<L.copy>>(p);
    }

    if (averages) average.store(element<T>(arrays_.average, i));
    store_params<L.params, L.master>(arrays_, i, p, noise_[params_stream]);
    if constexpr (has_copy) store_nearest(element<Item<L.copy>>(arrays_.copy, i), copied);
    for_state<Formula>([&](auto k) {
      if constexpr (format<k> == Format::q8) {
        q8_[k].template store<CodeOf<k>>(lane, s[k]);
      } else {
        // Subnormal state would slow every later step. No q8 code decodes to that.
        if (guard_.kept_format(k) != Format::q8) [[likely]]
          s[k] = flush_subnormal(s[k]);
        store_floats<format<k>>(arrays_.state[k], i, s[k], noise_[k]);
      }
    });
  }

  [[gnu::always_inline]] void trace(std::size_t i, T* direction_out, T* param_out) {
    prefetcher_.ask_for_weights(i);
    const V p = params_at(i);
    State<V> s{V(0), V(0), V(0)};
    if constexpr (direction_reads_state<Formula>) {
      prefetcher_.ask_for_state(i);
      s = state_at(i, 0);
    }
    const V direction = Formula::direction(rule_, p, gradient(i, p), s);
    // An element that the guard will hold back must not spoil the norms of the others.
    const auto usable = is_finite(fma(p, V(0), direction));
    select(usable, direction, V(0)).store(direction_out);
    select(usable, p, V(0)).store(param_out);
  }

  /// The gradient that the formula sees.
  [[gnu::always_inline]] V gradient(std::size_t i, V p) const {
    const V raw = load_floats<L.grads, V>(arrays_.grads, i);
    // A predicted branch is free, while these operations would head the longest chain.
    if (!conditions_) [[likely]]
      return raw;
    const V g = raw * V(numbers_.grad_scale);
    if (!recipe_.clamps) return fma(V(numbers_.coupled_decay), p, g);
    // Read from memory, to leave the registers to the common paths.
    const V clamped = clamp(g, recipe_.numbers<T>());
    // Times 0, an infinite gradient is NaN, which the guard still sees.
    return fma(V(numbers_.coupled_decay), fma(g, V(0), p), clamped);
  }

  [[gnu::always_inline]] V params_at(std::size_t i) const {
    return load_params<L.params, L.master, V>(arrays_, i);
  }

  [[gnu::always_inline]] State<V> state_at(std::size_t i, std::size_t lane) const {
    State<V> s{V(0), V(0), V(0)};
    for_state<Formula>([&](auto k) {
      if constexpr (format<k> == Format::q8) {
        s[k] = q8_[k].template load<CodeOf<k>>(lane);
      } else {
        s[k] = load_floats<format<k>, V>(arrays_.state[k], i);
      }
    });
    return s;
  }

  V true_parameter(V p, const State<V>& s) const {
    return looks_ahead<Formula> ? fma(V(numbers_.lookahead), s[0], p) : p;
  }

  /// Moves the parameter into its bounds. NaN passes through, for the guard to find.
  void constrain(std::size_t i, V& p, State<V>& s) const {
    const auto bound = [&](std::size_t side) {
      const void* each = arrays_.bound_arrays[side];
      return L.bounds == Has::maybe && each != nullptr ? V::load(element<T>(each, i))
                                                       : V(bounds_[side]);
    };
    const V lower = bound(0);
    const V upper = bound(1);
    const V held = min(upper, max(lower, p));
    if constexpr (looks_ahead<Formula>) {
      // Both points stay in the box, where the gradient exists, and the momentum is what joins
      // them.
      const V truth = true_parameter(p, s);
      const V held_truth = min(upper, max(lower, truth));
      const V joining =
          select(held_truth == held, V(0), (held_truth - held) / V(numbers_.lookahead));
      s[0] = select((held == p) & (held_truth == truth), s[0], joining);
    }
    p = held;
  }

  [[gnu::always_inline]] void hold_back(typename V::Mask sound, V& p, State<V>& s, V old_p,
                                        const State<V>& old_s) {
    p = select(sound, p, old_p);
    for_state<Formula>([&](auto k) { s[k] = select(sound, s[k], old_s[k]); });
    held_back_ += V::width - count_true(sound);
  }

  // Copies, which no store can alias, so that they stay in registers.
  const Operands arrays_;
  const Recipe& recipe_;
  const Numbers<T> numbers_;
  const Coefficients rule_;
  const T average_gain_;
  /// No average is within it on the first step.
  const T average_limit_;
  const T bounds_[2];
  const bool conditions_, zero_grad_;
  const Guard<Shape, L, V> guard_;
  Noise<V> noise_[params_stream + 1]{{}, {}, {}, {}};
  Prefetcher<Shape, L> prefetcher_;
  std::conditional_t<tiles_q8, Q8Tile<V>, Q8Stream<V>> q8_[max_state_arrays];
  std::size_t held_back_ = 0;
};

}  // namespace
}  // namespace schuss::detail
