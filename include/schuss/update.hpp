// The lowest layer: one rule over one range of the caller's arrays. Nothing here allocates or
// starts a thread, and calls on separate ranges may run at the same time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "schuss/array.hpp"
#include "schuss/rules.hpp"

namespace schuss {

/// The same range of each of a tensor's arrays. No two may overlap.
struct Arrays {
  MutableArray params{};
  ArrayView grads{};
  /// As state_specs lists them. q8 arrays have Q8Block::count(params.size()) blocks.
  std::array<MutableArray, max_state_arrays> state{};
  /// For 16-bit parameters with Rounding::master: std::int16_t for bf16 and float for fp16, at
  /// first all zero.
  MutableArray master{};
  /// For float parameters: receives them in bf16 or fp16.
  MutableArray copy{};
  /// Receives a moving average of the parameters: double if they are, else float.
  MutableArray average{};
  Bound lower = -std::numeric_limits<double>::infinity();
  Bound upper = std::numeric_limits<double>::infinity();
};

/// What NAdam, ASGD and ScheduleFreeAdamW remember of a tensor's past options.
using History = std::array<double, 2>;

/// The 2-norms that NormalizedSGD, LARS and LAMB take: roots of what `measure` returns, summed
/// over the tensor (for NormalizedSGD, over all tensors).
struct Norms {
  double direction = 0;
  double params = 0;
};

struct UpdateOptions {
  /// The index of the range's first element in its tensor. With q8 state, a multiple of 128.
  std::int64_t offset = 0;
  std::optional<Norms> norms{};
  /// Multiplies the gradients: for a mean, a loss scale or clipping by norm.
  double grad_scale = 1;
  /// Clamps each scaled gradient to this magnitude. 0 is no limit.
  double max_value = 0;
  bool zero_grad = false;
  Rounding rounding = Rounding::master;
  /// With `tensor`, the step and the element's index, these decide all stochastic rounding.
  std::int64_t seed = 0;
  std::int64_t tensor = 0;
  /// For Arrays::average: the share of it that each step keeps.
  double average_decay = 0.999;
  /// From `advance`, for this step. Needed only if the rule's options have changed since step 1.
  std::optional<History> history{};
};

/// Applies step number `step` (from 1) and returns how many elements it left as they were,
/// because their gradient or a result was not finite.
SCHUSS_API std::int64_t update(const Rule& rule, std::int64_t step, const Arrays& arrays,
                               const UpdateOptions& options = {});

struct SumsOfSquares {
  double direction = 0;
  double params = 0;
};

/// This range's share of the Norms that `update` needs for the same arguments. Writes nothing.
SCHUSS_API SumsOfSquares measure(const Rule& rule, std::int64_t step, const Arrays& arrays,
                                 const UpdateOptions& options = {});

/// The sum of squares of an array, accumulated in double.
SCHUSS_API double sum_of_squares(ArrayView values);

/// Between floats and the q8 form of a rule's state array number `array`.
SCHUSS_API void decode_q8(const Rule& rule, std::size_t array, std::span<const Q8Block> blocks,
                          std::span<float> values);
SCHUSS_API void encode_q8(const Rule& rule, std::size_t array, std::span<const float> values,
                          std::span<Q8Block> blocks);

/// The history for step number `step`, from that of the step before.
SCHUSS_API History advance(const Rule& rule, std::int64_t step, const History& before);

/// For a rule that looks ahead, the true parameters are params + lookahead(rule) * state[0].
/// Zero for the other rules.
SCHUSS_API double lookahead(const Rule& rule);

}  // namespace schuss
