// The top layer: the whole loop, for a loss that is a sum over samples.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "schuss/rules.hpp"
#include "schuss/sampler.hpp"

namespace schuss {

/// Whether a step follows the mean or the sum of its samples' gradients.
enum class Reduction : std::uint8_t { mean, sum };

enum class StopReason : std::uint8_t {
  epochs,              ///< All epochs have run.
  nonfinite_loss,      ///< A batch's loss was NaN or infinite. That batch was not applied.
  nonfinite_gradient,  ///< A gradient or an update was. Those elements kept their values.
};

/// A phrase for people, such as "a loss was not finite".
std::string_view to_string(StopReason reason);

struct Report {
  StopReason reason = StopReason::epochs;
  /// Whole epochs, applied batches, and the samples in them.
  std::int64_t epochs = 0;
  std::int64_t steps = 0;
  std::int64_t samples = 0;
  /// The mean loss of a sample in the last whole epoch, each taken as its batch came up.
  double loss = std::numeric_limits<double>::quiet_NaN();
  /// The same for every epoch.
  std::vector<double> losses;
  /// The threads that worked on the last batch.
  std::int64_t threads = 1;
};

struct MinimizeOptions {
  std::int64_t epochs = 1;
  std::int64_t batch = 32;
  std::int64_t seed = 0;
  Reduction reduction = Reduction::mean;
  /// These three are as in SamplerOptions.
  Order order = Order::shuffled;
  bool drop_last = false;
  std::span<const double> weights{};
  /// 0 is default_threads(), or one thread if batches turn out too quick to share.
  std::int64_t threads = 0;
  /// The parts that a batch is cut into, and so the most threads that can help: a power of two up
  /// to 256, or 0 to choose from the batch and parameter counts. It decides the order of
  /// summation. Each shard costs a pass over the gradient, so use few with a large model.
  std::int64_t shards = 0;
  /// Called on the caller's thread after each epoch, with the true parameters in `theta`.
  std::function<void(const Report&)> on_epoch{};
};

/// Adds the gradients of `samples` into `grad` and returns the sum of their losses. Called from
/// several threads at once, each with its own `grad`.
using Objective = std::function<double(
    std::span<const float> theta, std::span<const std::size_t> samples, std::span<float> grad)>;

/// Trains `theta` in place. The result does not depend on the number of threads. An exception
/// from the objective reaches the caller, with `theta` as the last whole step left it.
Report minimize(const Objective& objective, std::size_t sample_count, std::span<float> theta,
                const Rule& rule, const MinimizeOptions& options = {});

/// The same for any callable, which is borrowed rather than copied.
template <class F, class = std::enable_if_t<!std::is_same_v<std::decay_t<F>, Objective>>>
Report minimize(F&& objective, std::size_t sample_count, std::span<float> theta, const Rule& rule,
                const MinimizeOptions& options = {}) {
  return minimize(Objective(std::ref(objective)), sample_count, theta, rule, options);
}

}  // namespace schuss
