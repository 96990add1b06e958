#include "schuss/minimize.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <exception>

#include "optimizer/lookahead.hpp"
#include "optimizer/step.hpp"
#include "simd/float_mode.hpp"
#include "support/check.hpp"
#include "training/shards.hpp"

namespace schuss {
namespace detail {
namespace {

/// The most samples in one call of the objective, so that memory does not grow with the batch.
constexpr std::size_t samples_per_call = 1024;
/// The first batches are timed. Sharing one repays its two barriers only if it takes this long.
constexpr std::int64_t timed_batches = 8;
constexpr std::chrono::nanoseconds least_shared_work{3000};

struct alignas(cache_line) ShardResult {
  double loss = 0;
  std::exception_ptr exception;
};

std::size_t checked_shards(const MinimizeOptions& options) {
  check_count("epochs", options.epochs, 0);
  check_enum("reduction", options.reduction, std::array<std::string_view, 2>{"mean", "sum"});
  check_count("shards", options.shards, 0, max_shards);
  const auto shards = static_cast<std::size_t>(options.shards);
  if (shards != 0 && !std::has_single_bit(shards))
    fail("shards is ", shards, "; it must be 0 or a power of two");
  return shards;
}

class Trainer {
 public:
  Trainer(const Objective& objective, std::size_t sample_count, std::span<float> theta,
          const Rule& rule, const MinimizeOptions& options)
      : objective_(objective),
        options_(options),
        theta_(theta),
        sampler_(sample_count,
                 {options.batch, options.seed, options.order, options.drop_last, options.weights}),
        requested_shards_(checked_shards(options)),
        results_(shards_of(sampler_.batch_size(0))),
        engine_(rule, {.threads = options.threads, .seed = options.seed}),
        threads_(std::min(engine_.threads.now(), results_.size())),
        sums_(theta.size(), threads_, results_.size()),
        gradient_(theta.size() * sizeof(float)) {
    engine_.add("theta", theta, std::span(gradient(), theta.size()), {});
  }

  Report run() {
    try {
      while (report_.epochs < options_.epochs && run_epoch()) {
        if (options_.on_epoch) {
          engine_.eval();
          options_.on_epoch(report_);
          engine_.train();
        }
      }
    } catch (...) {
      show_true_parameters();
      throw;
    }
    show_true_parameters();
    return std::move(report_);
  }

 private:
  using Timer = std::chrono::steady_clock;

  float* gradient() const { return reinterpret_cast<float*>(gradient_.data()); }
  std::size_t shards_of(std::size_t batch) const {
    return shard_count(batch, theta_.size(), requested_shards_);
  }

  void show_true_parameters() {
    const double k = lookahead(engine_.groups[0].rule);
    if (engine_.training && k != 0) settle(engine_.tensors[0], engine_.clocks[0], k);
  }

  /// False if the run must stop.
  bool run_epoch() {
    Stepper stepper(engine_, {});
    const std::int64_t samples_before = report_.samples;
    epoch_ = report_.epochs;
    epoch_loss_ = 0;
    for (std::int64_t first = 0, last = 0; first < sampler_.batches_per_epoch(); first = last) {
      const bool timing = options_.threads == 0 && threads_ > 1 && report_.steps < timed_batches;
      last = std::min(sampler_.batches_per_epoch(),
                      timing ? first + timed_batches - report_.steps : max_step);
      run_team(threads_, [&](Team team) {
        if (team.rank == 0) report_.threads = static_cast<std::int64_t>(team.size);
        for (std::int64_t position = first; position < last; ++position) {
          if (!run_batch(team, stepper, position, timing)) break;
        }
      });
      for (const ShardResult& result : results_) {
        if (result.exception) std::rethrow_exception(result.exception);
      }
      if (report_.reason != StopReason::epochs) return false;
      if (timing && report_.steps == timed_batches && quickest_batch_ < least_shared_work)
        threads_ = 1;
    }
    report_.loss = epoch_loss_ / static_cast<double>(report_.samples - samples_before);
    report_.losses.push_back(report_.loss);
    ++report_.epochs;
    return true;
  }

  /// Run by the whole team, which agrees on the result: false if the run must stop.
  bool run_batch(Team team, Stepper& stepper, std::int64_t position, bool timing) {
    const std::size_t size = sampler_.batch_size(position);
    const std::size_t shards = shards_of(size);
    const bool leads = team.rank == 0;
    const Timer::time_point start = timing && leads ? Timer::now() : Timer::time_point();
    sums_.compute(team, shards, [&](std::size_t shard, std::span<float> partial) {
      run_shard(position, share_begin(size, shard, shards), share_begin(size, shard + 1, shards),
                partial, results_[shard]);
    });
    if (timing && leads && size == sampler_.batch_size(0)) {
      quickest_batch_ =
          std::min(quickest_batch_, (Timer::now() - start) * static_cast<int>(team.size));
    }
    team.barrier();

    double loss = 0;
    for (std::size_t shard = 0; shard < shards; ++shard) loss += results_[shard].loss;
    if (!std::isfinite(loss)) {
      if (leads) report_.reason = StopReason::nonfinite_loss;
      return false;
    }

    const auto gather = [&](std::size_t begin, std::size_t end) {
      sums_.total(team.size, shards, begin, end, gradient());
    };
    const Stepper::Gather erased = std::ref(gather);
    stepper.run(team, team.size,
                options_.reduction == Reduction::mean ? 1 / static_cast<double>(size) : 1, &erased);
    team.barrier();

    const bool healthy = !stepper.met_nonfinite();
    if (leads) {
      if (!stepper.finish().skipped) {
        ++report_.steps;
        report_.samples += static_cast<std::int64_t>(size);
        epoch_loss_ += loss;
      }
      if (!healthy) report_.reason = StopReason::nonfinite_gradient;
    }
    return healthy;
  }

  /// An exception is kept for the caller, and stops the team as a loss of NaN does.
  void run_shard(std::int64_t position, std::size_t begin, std::size_t end,
                 std::span<float> partial, ShardResult& result) const noexcept {
    std::array<std::size_t, samples_per_call> indices;
    double loss = 0;
    try {
      for (std::size_t at = begin; at < end; at += indices.size()) {
        const auto samples = std::span(indices).first(std::min(indices.size(), end - at));
        sampler_.fill(epoch_, position, at, samples);
        loss += objective_(theta_, samples, partial);
      }
    } catch (...) {
      result.exception = std::current_exception();
      loss = std::numeric_limits<double>::quiet_NaN();
    }
    result.loss = loss;
  }

  const Objective& objective_;
  const MinimizeOptions& options_;
  std::span<float> theta_;
  Sampler sampler_;
  std::size_t requested_shards_;
  std::vector<ShardResult> results_;
  Engine engine_;
  std::size_t threads_;
  ShardSums sums_;
  ZeroedBytes gradient_;
  std::int64_t epoch_ = 0;

  // The leading thread writes these during a run, so they get cache lines of their own.
  alignas(cache_line) Report report_;
  double epoch_loss_ = 0;
  Timer::duration quickest_batch_ = Timer::duration::max();
};

}  // namespace
}  // namespace detail

std::string_view to_string(StopReason reason) {
  constexpr std::array<std::string_view, 3> phrases{"all epochs have run", "a loss was not finite",
                                                    "a gradient or an update was not finite"};
  detail::check_enum("reason", reason, phrases);
  return phrases[static_cast<std::size_t>(reason)];
}

Report minimize(const Objective& objective, std::size_t sample_count, std::span<float> theta,
                const Rule& rule, const MinimizeOptions& options) {
  using namespace detail;
  const DefaultFloatMode mode;
  if (!objective) fail("the objective is empty; it must be callable");
  if (theta.empty()) fail("theta is empty; it must have at least 1 element");
  for (std::size_t i = 0; i < theta.size(); ++i) {
    if (!std::isfinite(theta[i])) fail("theta[", i, "] is ", theta[i], "; it must be finite");
  }
  return Trainer(objective, sample_count, theta, rule, options).run();
}

}  // namespace schuss
