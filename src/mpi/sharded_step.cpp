#include "mpi/sharded_step.hpp"

#include <cmath>

#include "optimizer/step.hpp"

namespace schuss::detail {
namespace {

using Pass = Stepper::Pass;

constexpr std::size_t sums_per_tensor = sizeof(Partial) / sizeof(double);

/// Puts each tensor's sums over all ranks in its first chunk's place. Every rank then adds up the
/// same numbers, and so clips and skips alike. With `only_measured`, the gradients' sums are
/// already so.
void combine_partials(World& world, const Plan& plan, std::vector<double>& sums,
                      bool only_measured) {
  double* own = sums.data();
  for (const Plan::Entry& entry : plan.entries()) {
    std::fill_n(own, sums_per_tensor, 0.0);
    for (const Partial& partial : plan.partials(entry)) {
      own[0] += partial.grads;
      own[1] += partial.measured.direction;
      own[2] += partial.measured.params;
      own[3] += partial.conditioned;
    }
    own += sums_per_tensor;
  }
  world.sum(sums);
  own = sums.data();
  for (const Plan::Entry& entry : plan.entries()) {
    for (Partial& partial : plan.partials(entry)) {
      partial.measured = {};
      partial.conditioned = 0;
      // A chunk that is not finite stays so, for the count of such gradients.
      if (!only_measured && std::isfinite(partial.grads)) partial.grads = 0;
    }
    Partial& first = plan.partials(entry)[0];
    first = {only_measured ? first.grads : own[0], {own[1], own[2]}, own[3]};
    own += sums_per_tensor;
  }
}

}  // namespace

StepResult step_shards(World& world, Engine& shards, Traffic& traffic, const StepOptions& options,
                       double weight) {
  check_training(shards);
  const Plan& plan = shards.plan();
  Stepper stepper(shards, plan, options);
  const bool reads_first =
      stepper.needs(Pass::survey) || stepper.needs(Pass::measure) || !stepper.settle();
  std::vector<double> sums(reads_first ? sums_per_tensor * plan.entries().size() : 0);
  std::vector<Stepper::Range> ranges;
  ranges.reserve(plan.entries().size());
  world.meet({});

  const auto reduce = [&](std::size_t round) {
    traffic.start_gradients(round + 1);
    traffic.finish_gradients(round, weight, shards.threads);
  };
  traffic.start_gradients(0);
  for (std::size_t round = 0; round < traffic.rounds() && reads_first; ++round) reduce(round);
  for (const Pass pass : {Pass::survey, Pass::measure}) {
    if (!stepper.needs(pass)) continue;
    // No pass writes the sums of an empty piece, and they may hold an earlier total.
    for (Partial& partial : plan.partials())
      partial = {pass == Pass::measure ? partial.grads : 0, {}, 0};
    stepper.perform(pass);
    combine_partials(world, plan, sums, pass == Pass::measure);
  }

  if (!stepper.settle()) {
    stepper.perform(Pass::update);
  } else {
    for (std::size_t round = 0; round < traffic.rounds(); ++round) {
      if (!reads_first) reduce(round);
      ranges.clear();
      for (const auto& [tensor, begin, end] : traffic.own_bucket(round)) {
        const std::size_t offset = shards.tensors[tensor].operands.offset;
        ranges.push_back({tensor, begin - offset, end - offset});
      }
      stepper.update(ranges);
      traffic.start_params(round);
    }
    traffic.finish_params();
  }

  StepResult result = stepper.finish();
  const auto counts = world.meet({static_cast<double>(std::exchange(result.nonfinite, 0))});
  for (const World::Message& count : counts)
    result.nonfinite += static_cast<std::int64_t>(count[0]);
  return result;
}

}  // namespace schuss::detail
