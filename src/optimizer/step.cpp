#include "optimizer/step.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "runtime/dispatch.hpp"
#include "simd/prefetch.hpp"
#include "support/check.hpp"
#include "support/format.hpp"

namespace schuss::detail {
namespace {

/// The least Census::work that repays waking a thread.
constexpr std::size_t work_per_thread = 96 << 10;

Clock next_clock(const Group& group, const Clock& clock) {
  return {clock.step + 1,
          group.has_history ? next_history(group.rule, clock.step + 1, clock.history) : History{}};
}

std::size_t count_nonfinite(const Operands& operands, std::size_t begin, std::size_t end) {
  std::size_t count = 0;
  for (std::size_t i = begin; i < end; ++i) {
    count += std::isfinite(value_at(operands.grads, operands.grad_format, i)) ? 0U : 1U;
  }
  return count;
}

}  // namespace

void check_options(const StepOptions& options) {
  check("max_norm", options.max_norm, non_negative_limit);
  check("max_value", options.max_value, non_negative_limit);
  check("loss_scale", options.loss_scale.value_or(1), Allowed{0x1p-64, 0x1p64, "in [2^-64, 2^64]"});
  if (options.scaler != nullptr && options.loss_scale) {
    fail("loss_scale is ", *options.loss_scale, "; with a scaler it must be unset");
  }
  // NaN and infinity are allowed: they tell of a bad gradient elsewhere, and skip the step.
  if (options.global_norm && *options.global_norm < 0)
    fail("global_norm is ", *options.global_norm, "; it must be at least 0");
}

/// One thread's part in a step. Each adds up the same partial sums in the same order, so that all
/// reach the same decision with no second barrier.
class Stepper::Worker {
 public:
  Worker(Stepper& stepper, Team team, std::size_t workers, double weight)
      : stepper_(stepper),
        engine_(stepper.engine_),
        options_(stepper.options_),
        team_(team),
        workers_(std::min(workers, team.size)),
        conditioning_{weight / (options_.scaler != nullptr ? options_.scaler->scale()
                                                           : options_.loss_scale.value_or(1)),
                      options_.max_value, options_.zero_grad} {}

  void run(const Gather* gather) {
    if (gather != nullptr)
      for_my_pieces(
          [&](const Plan::Entry&, std::size_t begin, std::size_t end) { (*gather)(begin, end); });
    sum_sparse_rows();
    if (!read_gradients()) return skip();
    std::size_t held_back = 0;
    for_my_pieces([&](const Plan::Entry& entry, std::size_t begin, std::size_t end) {
      const Plan::Entry& next = engine_.plan.after(entry, 1);
      // The arrays push the records out of the cache, and a small tensor is soon done.
      const Plan::Entry& later = engine_.plan.after(entry, 2);
      prefetch_at(&operands(later).params);
      prefetch_at(&operands(later).average);
      prefetch_at(&engine_.clocks[later.tensor]);
      prefetch_at(&engine_.plan.after(entry, 6));
      if (entry.by_rows) [[unlikely]] {
        held_back += engine_.tensors[entry.tensor].rows->update(stepper_.kernels_, operands(entry),
                                                                recipe(entry, true), begin, end);
      } else {
        held_back += stepper_.kernels_.update(operands(entry), recipe(entry, true), begin, end,
                                              operands(next));
      }
    });
    report(held_back);
  }

  /// Waits for the team, because a row may begin in one share and end in another.
  void sum_sparse_rows() const {
    if (!engine_.census.rows) return;
    for_my_pieces([&](const Plan::Entry& entry, std::size_t begin, std::size_t end) {
      if (entry.by_rows)
        engine_.tensors[entry.tensor].rows->sum(stepper_.kernels_, begin, end, options_.zero_grad);
    });
    team_.barrier();
  }

  /// Takes the partial sums and waits for the team's.
  void sum_partials(bool survey, bool measure) {
    for_my_pieces([&](const Plan::Entry& entry, std::size_t begin, std::size_t end) {
      const Operands& arrays = operands(entry);
      for (std::size_t at = begin; at < end; at += chunk_size) {
        const std::size_t stop = std::min(at + chunk_size, end);
        Partial& partial = engine_.partials[entry.first_chunk + at / chunk_size];
        if (measure && is_measured(entry))
          partial.measured = stepper_.kernels_.measure(arrays, recipe(entry, false), at, stop);
        if (survey)
          partial.grads =
              stepper_.kernels_.sum_of_squares(arrays.grads, arrays.grad_format, at, stop);
      }
    });
    team_.barrier();
  }

  double surveyed_total() const {
    double total = 0;
    for (const Partial& partial : std::span(engine_.partials).first(engine_.plan.chunk_count()))
      total += partial.grads;
    return total;
  }

 private:
  /// Settles the gradients' scale and the norms. False if the step must be skipped.
  bool read_gradients() {
    const bool surveys = stepper_.surveys_;
    if (!surveys && !options_.global_norm) return true;
    // What a rule measures depends on the clipping, which then has to be known first.
    const bool measures_at_once = stepper_.measures_ && surveys && options_.max_norm == 0;
    if (surveys) sum_partials(true, measures_at_once);
    const double raw_norm =
        options_.global_norm ? *options_.global_norm : std::sqrt(surveyed_total());
    const double norm = raw_norm * conditioning_.scale;
    if (team_.rank == 0) stepper_.result_.grad_norm = norm;
    if (!std::isfinite(norm)) return false;

    if (options_.max_norm != 0 && norm > options_.max_norm)
      conditioning_.scale *= options_.max_norm / norm;
    if (stepper_.measures_ && !measures_at_once) sum_partials(false, true);
    if (engine_.census.global_norm) {
      global_norm_ =
          stepper_.plain_global_norm_ ? raw_norm * conditioning_.scale : measured_global_norm();
    }
    cached_group_ = nullptr;
    return true;
  }

  void skip() {
    if (team_.rank == 0) {
      stepper_.result_.skipped = true;
      stepper_.troubled_.store(true, std::memory_order_relaxed);
    }
    std::size_t nonfinite = 0;
    for_my_pieces([&](const Plan::Entry& entry, std::size_t begin, std::size_t end) {
      const Operands& arrays = operands(entry);
      for (std::size_t at = begin; at < end; at += chunk_size) {
        const std::size_t stop = std::min(at + chunk_size, end);
        const double sum =
            stepper_.surveys_
                ? engine_.partials[entry.first_chunk + at / chunk_size].grads
                : stepper_.kernels_.sum_of_squares(arrays.grads, arrays.grad_format, at, stop);
        if (!std::isfinite(sum)) nonfinite += count_nonfinite(arrays, at, stop);
      }
      const std::size_t bytes = item_bytes(arrays.grad_format);
      if (options_.zero_grad)
        std::memset(static_cast<char*>(arrays.grads) + begin * bytes, 0, (end - begin) * bytes);
    });
    report(nonfinite);
  }

  void report(std::size_t nonfinite) {
    if (nonfinite == 0) return;
    stepper_.nonfinite_.fetch_add(nonfinite, std::memory_order_relaxed);
    stepper_.troubled_.store(true, std::memory_order_relaxed);
  }

  template <class Visit>
  void for_my_pieces(Visit visit) const {
    const bool sums = stepper_.surveys_ || stepper_.measures_;
    engine_.plan.for_share(team_.rank, workers_, sums ? chunk_size : Q8Block::size, visit);
  }

  const Operands& operands(const Plan::Entry& entry) const {
    return engine_.tensors[entry.tensor].operands;
  }
  const Group& group(const Plan::Entry& entry) const { return engine_.groups[entry.group]; }
  std::span<const Partial> partials(const Plan::Entry& entry) const {
    return std::span(engine_.partials).subspan(entry.first_chunk, entry.chunk_count());
  }

  bool is_measured(const Plan::Entry& entry) const {
    const NormScope scope = group(entry).norm_scope;
    return scope == NormScope::tensor ||
           (scope == NormScope::all_tensors && !stepper_.plain_global_norm_);
  }

  double measured_global_norm() const {
    double total = 0;
    for (const Plan::Entry& entry : engine_.plan.entries()) {
      const bool measured = group(entry).norm_scope == NormScope::all_tensors;
      for (const Partial& partial : partials(entry)) {
        total += measured ? partial.measured.direction
                          : partial.grads * conditioning_.scale * conditioning_.scale;
      }
    }
    return std::sqrt(total);
  }

  Norms tensor_norms(const Plan::Entry& entry) const {
    SumsOfSquares total;
    for (const Partial& partial : partials(entry)) {
      total.direction += partial.measured.direction;
      total.params += partial.measured.params;
    }
    return {std::sqrt(total.direction), std::sqrt(total.params)};
  }

  /// Neighbouring tensors nearly always share a group and a clock, and so a recipe.
  const Recipe& recipe(const Plan::Entry& entry, bool with_norms) {
    const Group& owner = group(entry);
    const Clock& clock = engine_.clocks[entry.tensor];
    const bool own_norms = with_norms && owner.norm_scope == NormScope::tensor;
    if (&owner != cached_group_ || clock != cached_clock_ || own_norms) {
      const Clock next = next_clock(owner, clock);
      recipe_ =
          prepare(owner.rule,
                  {next.step, next.history, own_norms ? tensor_norms(entry) : Norms{global_norm_}},
                  conditioning_);
      cached_group_ = &owner;
      cached_clock_ = clock;
    }
    return recipe_;
  }

  Stepper& stepper_;
  Engine& engine_;
  const StepOptions& options_;
  Team team_;
  std::size_t workers_;
  Conditioning conditioning_;
  double global_norm_ = 0;
  const Group* cached_group_ = nullptr;
  Clock cached_clock_;
  Recipe recipe_;
};

Stepper::Stepper(Engine& engine, const StepOptions& options)
    : engine_(engine), kernels_(kernels()), options_(options) {
  check_options(options);
  engine.refresh_plan();
  const Census& census = engine.census;
  if (options.zero_grad && census.const_gradient != nullptr) {
    fail("tensor \"", census.const_gradient->name,
         "\": grads is const; zero_grad must write to it");
  }
  plain_global_norm_ =
      !census.global_norm || (!census.global_norm_decayed && options.max_value == 0);
  if (options.global_norm && !plain_global_norm_) {
    fail(
        "global_norm is given; NormalizedSGD with coupled weight_decay or max_value must measure "
        "its own");
  }
  measures_ = census.tensor_norms || !plain_global_norm_;
  surveys_ =
      !options.global_norm && (options.max_norm != 0 || options.max_value != 0 ||
                               options.loss_scale || options.scaler != nullptr ||
                               options.skip_nonfinite || census.tensor_norms || census.global_norm);
}

std::size_t Stepper::useful_threads() const {
  return std::max<std::size_t>(1, engine_.census.work / work_per_thread);
}

void Stepper::run(Team team, std::size_t workers, double weight, const Gather* gather) {
  Worker(*this, team, workers, weight).run(gather);
}

StepResult Stepper::finish() {
  StepResult result = std::exchange(result_, {});
  result.nonfinite = static_cast<std::int64_t>(nonfinite_.load(std::memory_order_relaxed));
  nonfinite_.store(0, std::memory_order_relaxed);
  if (options_.scaler != nullptr) options_.scaler->record(result.skipped);
  if (result.skipped) return result;

  const Group* last_group = nullptr;
  Clock last;
  Clock next;
  for (const Plan::Entry& entry : engine_.plan.entries()) {
    const Group& group = engine_.groups[entry.group];
    Clock& clock = engine_.clocks[entry.tensor];
    if (!group.has_history) {
      ++clock.step;
      continue;
    }
    if (&group != last_group || clock != last) next = next_clock(group, clock);
    last_group = &group;
    last = std::exchange(clock, next);
  }
  return result;
}

double Stepper::sum_of_squares() {
  surveys_ = true;
  const std::size_t workers = useful_threads();
  run_team(workers > 1 ? engine_.threads.now() : 1, [&](Team team) {
    Worker worker(*this, team, workers, 1);
    worker.sum_sparse_rows();
    worker.sum_partials(true, false);
  });
  return Worker(*this, {}, 1, 1).surveyed_total();
}

StepResult step(Engine& engine, const StepOptions& options) {
  if (!engine.training) fail("the optimizer is in eval mode; train() must come before step()");
  Stepper stepper(engine, options);
  // The team is whole even if some of it idles: OpenMP would end the threads that are left out.
  run_team(stepper.useful_threads() > 1 ? engine.threads.now() : 1, stepper);
  return stepper.finish();
}

}  // namespace schuss::detail
