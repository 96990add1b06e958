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

double total_of(const Plan& plan, double Partial::* sum) {
  double total = 0;
  for (const Partial& partial : plan.partials()) total += partial.*sum;
  return total;
}

}  // namespace

void check_training(const Engine& engine) {
  if (!engine.training) fail("the optimizer is in eval mode; train() must come before step()");
}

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
  Worker(Stepper& stepper, std::size_t rank, std::size_t workers, double weight)
      : stepper_(stepper),
        engine_(stepper.engine_),
        plan_(stepper.plan_),
        options_(stepper.options_),
        rank_(rank),
        workers_(workers),
        unscale_(weight / (options_.scaler != nullptr ? options_.scaler->scale()
                                                      : options_.loss_scale.value_or(1))),
        conditioning_{unscale_, options_.max_value, options_.zero_grad} {}

  void gather(const Gather& fill) const {
    for_my_pieces(
        [&](const Plan::Entry&, std::size_t begin, std::size_t end) { fill(begin, end); });
  }

  /// Needs nothing of the passes before but what all workers have left in the plan.
  void perform(Pass pass) {
    switch (pass) {
      case Pass::sum_rows:
        return sum_sparse_rows();
      case Pass::survey:
        return sum_partials(true, stepper_.measures_ && !stepper_.needs(Pass::measure));
      case Pass::measure:
        if (settle_scale()) sum_partials(false, true);
        return;
      case Pass::update:
        return settle() ? update() : skip();
    }
  }

  std::optional<Settled> settle() {
    if (!settle_scale()) return std::nullopt;
    if (plan_.census.global_norm) {
      global_norm_ = stepper_.plain_global_norm_
                         ? raw_norm_ * conditioning_.scale
                         : std::sqrt(total_of(plan_, &Partial::conditioned));
    }
    return Settled{conditioning_.scale, global_norm_};
  }

  void update(std::span<const Range> ranges, const Settled& settled) {
    conditioning_.scale = settled.grad_scale;
    global_norm_ = settled.global_norm;
    std::size_t held_back = 0;
    for (const auto& [tensor, begin, end] : ranges) {
      const Plan::Entry& entry =
          *std::ranges::lower_bound(plan_.entries(), tensor, {}, &Plan::Entry::tensor);
      const auto cut = [&, from = begin, size = end - begin](std::size_t part) {
        return from + std::min(size, round_up(share_begin(size, part, workers_), Q8Block::size));
      };
      if (cut(rank_) < cut(rank_ + 1))
        held_back += update(entry, cut(rank_), cut(rank_ + 1), entry);
    }
    report(held_back);
  }

 private:
  void update() {
    std::size_t held_back = 0;
    for_my_pieces([&](const Plan::Entry& entry, std::size_t begin, std::size_t end) {
      // The arrays push the records out of the cache, and a small tensor is soon done.
      const Plan::Entry& later = plan_.after(entry, 2);
      prefetch_at(&operands(later).params);
      prefetch_at(&operands(later).average);
      prefetch_at(&engine_.clocks[later.tensor]);
      prefetch_at(&plan_.after(entry, 6));
      held_back += update(entry, begin, end, plan_.after(entry, 1));
    });
    report(held_back);
  }

  std::size_t update(const Plan::Entry& entry, std::size_t begin, std::size_t end,
                     const Plan::Entry& next) {
    if (entry.by_rows) [[unlikely]] {
      return engine_.tensors[entry.tensor].rows->update(stepper_.kernels_, operands(entry),
                                                        recipe(entry, true), begin, end);
    }
    return stepper_.kernels_.update(operands(entry), recipe(entry, true), begin, end,
                                    operands(next));
  }

  /// A pass of its own, because a row may begin in one share and end in another.
  void sum_sparse_rows() const {
    for_my_pieces([&](const Plan::Entry& entry, std::size_t begin, std::size_t end) {
      if (entry.by_rows)
        engine_.tensors[entry.tensor].rows->sum(stepper_.kernels_, begin, end, options_.zero_grad);
    });
  }

  void sum_partials(bool survey, bool measure) {
    const Kernels& kernels = stepper_.kernels_;
    const bool global = measure && !stepper_.plain_global_norm_;
    for_my_pieces([&](const Plan::Entry& entry, std::size_t begin, std::size_t end) {
      const Operands& arrays = operands(entry);
      const Group& owner = group(entry);
      const bool own = measure && owner.norm_scope == NormScope::tensor;
      const bool decayed =
          global && owner.norm_scope == NormScope::all_tensors && decays_gradient(owner.rule);
      const Recipe* const numbers = own || global ? &recipe(entry, false) : nullptr;
      for (std::size_t at = begin; at < end; at += chunk_size) {
        const std::size_t stop = std::min(at + chunk_size, end);
        Partial& partial = plan_.partials(entry)[at / chunk_size];
        if (own) partial.measured = kernels.measure(arrays, *numbers, at, stop);
        if (decayed) partial.conditioned = kernels.measure(arrays, *numbers, at, stop).direction;
        if (global && !decayed) {
          const auto [raw, clamped] = kernels.clamped_squares(arrays, *numbers, at, stop);
          partial.conditioned = clamped;
          if (survey) partial.grads = raw;
        } else if (survey) {
          partial.grads = kernels.sum_of_squares(arrays.grads, arrays.grad_format, at, stop);
        }
      }
    });
  }

  /// Finds the gradients' scale. False if the step must be skipped.
  bool settle_scale() {
    if (!stepper_.surveys_ && !options_.global_norm) return true;
    raw_norm_ =
        options_.global_norm ? *options_.global_norm : std::sqrt(total_of(plan_, &Partial::grads));
    const double norm = raw_norm_ * unscale_;
    if (rank_ == 0) stepper_.result_.grad_norm = norm;
    if (options_.max_norm != 0 && norm > options_.max_norm)
      conditioning_.scale = unscale_ * (options_.max_norm / norm);
    cached_group_ = nullptr;
    return std::isfinite(norm);
  }

  void skip() {
    if (rank_ == 0) {
      stepper_.result_.skipped = true;
      stepper_.troubled_.store(true, std::memory_order_relaxed);
    }
    std::size_t nonfinite = 0;
    for_my_pieces([&](const Plan::Entry& entry, std::size_t begin, std::size_t end) {
      const Operands& arrays = operands(entry);
      for (std::size_t at = begin; at < end; at += chunk_size) {
        const std::size_t stop = std::min(at + chunk_size, end);
        const double sum = stepper_.surveys_ ? plan_.partials(entry)[at / chunk_size].grads
                                             : stepper_.kernels_.sum_of_squares(
                                                   arrays.grads, arrays.grad_format, at, stop);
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
    plan_.for_share(rank_, workers_, sums ? chunk_size : Q8Block::size, visit);
  }

  const Operands& operands(const Plan::Entry& entry) const {
    return engine_.tensors[entry.tensor].operands;
  }
  const Group& group(const Plan::Entry& entry) const { return engine_.groups[entry.group]; }

  Norms tensor_norms(const Plan::Entry& entry) const {
    SumsOfSquares total;
    for (const Partial& partial : plan_.partials(entry)) total += partial.measured;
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
  const Plan& plan_;
  const StepOptions& options_;
  std::size_t rank_;
  std::size_t workers_;
  double unscale_;
  Conditioning conditioning_;
  double raw_norm_ = 0;
  double global_norm_ = 0;
  const Group* cached_group_ = nullptr;
  Clock cached_clock_;
  Recipe recipe_;
};

Stepper::Stepper(Engine& engine, const Plan& plan, const StepOptions& options)
    : engine_(engine), plan_(plan), kernels_(kernels()), options_(options) {
  check_options(options);
  const Census& census = plan.census;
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
  return std::max<std::size_t>(1, plan_.census.work / work_per_thread);
}

bool Stepper::needs(Pass pass) const {
  switch (pass) {
    case Pass::sum_rows:
      return plan_.census.rows;
    case Pass::survey:
      return surveys_;
    case Pass::measure:
      // What a rule measures depends on the clipping. With none, the survey measures too.
      return measures_ && (!surveys_ || options_.max_norm != 0);
    case Pass::update:
      return updates_;
  }
  return false;
}

void Stepper::run(Team team, std::size_t workers, double weight, const Gather* gather) {
  Worker worker(*this, team.rank, std::min(workers, team.size), weight);
  if (gather != nullptr) worker.gather(*gather);
  for (const Pass pass : {Pass::sum_rows, Pass::survey, Pass::measure}) {
    if (!needs(pass)) continue;
    worker.perform(pass);
    team.barrier();
  }
  if (needs(Pass::update)) worker.perform(Pass::update);
}

void Stepper::run(double weight) {
  weight_ = weight;
  const Threads& threads = engine_.threads;
  if (useful_threads() == 1) return run({}, 1, weight);
  // The team is whole even if some of it idles: OpenMP would end the threads that are left out.
  if (!threads.pooled()) return run_team(threads.now(), *this);
  for (const Pass pass : {Pass::sum_rows, Pass::survey, Pass::measure, Pass::update}) {
    if (needs(pass)) perform(pass);
  }
}

void Stepper::perform(Pass pass) {
  const std::size_t workers = std::min(useful_threads(), engine_.threads.now());
  const auto task = [&](std::size_t rank) { Worker(*this, rank, workers, weight_).perform(pass); };
  engine_.threads.run_tasks(workers, std::cref(task));
}

bool Stepper::settle() {
  const std::optional<Settled> settled = Worker(*this, 0, 1, 1).settle();
  settled_ = settled.value_or(Settled{});
  return settled.has_value();
}

void Stepper::update(std::span<const Range> ranges) {
  std::size_t elements = 0;
  for (const Range& range : ranges) elements += range.end - range.begin;
  const std::size_t workers =
      std::clamp<std::size_t>(elements * 8 / work_per_thread, 1, engine_.threads.now());
  const auto task = [&](std::size_t rank) {
    Worker(*this, rank, workers, 1).update(ranges, settled_);
  };
  engine_.threads.run_tasks(workers, std::cref(task));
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
  for (const Plan::Entry& entry : plan_.entries()) {
    const Group& group = engine_.groups[entry.group];
    Clock& clock = engine_.clocks[entry.tensor];
    if (plan_.census.new_averages) engine_.tensors[entry.tensor].average_follows = false;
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
  measures_ = updates_ = false;
  run();
  return total_of(plan_, &Partial::grads);
}

StepResult step(Engine& engine, const StepOptions& options) {
  check_training(engine);
  Stepper stepper(engine, engine.plan(), options);
  stepper.run();
  return stepper.finish();
}

StepResult step_tensor(Engine& engine, std::size_t index, const StepOptions& options) {
  check_training(engine);
  Plan::Entry room{};
  const Plan plan = engine.plan_alone(index, room);
  for (const auto& [given, name] : {std::pair{options.max_norm != 0, "max_norm"},
                                    {options.loss_scale.has_value(), "loss_scale"},
                                    {options.scaler != nullptr, "scaler"},
                                    {options.skip_nonfinite, "skip_nonfinite"},
                                    {options.global_norm.has_value(), "global_norm"},
                                    {plan.census.global_norm, "NormalizedSGD"}}) {
    if (given)
      fail(name, " needs every gradient first; it must be used with step, not step_tensor");
  }
  Stepper stepper(engine, plan, options);
  stepper.run();
  return stepper.finish();
}

}  // namespace schuss::detail
