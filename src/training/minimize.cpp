// The loop over epochs, and the ways in which it ends.
#include "schuss/minimize.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "simd/float_mode.hpp"
#include "support/check.hpp"
#include "training/progress.hpp"
#include "training/session.hpp"

namespace schuss {
namespace detail {
namespace {

constexpr std::int64_t unlimited = std::numeric_limits<std::int64_t>::max();

/// Checks the ways to stop, and returns the limit on epochs.
std::int64_t checked_epochs(const MinimizeOptions& options) {
  check_count("max_steps", options.max_steps, 0);
  check("max_seconds", options.max_seconds, non_negative);
  check("tolerance", options.tolerance.value_or(0), non_negative);
  check_count("patience", options.patience, 1);
  if (options.epochs == MinimizeOptions::automatic) {
    const bool ends = options.max_steps != 0 || options.max_seconds != 0 || options.tolerance ||
                      options.validation || options.stop_when;
    return ends ? unlimited : 1;
  }
  check_count("epochs", options.epochs, 0);
  return options.epochs;
}

TrainerOptions trainer_options(const MinimizeOptions& o) {
  // By reference, so that a schedule with state of its own keeps it.
  return {o.reduction, o.schedule ? Schedule(std::cref(o.schedule)) : Schedule(),
          o.max_norm,  o.max_value,
          o.lower,     o.upper,
          o.threads,   o.shards,
          o.scratch};
}

class Loop {
 public:
  Loop(std::size_t sample_count, MutableArray theta, const Rule& rule,
       const MinimizeOptions& options)
      : options_(options),
        epochs_(checked_epochs(options)),
        sampler_(sample_count,
                 {options.batch, options.seed, options.order, options.drop_last, options.weights}),
        plateau_(options.plateau.value_or(PlateauOptions{})),
        theta_(static_cast<std::byte*>(theta.data()), theta.size() * item_bytes(theta.format())),
        session_(theta, rule, trainer_options(options), false),
        bar_(options.progress) {}

  const Session& session() const { return session_; }

  Report run(const Problem& problem) {
    std::optional<StopReason> reason;
    try {
      while (!reason && report_.epochs < epochs_) reason = run_epoch(problem);
    } catch (...) {
      session_.finish();
      throw;
    }
    session_.finish();
    std::ranges::copy(best_theta_, theta_.begin());
    report_.reason = reason.value_or(StopReason::epochs);
    return std::move(report_);
  }

 private:
  double seconds() const {
    return std::chrono::duration<double>(Tally::Timer::now() - start_).count();
  }

  /// Whether steps or time have run out.
  std::optional<StopReason> spent() const {
    if (options_.max_steps != 0 && report_.steps == options_.max_steps) return StopReason::steps;
    if (options_.max_seconds != 0 && seconds() >= options_.max_seconds) return StopReason::time;
    return std::nullopt;
  }

  std::optional<StopReason> run_epoch(const Problem& problem) {
    const Batches batches(sampler_, report_.epochs);
    const std::int64_t samples_before = report_.samples;
    std::optional<StopReason> reason;
    std::int64_t position = 0;
    double loss = 0;
    while (!reason && position < batches.count()) {
      const std::int64_t limit =
          options_.max_steps != 0 ? options_.max_steps - report_.steps : unlimited;
      const Tally tally = session_.run(problem, batches, position, limit, loss);
      position += tally.steps;
      loss = tally.loss;
      record(tally);
      if (position != 0)
        report_.loss = loss / static_cast<double>(report_.samples - samples_before);
      show_progress(batches);
      reason = tally.trouble ? tally.trouble : spent();
    }
    if (reason == StopReason::nonfinite_loss || reason == StopReason::nonfinite_gradient)
      return reason;

    session_.catch_up();
    if (const LinearProblem* linear = problem.linear())
      report_.loss += linear->penalty(reinterpret_cast<const float*>(theta_.data()));
    report_.losses.push_back(report_.loss);
    if (position == batches.count()) ++report_.epochs;
    const std::optional<StopReason> verdict = review();
    return reason ? reason : verdict;
  }

  void record(const Tally& tally) {
    report_.steps += tally.steps;
    report_.samples += tally.samples;
    if (tally.threads > 1) {
      parallel_steps_ += tally.steps;
      team_size_ = static_cast<std::int64_t>(tally.threads);
    }
    report_.threads = 2 * parallel_steps_ >= report_.steps ? team_size_ : 1;
  }

  void show_progress(const Batches& batches) {
    if (options_.progress == nullptr) return;
    const auto steps = static_cast<double>(report_.steps);
    const double now = seconds();
    const double done =
        std::max({epochs_ != unlimited
                      ? steps / static_cast<double>(batches.count()) / static_cast<double>(epochs_)
                      : 0,
                  options_.max_steps != 0 ? steps / static_cast<double>(options_.max_steps) : 0,
                  options_.max_seconds != 0 ? now / options_.max_seconds : 0});
    bar_.update(now, done, report_.epochs + 1, report_.loss);
  }

  /// Runs the caller's callbacks on the true parameters, and weighs the epoch's loss.
  std::optional<StopReason> review() {
    Engine& engine = session_.descent().engine;
    if (options_.validation || options_.on_epoch || options_.stop_when) engine.eval();
    const double watched = options_.validation ? validate() : report_.loss;
    if (options_.on_epoch) options_.on_epoch(report_);
    const bool called_off = options_.stop_when && options_.stop_when(report_);
    engine.train();
    if (options_.plateau) session_.set_plateau_factor(plateau_.observe(watched));

    const bool improved = watched < loss_to_beat_ - options_.tolerance.value_or(0);
    if (improved) loss_to_beat_ = watched;
    stalled_epochs_ = improved ? 0 : stalled_epochs_ + 1;
    if (called_off) return StopReason::callback;
    if (stalled_epochs_ < options_.patience) return std::nullopt;
    if (options_.validation)
      return best_theta_.empty() ? StopReason::diverged : StopReason::validation;
    if (!options_.tolerance) return std::nullopt;
    const double first = report_.losses.front();
    return watched > first + std::abs(first) ? StopReason::diverged : StopReason::tolerance;
  }

  double validate() {
    const double loss = options_.validation();
    if (loss < best_loss_) {
      best_theta_.assign(theta_.begin(), theta_.end());
      best_loss_ = loss;
      report_.best_epoch = std::ssize(report_.validation_losses);
    }
    report_.validation_losses.push_back(loss);
    return loss;
  }

  const MinimizeOptions& options_;
  Tally::Timer::time_point start_ = Tally::Timer::now();
  std::int64_t epochs_;
  Sampler sampler_;
  Plateau plateau_;
  std::span<std::byte> theta_;
  Report report_;
  std::int64_t parallel_steps_ = 0;
  std::int64_t team_size_ = 1;
  double loss_to_beat_ = infinity;
  std::int64_t stalled_epochs_ = 0;
  double best_loss_ = infinity;
  std::vector<std::byte> best_theta_;
  /// Last but for the bar: it may move theta, so all else must have been checked.
  Session session_;
  ProgressBar bar_;
};

}  // namespace
}  // namespace detail

std::string_view to_string(StopReason reason) {
  constexpr std::array<std::string_view, 9> phrases{"all epochs have run",
                                                    "all steps have run",
                                                    "the time is up",
                                                    "the loss has stopped falling",
                                                    "the validation loss has stopped falling",
                                                    "the callback asked to stop",
                                                    "the loss has diverged",
                                                    "a loss was not finite",
                                                    "a gradient or an update was not finite"};
  detail::check_enum("reason", reason, phrases);
  return phrases[static_cast<std::size_t>(reason)];
}

Report minimize(const LinearModel& model, std::span<float> theta, const Rule& rule,
                const MinimizeOptions& options) {
  const detail::DefaultFloatMode mode;
  const detail::LinearProblem problem(model);
  problem.check_theta(theta);
  return detail::Loop(static_cast<std::size_t>(model.sample_count()), theta, rule, options)
      .run(problem);
}

Report minimize(ObjectiveRef objective, std::size_t sample_count, MutableArray theta,
                const Rule& rule, const MinimizeOptions& options) {
  const detail::DefaultFloatMode mode;
  detail::Loop loop(sample_count, theta, rule, options);
  return loop.run(loop.session().problem_of(objective));
}

}  // namespace schuss
