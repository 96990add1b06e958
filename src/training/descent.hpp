// What the dense and the sparse way of running batches share.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "optimizer/engine.hpp"
#include "schuss/trainer.hpp"
#include "training/pacer.hpp"
#include "training/peers.hpp"

namespace schuss::detail {

/// What became of a stretch of batches.
struct alignas(cache_line) Tally {
  using Timer = std::chrono::steady_clock;

  void count(std::size_t batch, double batch_loss) {
    samples += static_cast<std::int64_t>(batch);
    loss += batch_loss;
    if (++steps == 1) after_first = Timer::now();
  }

  bool overdue() const { return Timer::now() > after_first + Pacer::longest_stretch; }

  /// Of the batches that were applied. The loss goes on from the stretch before, so that its
  /// rounding does not depend on where stretches end.
  std::int64_t steps = 0;
  std::int64_t samples = 0;
  double loss = 0;
  std::optional<StopReason> trouble{};
  std::size_t threads = 1;
  /// The first batch also pays for waking threads and warming caches.
  Timer::time_point after_first{};
};

/// The parameters and their optimizer.
struct Descent {
  Descent(MutableArray parameters, const Rule& rule, const TrainerOptions& given, Peers* others)
      : theta(parameters),
        options(given),
        engine(rule, {.threads = given.threads}),
        peers(others) {}

  StepOptions step_options() const {
    return {.max_norm = options.max_norm, .max_value = options.max_value};
  }

  /// What the sum of a batch's gradients is multiplied by.
  double weight(std::size_t batch) const {
    return options.reduction == Reduction::mean ? 1 / static_cast<double>(batch) : 1;
  }

  /// Sets the learning rate of the next step. Throws if the schedule does, or gives a bad factor.
  void follow_schedule() {
    if (options.schedule) engine.set_lr_factor(plateau_factor * options.schedule(steps));
  }

  /// Counts the step of a batch, unless it was skipped.
  void count(const StepResult& result, std::size_t batch, double loss, Tally& tally) {
    if (result.skipped || result.nonfinite != 0) tally.trouble = StopReason::nonfinite_gradient;
    if (result.skipped) return;
    ++steps;
    tally.count(batch, loss);
  }

  MutableArray theta;
  TrainerOptions options;
  Engine engine;
  /// Null for a run in one process.
  Peers* peers;
  double plateau_factor = 1;
  /// The leading thread writes this while the others read the rest.
  alignas(cache_line) std::int64_t steps = 0;
};

}  // namespace schuss::detail
