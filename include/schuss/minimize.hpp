// The top layer: the whole loop, for a loss that is a sum over samples.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "schuss/linear.hpp"
#include "schuss/objective.hpp"
#include "schuss/rules.hpp"
#include "schuss/sampler.hpp"
#include "schuss/schedule.hpp"

namespace schuss {

/// Whether a step follows the mean or the sum of its samples' gradients.
enum class Reduction : std::uint8_t { mean, sum };

enum class StopReason : std::uint8_t {
  epochs,          ///< All epochs have run.
  steps,           ///< `max_steps` have.
  time,            ///< `max_seconds` have passed.
  tolerance,       ///< The training loss has stopped falling.
  validation,      ///< The validation loss has.
  callback,        ///< `stop_when` said so.
  diverged,        ///< The loss stopped falling at more than twice the first epoch's, or was never
                   ///< finite.
  nonfinite_loss,  ///< A batch's loss was NaN or infinite. That batch was not applied.
  nonfinite_gradient,  ///< A gradient or an update was. Those elements kept their values.
  interrupted,         ///< `interrupt` said so.
};

/// A phrase for people, such as "a loss was not finite".
SCHUSS_API std::string_view to_string(StopReason reason);

struct Report {
  StopReason reason = StopReason::epochs;
  /// Whole epochs, applied batches, and the samples in them.
  std::int64_t epochs = 0;
  std::int64_t steps = 0;
  std::int64_t samples = 0;
  /// The mean loss of a sample in the last epoch, whole or not, each taken as its batch came up.
  double loss = std::numeric_limits<double>::quiet_NaN();
  /// The same for every epoch.
  std::vector<double> losses;
  /// With `validation`: its value after every epoch, and the index of the lowest.
  std::vector<double> validation_losses;
  std::int64_t best_epoch = -1;
  /// The threads that took most of the steps.
  std::int64_t threads = 1;
};

struct MinimizeOptions {
  /// One epoch, or no limit if any other way to stop is set.
  static constexpr std::int64_t automatic = std::numeric_limits<std::int64_t>::min();

  std::int64_t epochs = automatic;
  std::int64_t batch = 32;
  std::int64_t seed = 0;
  Reduction reduction = Reduction::mean;
  /// These three are as in SamplerOptions.
  Order order = Order::shuffled;
  bool drop_last = false;
  Borrowed<double> weights{};

  /// These two multiply the rule's `lr`. `plateau` watches the loss that `patience` does.
  Schedule schedule{};
  std::optional<PlateauOptions> plateau{};
  /// These four are as in StepOptions and TensorOptions. `theta` starts by moving into its bounds.
  double max_norm = 0;
  double max_value = 0;
  Bound lower = -std::numeric_limits<double>::infinity();
  Bound upper = std::numeric_limits<double>::infinity();

  /// 0 is no limit.
  std::int64_t max_steps = 0;
  double max_seconds = 0;
  /// Stop after `patience` epochs in a row that do not lower the best loss by more than this.
  std::optional<double> tolerance{};
  /// Gives the loss to watch in place of the training loss. `theta` ends as it was at the lowest.
  std::function<double()> validation{};
  std::int64_t patience = 5;

  /// These and `validation` are called on the caller's thread after each epoch, with the true
  /// parameters in `theta`.
  std::function<void(const Report&)> on_epoch{};
  std::function<bool(const Report&)> stop_when{};
  /// Gets a progress bar if it is a terminal, and otherwise nothing.
  std::FILE* progress = nullptr;

  /// 0 is default_threads(), or one thread while that is measured to be faster.
  std::int64_t threads = 0;
  /// The parts that a batch is cut into, and so the most threads that can help: a power of two up
  /// to 256, or 0 to choose from the batch and the problem's size. It decides the order of
  /// summation. Each shard costs a pass over the gradient, so use few with a large model.
  std::int64_t shards = 0;
  /// Elements of scratch space that each thread's calls of the objective get.
  std::int64_t scratch = 0;

  /// The run resumes from this file if there is one, and saves to it as it goes and when it ends.
  std::filesystem::path checkpoint{};
  /// It saves after this long, and after each so many steps. 0 is never.
  double checkpoint_seconds = 60;
  std::int64_t checkpoint_steps = 0;

  /// Asked on the caller's thread every few milliseconds. True ends the run as `max_seconds` does.
  std::function<bool()> interrupt{};
};

/// Trains `theta` in place. The result does not depend on the number of threads. An exception
/// from a callable reaches the caller, with `theta` as the last whole step left it.
SCHUSS_API Report minimize(const LinearModel& model, std::span<float> theta, const Rule& rule,
                           const MinimizeOptions& options = {});

SCHUSS_API Report minimize(ObjectiveRef objective, std::size_t sample_count, MutableArray theta,
                           const Rule& rule, const MinimizeOptions& options = {});

/// The same for any callable that objective.hpp describes, and floats or doubles.
template <class F, Parameters Theta>
Report minimize(F&& objective, std::size_t sample_count, Theta&& theta, const Rule& rule,
                const MinimizeOptions& options = {}) {
  return minimize(ObjectiveRef::to<std::ranges::range_value_t<Theta>>(objective), sample_count,
                  MutableArray(theta), rule, options);
}

}  // namespace schuss
