// The two products of a linear model with dense rows, read in place.
//
// A dot product has 16 running sums, by column index, which are then folded in halves; a weight's
// gradient adds up its samples in order. Targets differ only in how much they keep in registers.
#pragma once

#include <type_traits>

#include "kernels/lanes.hpp"
#include "kernels/linear_table.hpp"

namespace schuss::detail {
namespace {

using Floats = Vector<float>;

inline constexpr std::size_t dot_lanes = 16;
/// The vectors that those sums take.
inline constexpr std::size_t dot_parts = dot_lanes / Floats::width;
/// A tile is this many rows, or vectors of columns, by up to tile_outputs outputs.
inline constexpr std::size_t tile_side = 4;
/// Each output takes a row of sums and an operand, and one register is for the other operand. On
/// NEON, GCC spills unless it has a few more.
inline constexpr std::size_t tile_outputs =
    Floats::width == 1 ? 1 : (Floats::width == 4 ? 5 : (Floats::registers - 1) / (tile_side + 1));

/// With 16 registers, the gradient is faster in tiles of half the side and twice the outputs: each
/// cache line of a row is then read half as often.
inline constexpr std::size_t gradient_outputs =
    Floats::width == 8 ? 2 * tile_outputs : tile_outputs;

/// Spreads the prefetching of the next block's rows over every pass that this block makes, so
/// that memory is busy for as long as the arithmetic is.
struct PrefetchPlan {
  const float* const* rows;
  /// Column j of this pass asks for byte start + j * step / 256.
  std::size_t start;
  std::size_t step;

  [[gnu::always_inline]] void ask(std::size_t row, std::size_t column) const {
    prefetch_at(reinterpret_cast<std::uintptr_t>(rows[row]) + start + (column * step >> 8));
  }
};

inline PrefetchPlan plan_prefetch(const LinearShape& shape, const SampleBlock& next,
                                  std::size_t pass, std::size_t passes) {
  // One more line, since a row need not start on one.
  const std::size_t bytes = shape.features * sizeof(float) + 64;
  return {next.values, bytes * pass / passes, (bytes << 8) / (passes * shape.features)};
}

/// Calls body(count, first, pass, passes), with `count` a constant, for even runs of outputs.
template <std::size_t Most, class Body>
[[gnu::always_inline]] inline void for_output_tiles(std::size_t outputs, Body body) {
  const std::size_t passes = (outputs + Most - 1) / Most;
  for (std::size_t pass = 0, first = 0; pass < passes; ++pass) {
    const std::size_t count = (outputs - first + passes - pass - 1) / (passes - pass);
    [&]<std::size_t... Less>(std::index_sequence<Less...>) {
      ((count == Less + 1
            ? body(std::integral_constant<std::size_t, Less + 1>{}, first, pass, passes)
            : void()),
       ...);
    }
    (std::make_index_sequence<Most>{});
    first += count;
  }
}

template <std::size_t Outputs>
struct Tile {
  static constexpr bool is_narrow = Outputs > tile_outputs;
  static constexpr std::size_t side = is_narrow ? tile_side / 2 : tile_side;

  Floats sums[Outputs][side];

  /// In this order a product needs registers for the operands along one edge, and one more.
  template <class Action>
  [[gnu::always_inline]] void for_each(Action action) {
#pragma GCC unroll 32
    for (std::size_t n = 0; n < Outputs * side; ++n) {
      const std::size_t k = is_narrow ? n / side : n % Outputs;
      const std::size_t i = is_narrow ? n % side : n / Outputs;
      action(sums[k][i], k, i);
    }
  }
};

/// Adds columns [begin, end) of four rows to those of their 16 running sums that `part` holds.
template <std::size_t Outputs>
[[gnu::always_inline]] inline void forward_part(Tile<Outputs>& tile, std::size_t part,
                                                std::size_t features, const SampleBlock& block,
                                                std::size_t row, const PrefetchPlan& plan,
                                                const float* weights, std::size_t begin,
                                                std::size_t end) {
  const float* const x[tile_side]{block.values[row], block.values[row + 1], block.values[row + 2],
                                  block.values[row + 3]};
  const auto absorb = [&](std::size_t j, auto load) {
    tile.for_each([&](Floats& sum, std::size_t k, std::size_t i) {
      sum = fma(load(weights + k * features + j), load(x[i] + j), sum);
    });
#pragma GCC unroll 4
    for (std::size_t i = part; i < tile_side; i += dot_parts) plan.ask(row + i, j);
  };
  std::size_t j = begin + part * Floats::width;
  for (; j + Floats::width <= end; j += dot_lanes)
    absorb(j, [](const float* from) { return Floats::load(from); });
  if (Floats::width > 1 && j < end)
    absorb(j, [=](const float* from) { return Floats::load_first(from, end - j); });
}

/// Each part reads its share of every cache line, so on long rows they take turns over stretches
/// that L1 can hold.
inline constexpr std::size_t stretch = 256;

template <std::size_t Outputs, bool Stretches>
[[gnu::flatten, gnu::noinline]] void forward_tiles(std::size_t features, const SampleBlock& block,
                                                   PrefetchPlan plan, const float* weights,
                                                   float* logits) {
  for (std::size_t row = 0; row < block.count; row += tile_side) {
    Tile<Outputs> finished[dot_parts];
    std::size_t begin = 0;
    do {
#pragma GCC unroll 2
      for (std::size_t part = 0; part < dot_parts; ++part) {
        Tile<Outputs> tile;
        tile.for_each([&](Floats& sum, std::size_t k, std::size_t i) {
          sum = begin == 0 ? Floats(0.0F) : finished[part].sums[k][i];
        });
        forward_part(tile, part, features, block, row, plan, weights, begin,
                     Stretches ? smaller(begin + stretch, features) : features);
        tile.for_each(
            [&](Floats& sum, std::size_t k, std::size_t i) { finished[part].sums[k][i] = sum; });
      }
      begin += stretch;
    } while (Stretches && begin < features);
    for (std::size_t half = dot_parts / 2; half > 0; half /= 2) {
      for (std::size_t part = 0; part < half; ++part) {
        finished[part].for_each([&](Floats& sum, std::size_t k, std::size_t i) {
          sum = sum + finished[part + half].sums[k][i];
        });
      }
    }
#pragma GCC unroll 8
    for (std::size_t k = 0; k < Outputs; ++k)
      store_folded(finished[0].sums[k], logits + k * block_samples + row);
  }
}

/// One tile of the gradient: `load` and `store` take the index of a vector within it.
template <std::size_t Outputs, std::size_t Vectors, class Load, class Store>
[[gnu::always_inline]] inline void backward_tile(std::size_t features, const SampleBlock& block,
                                                 const PrefetchPlan& plan, const float* errors,
                                                 float* grad, bool overwrite, std::size_t column,
                                                 Load load, Store store) {
  Tile<Outputs> tile;
  const auto place = [&](std::size_t k, std::size_t i) {
    return grad + k * features + column + i * Floats::width;
  };
  tile.for_each([&](Floats& sum, std::size_t k, std::size_t i) {
    sum = overwrite || i >= Vectors ? Floats(0.0F) : load(place(k, i));
  });
  for (std::size_t row = 0; row < block.count; ++row) {
    const float* x = block.values[row] + column;
    tile.for_each([&](Floats& sum, std::size_t k, std::size_t i) {
      if (i < Vectors)
        sum = fma(Floats(errors[k * block_samples + row]), load(x + i * Floats::width), sum);
    });
    plan.ask(row, column);
    if (Vectors * Floats::width > 32) plan.ask(row, column + 32);
  }
  tile.for_each([&](Floats& sum, std::size_t k, std::size_t i) {
    if (i < Vectors) store(place(k, i), sum);
  });
}

template <std::size_t Outputs>
[[gnu::flatten, gnu::noinline]] void backward_tiles(std::size_t features, const SampleBlock& block,
                                                    PrefetchPlan plan, const float* errors,
                                                    float* grad, bool overwrite) {
  constexpr std::size_t side = Tile<Outputs>::side;
  std::size_t column = 0;
  for (; column + side * Floats::width <= features; column += side * Floats::width) {
    backward_tile<Outputs, side>(
        features, block, plan, errors, grad, overwrite, column,
        [](const float* from) { return Floats::load(from); },
        [](float* to, Floats sum) { sum.store(to); });
  }
  for (; column < features; column += Floats::width) {
    const std::size_t count = smaller(Floats::width, features - column);
    backward_tile<Outputs, 1>(
        features, block, plan, errors, grad, overwrite, column,
        [=](const float* from) { return Floats::load_first(from, count); },
        [=](float* to, Floats sum) { sum.store_first(to, count); });
  }
}

inline void forward_dense(const LinearShape& shape, const SampleBlock& block,
                          const SampleBlock& next, const float* weights, float* logits) {
  for_output_tiles<tile_outputs>(
      shape.outputs, [&](auto count, std::size_t first, std::size_t pass, std::size_t passes) {
        const auto tiles = shape.features > 4 * stretch ? forward_tiles<count, (dot_parts > 1)>
                                                        : forward_tiles<count, false>;
        tiles(shape.features, block, plan_prefetch(shape, next, pass, 2 * passes),
              weights + first * shape.features, logits + first * block_samples);
      });
}

inline void backward_dense(const LinearShape& shape, const SampleBlock& block,
                           const SampleBlock& next, const float* errors, float* grad,
                           bool overwrite) {
  for_output_tiles<gradient_outputs>(
      shape.outputs, [&](auto count, std::size_t first, std::size_t pass, std::size_t passes) {
        backward_tiles<count>(
            shape.features, block, plan_prefetch(shape, next, passes + pass, 2 * passes),
            errors + first * block_samples, grad + first * shape.features, overwrite);
      });
}

}  // namespace
}  // namespace schuss::detail
