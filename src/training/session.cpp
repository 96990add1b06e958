#include "training/session.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "checkpoint/record.hpp"
#include "optimizer/lookahead.hpp"
#include "optimizer/step.hpp"
#include "support/check.hpp"

namespace schuss::detail {
namespace {

void check_theta(const MutableArray& theta) {
  if (theta.format() != Format::f32 && theta.format() != Format::f64)
    fail("theta is ", name_of(theta.format()), "; it must be f32 or f64");
  check_floats("theta", theta);
  if (theta.size() == 0) fail("theta is empty; it must have at least 1 element");
  if (std::isfinite(sum_of_squares(theta))) return;
  for (std::size_t i = 0; i < theta.size(); ++i) {
    const double value = value_at(theta.data(), theta.format(), i);
    if (!std::isfinite(value)) fail("theta[", i, "] is ", value, "; it must be finite");
  }
}

}  // namespace

Descent& Session::checked(Descent& descent) {
  const TrainerOptions& options = descent.options;
  check_theta(descent.theta);
  check_enum("reduction", options.reduction, std::array<std::string_view, 2>{"mean", "sum"});
  check_count("scratch", options.scratch, 0, std::int64_t{1} << 40);
  check_count("shards", options.shards, 0, max_shards);
  if (options.shards != 0 && !std::has_single_bit(static_cast<std::size_t>(options.shards))) {
    fail("shards is ", options.shards, "; it must be 0 or a power of two");
  }
  check_options(descent.step_options());
  descent.engine.add("theta", descent.theta, {}, {.lower = options.lower, .upper = options.upper});
  return descent;
}

Session::Session(MutableArray theta, const Rule& rule, const TrainerOptions& options, bool stepwise,
                 Peers* peers)
    : descent_(theta, rule, options, peers),
      dense_(checked(descent_)),
      sparse_(descent_, !stepwise && peers == nullptr) {}

void Session::start() {
  const MutableArray& theta = descent_.theta;
  const TrainerOptions& options = descent_.options;
  if (descent_.peers != nullptr) descent_.peers->broadcast(theta);
  if (!descent_.engine.tensors[0].operands.bounded) return;
  const ZeroedBytes zeros(theta.size() * item_bytes(theta.format()));
  update(SGD{}, 1,
         {.params = theta,
          .grads = {zeros.data(), theta.size(), theta.format()},
          .lower = options.lower,
          .upper = options.upper});
}

void Session::describe(Record& record) {
  const TrainerOptions& options = descent_.options;
  if (!record.has("run/rule", true)) fail("it does not match: an Optimizer saved it");
  // Read and written again, since a later release may spell the same rule with more options.
  const std::string rule = to_string(descent_.engine.groups[0].given);
  if (const std::string saved = to_string(parse_rule(record.text("run/rule", rule))); saved != rule)
    fail("it does not match: \"run/rule\" is ", saved, " there and ", rule, " here");
  record.fixed("run/reduction", options.reduction == Reduction::mean ? "mean" : "sum");
  record.fixed("run/schedule", options.schedule ? "1" : "0");
  record.fixed("run/max_norm", options.max_norm);
  record.fixed("run/max_value", options.max_value);
  record.fixed("run/lower",
               options.lower.values.present() ? "array" : text_of(options.lower.value));
  record.fixed("run/upper",
               options.upper.values.present() ? "array" : text_of(options.upper.value));
  record.fixed("run/shards", text_of(options.shards));
  record.number("run/steps", descent_.steps, 0, max_step);
  record.number("run/plateau_factor", descent_.plateau_factor, 0, 1);
  descent_.engine.describe(record, true);
  sparse_.describe(record);
}

UserProblem Session::problem_of(ObjectiveRef objective) const {
  if (objective.format() != descent_.theta.format()) {
    fail("theta is ", name_of(descent_.theta.format()), "; the objective takes ",
         name_of(objective.format()));
  }
  return {objective, descent_.theta.size(), static_cast<std::size_t>(descent_.options.scratch)};
}

Tally Session::run(const Problem& problem, const Batches& batches, std::int64_t first,
                   std::int64_t limit, double loss) {
  if (!descent_.engine.training)
    fail("the trainer is in eval mode; train() must come before step()");
  if (descent_.peers != nullptr)
    return run_with_peers(problem, batches, first, first + std::min(limit, batches.count() - first),
                          loss);
  const LinearProblem* linear = problem.linear();
  const bool sparse = linear != nullptr && sparse_.suits(*linear);
  // With one shard a team can still share the step, if that is large.
  const std::size_t useful =
      std::max(dense_.shard_count(problem, batches.size(0)), descent_.theta.size() >> 16);
  const std::size_t team = sparse ? 1 : std::min(descent_.engine.threads.now(), useful);
  const Pacer::Stretch stretch = pacer_.next(team, team > 1 && descent_.options.threads == 0);
  const std::int64_t last = first + std::min({stretch.batches, limit, batches.count() - first});

  Tally tally{.loss = loss};
  const Tally::Timer::time_point start = Tally::Timer::now();
  if (sparse) {
    sparse_.run(*linear, batches, first, last, tally);
  } else {
    catch_up();
    dense_.run(problem, batches, first, last, stretch.parallel ? team : 1, tally);
  }
  const std::chrono::duration<double> elapsed =
      Tally::Timer::now() - (tally.steps > 1 ? tally.after_first : start);
  pacer_.record(elapsed.count() / static_cast<double>(std::max<std::int64_t>(tally.steps - 1, 1)),
                tally.steps);

  if (linear != nullptr && tally.trouble == StopReason::nonfinite_loss) {
    const std::int64_t position = first + tally.steps;
    SampleFeed(batches).for_calls({position, 0, batches.size(position)}, {},
                                  [&](Samples samples, Samples) { linear->blame_data(samples); });
  }
  return tally;
}

void Session::set_plateau_factor(double factor) {
  descent_.plateau_factor = factor;
  if (!descent_.options.schedule) descent_.engine.set_lr_factor(factor);
}

void Session::finish() {
  Engine& engine = descent_.engine;
  if (!engine.training) return;
  catch_up();
  const double k = lookahead_factor(engine.groups[0].rule);
  if (k != 0) settle(engine.tensors[0], engine.clocks[0], k);
}

}  // namespace schuss::detail
