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

/// With 16 registers that is 3, which takes many passes over the rows, some with tiles too small to
/// keep the multipliers busy. So there a tile may have more outputs and a shorter side.
inline constexpr std::size_t most_logits = Floats::width == 8 ? 4 : tile_outputs;
inline constexpr std::size_t most_gradients = Floats::width == 8 ? 6 : tile_outputs;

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
    }(std::make_index_sequence<Most>{});
    first += count;
  }
}

template <std::size_t Outputs>
struct Tile {
  static constexpr bool is_narrow = Outputs > tile_outputs;
  static constexpr std::size_t side = is_narrow ? tile_outputs * tile_side / Outputs : tile_side;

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

/// Adds columns [begin, end) of a tile's rows to those of their 16 running sums that `part` holds.
template <std::size_t Outputs>
[[gnu::always_inline]] inline void forward_part(Tile<Outputs>& tile, std::size_t part,
                                                std::size_t features, const SampleBlock& block,
                                                std::size_t row, const PrefetchPlan& plan,
                                                const float* weights, std::size_t begin,
                                                std::size_t end) {
  constexpr std::size_t side = Tile<Outputs>::side;
  const float* x[side];
#pragma GCC unroll 4
  for (std::size_t i = 0; i < side; ++i) x[i] = block.values[row + i];
  const auto absorb = [&](std::size_t j, auto load) {
    tile.for_each([&](Floats& sum, std::size_t k, std::size_t i) {
      sum = fma(load(weights + k * features + j), load(x[i] + j), sum);
    });
#pragma GCC unroll 4
    for (std::size_t i = part; i < side; i += dot_parts) plan.ask(row + i, j);
  };
  std::size_t j = begin + part * Floats::width;
  for (; j + Floats::width <= end; j += dot_lanes)
    absorb(j, [](const float* from) { return Floats::load(from); });
  if (Floats::width > 1 && j < end)
    absorb(j, [=](const float* from) { return Floats::load_first(from, end - j); });
}

/// Sums are folded four at a time, along whichever edge of the tile is that long.
template <std::size_t Outputs>
[[gnu::always_inline]] inline void store_logits(const Tile<Outputs>& tile, float* logits) {
  if constexpr (Tile<Outputs>::side == 4) {
#pragma GCC unroll 8
    for (std::size_t k = 0; k < Outputs; ++k)
      store_folded(tile.sums[k], logits + k * block_samples);
  } else {
    static_assert(Outputs == 4);
#pragma GCC unroll 4
    for (std::size_t i = 0; i < Tile<Outputs>::side; ++i) {
      const Floats of_row[]{tile.sums[0][i], tile.sums[1][i], tile.sums[2][i], tile.sums[3][i]};
      float folded[Outputs];
      store_folded(of_row, folded);
#pragma GCC unroll 4
      for (std::size_t k = 0; k < Outputs; ++k) logits[k * block_samples + i] = folded[k];
    }
  }
}

/// Each part reads its share of every cache line, so on long rows they take turns over stretches
/// that L1 can hold.
inline constexpr std::size_t stretch = 256;

template <std::size_t Outputs, bool Stretches>
[[gnu::flatten, gnu::noinline]] void forward_tiles(std::size_t features, const SampleBlock& block,
                                                   PrefetchPlan plan, const float* weights,
                                                   float* logits) {
  constexpr std::size_t side = Tile<Outputs>::side;
  for (std::size_t first = 0; first < block.count; first += side) {
    const std::size_t row = smaller(first, block_samples - side);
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
    store_logits(finished[0], logits + row);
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

template <std::size_t Most, bool Stretches>
void forward_passes(const LinearShape& shape, const SampleBlock& block, const SampleBlock& next,
                    const float* weights, float* logits) {
  for_output_tiles<Most>(shape.outputs,
                         [&](auto count, std::size_t first, std::size_t pass, std::size_t passes) {
                           forward_tiles<count, Stretches>(
                               shape.features, block, plan_prefetch(shape, next, pass, 2 * passes),
                               weights + first * shape.features, logits + first * block_samples);
                         });
}

inline void forward_dense(const LinearShape& shape, const SampleBlock& block,
                          const SampleBlock& next, const float* weights, float* logits) {
  // A narrow tile is slower to fold, which short rows do not repay, and slower in stretches.
  auto* passes = forward_passes<tile_outputs, false>;
  if (shape.features >= 128) passes = forward_passes<most_logits, false>;
  if (shape.features > 4 * stretch) passes = forward_passes<tile_outputs, (dot_parts > 1)>;
  passes(shape, block, next, weights, logits);
}

inline void backward_dense(const LinearShape& shape, const SampleBlock& block,
                           const SampleBlock& next, const float* errors, float* grad,
                           bool overwrite) {
  for_output_tiles<most_gradients>(
      shape.outputs, [&](auto count, std::size_t first, std::size_t pass, std::size_t passes) {
        backward_tiles<count>(
            shape.features, block, plan_prefetch(shape, next, passes + pass, 2 * passes),
            errors + first * block_samples, grad + first * shape.features, overwrite);
      });
}

}  // namespace
}  // namespace schuss::detail
