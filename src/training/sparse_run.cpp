#include "training/sparse_run.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "checkpoint/record.hpp"
#include "optimizer/step.hpp"
#include "rules/catalog.hpp"
#include "simd/prefetch.hpp"

namespace schuss::detail {

namespace {

/// Few enough features that what is prefetched for them stays in L2.
constexpr std::size_t named_at_once = 2048;
constexpr std::size_t prefetch_distance = 48;

/// What is left of a weight under an adaptive rule, after `steps` steps in which its only gradient
/// was the penalty's, `gradient`. `pull` is their sum of lr * l2.
double share_kept(const Reach& reach, double state, double gradient, double pull, double steps) {
  // The rule would have divided by those gradients too. That matters while the state is young.
  const double seen =
      gradient * gradient * (reach.sums ? std::max(1.0, steps / 4) : reach.gain * reach.gain);
  const double root =
      std::sqrt(std::max(state, seen) + reach.root.inside) + reach.root.outside + smallest;
  // The implicit form of the step, which cannot overshoot zero however long the wait was.
  return root / (root + pull * reach.gain);
}

}  // namespace

SparseRun::SparseRun(Descent& descent, bool may_scale) : descent_(descent) {
  // Clipping and bounds need each feature's entries summed first.
  plain_ = std::holds_alternative<SGD>(descent.engine.groups[0].given) &&
           descent.options.max_norm == 0 && descent.options.max_value == 0 &&
           !descent.engine.tensors[0].operands.bounded;
  direct_ = plain_ && may_scale;
}

bool SparseRun::suits(const LinearProblem& problem) const {
  const Rule& rule = descent_.engine.groups[0].given;
  return problem.shape().sparse && is_lazy(rule, false) && !maximizes(rule);
}

double SparseRun::lr() const { return lr_of(descent_.engine.groups[0].rule); }

void SparseRun::shrink(std::span<const std::uint32_t> features) {
  const Operands& tensor = descent_.engine.tensors[0].operands;
  const std::optional<Reach> reach = reach_of(descent_.engine.groups[0].rule, descent_.steps);
  const auto* state = reach ? static_cast<const float*>(tensor.state[reach->array]) : nullptr;
  auto* taken = reinterpret_cast<double*>(pull_taken_.data());
  float* weights = theta();
  const double pull = pull_;
  const double l2 = l2_;
  const LinearShape shape = shape_;
  const auto bound = [&](std::size_t side, std::size_t i) {
    const auto* each = static_cast<const float*>(tensor.bound_arrays[side]);
    return each != nullptr ? each[i] : static_cast<float>(tensor.bounds[side]);
  };

  // Whether a feature repeats is a toss-up, so those that owe are picked out with no branch.
  std::array<std::uint32_t, named_at_once> owing;
  std::array<double, named_at_once> since;
  std::size_t count = 0;
  for (const std::uint32_t feature : features) {
    owing[count] = feature;
    since[count] = std::exchange(taken[feature], pull);
    count += since[count] != pull ? 1U : 0U;
  }
  const double steps_per_pull = static_cast<double>(descent_.steps) / (pull + smallest);
  for (std::size_t k = 0; k < count; ++k) {
    const std::uint32_t later = owing[std::min(k + prefetch_distance, count - 1)];
    prefetch_at(weights + later);
    if (state != nullptr) prefetch_at(state + later);
    const std::size_t feature = owing[k];
    const double then = since[k];
    for (std::size_t i = feature; i < shape.outputs * shape.features; i += shape.features) {
      const double kept = state == nullptr
                              ? (1 + then) / (1 + pull)
                              : share_kept(*reach, state[i], l2 * std::abs(weights[i]), pull - then,
                                           (pull - then) * steps_per_pull);
      const auto shrunk = static_cast<float>(weights[i] * kept);
      weights[i] = tensor.bounded ? std::min(bound(1, i), std::max(bound(0, i), shrunk)) : shrunk;
    }
  }
}

template <class ForFeatures>
void SparseRun::collect(ForFeatures for_features) {
  const auto* taken = reinterpret_cast<const double*>(pull_taken_.data());
  std::array<std::uint32_t, named_at_once> named;
  std::size_t count = 0;
  for_features([&](std::size_t feature) {
    prefetch_at(taken + feature);
    named[count++] = static_cast<std::uint32_t>(feature);
    if (count == named.size()) shrink({named.data(), std::exchange(count, 0)});
  });
  shrink({named.data(), count});
}

void SparseRun::collect(const SampleBlock& block) {
  collect([&](auto visit) {
    for (std::size_t row = 0; row < block.count; ++row) {
      for (const std::int32_t column : std::span(block.columns[row], block.lengths[row]))
        visit(static_cast<std::size_t>(column));
    }
  });
}

void SparseRun::prepare(const LinearProblem& problem) {
  if (problem.shape().features != shape_.features || problem.shape().outputs != shape_.outputs) {
    forget_pull();
  }
  // The checkpoint of a run that scaled may be resumed by one that cannot.
  if (!direct_ && scale_ != 1) catch_up();
  shape_ = problem.shape();
  scratch_.resize(problem.scratch_bytes() / sizeof(float));
}

double SparseRun::gradient(const LinearProblem& problem, const Batches& own) {
  prepare(problem);
  SampleFeed feed(own);
  return forward(problem, feed, {0, 0, own.size(0)}, {});
}

StepResult SparseRun::step(const LinearProblem& problem, std::size_t batch) {
  const double weight = descent_.weight(batch);
  const double pull = problem.l2() * weight * static_cast<double>(batch);
  if (!direct_) return step_through_engine(problem, weight, pull);
  return {.nonfinite = step_directly(problem, weight, pull) ? 0 : 1};
}

void SparseRun::run(const LinearProblem& problem, const Batches& batches, std::int64_t first,
                    std::int64_t last, Tally& tally) {
  prepare(problem);
  SampleFeed feed(batches);
  const auto whole = [&](std::int64_t position) {
    return position < batches.count() ? Piece{position, 0, batches.size(position)} : Piece{};
  };
  for (std::int64_t position = first; position < last && !tally.trouble; ++position) {
    descent_.follow_schedule();
    const std::size_t size = batches.size(position);
    const double loss = forward(problem, feed, whole(position), whole(position + 1));
    if (!std::isfinite(loss)) {
      tally.trouble = StopReason::nonfinite_loss;
      return;
    }
    descent_.count(step(problem, size), size, loss, tally);
  }
}

double SparseRun::forward(const LinearProblem& problem, SampleFeed& feed, const Piece& batch,
                          const Piece& after) {
  blocks_.clear();
  errors_.clear();
  double loss = 0;
  feed.for_calls(batch, after, [&](Samples samples, Samples upcoming) {
    problem.for_blocks(samples, upcoming,
                       [&](SampleBlock& block, const SampleBlock& next, Samples own) {
                         if (owes_) collect(block);
                         loss += problem.errors(block, next, own, theta(),
                                                static_cast<float>(scale_), scratch_.data());
                         blocks_.push_back(block);
                         errors_.insert(errors_.end(), scratch_.data(),
                                        scratch_.data() + shape_.outputs * block_samples);
                       });
  });
  return loss;
}

bool SparseRun::step_directly(const LinearProblem& problem, double weight, double pull) {
  const double shrunk = scale_ * (1 - lr() * pull);
  // A penalty this strong for the lr makes the weights grow, until they would overflow.
  if (std::abs(shrunk) > 1 && problem.penalty(theta()) * shrunk * shrunk > problem.l2() * 1e60)
    return false;
  scale_ = shrunk;
  if (scale_ < 0x1p-20) catch_up();

  const auto rate = static_cast<float>(-lr() * weight);
  const auto scaled_rate = static_cast<float>(-lr() * weight / scale_);
  bool sound = true;
  float* errors = errors_.data();
  for (const SampleBlock& block : blocks_) {
    for (std::size_t k = 0; k < shape_.outputs; ++k) {
      if (problem.has_intercept()) {
        float& intercept = theta()[problem.weight_count() + k];
        const float moved = intercept + rate * LinearProblem::error_sum(block, errors, k);
        sound = sound && std::isfinite(moved);
        intercept = std::isfinite(moved) ? moved : intercept;
      }
      for (float& error : std::span(errors + k * block_samples, block.count)) error *= scaled_rate;
    }
    sound = problem.kernels().backward(shape_, block, block, errors, theta(), false) && sound;
    errors += shape_.outputs * block_samples;
  }
  return sound;
}

StepResult SparseRun::step_through_engine(const LinearProblem& problem, double weight,
                                          double pull) {
  std::size_t count = 0;
  for (const SampleBlock& block : blocks_)
    count = std::accumulate(block.lengths, block.lengths + block.count,
                            count + (problem.has_intercept() ? 1 : 0));
  entry_indices_.resize(count * shape_.outputs);
  entry_values_.resize(count * shape_.outputs);
  std::size_t* index = entry_indices_.data();
  float* value = entry_values_.data();
  const float* errors = errors_.data();
  const auto share = static_cast<float>(weight);
  // This step's penalty comes later, and will shrink the step too. Plain SGD can make up for that.
  const double kept = 1 - lr() * pull;
  const auto weight_share = static_cast<float>(plain_ && kept > 0.5 ? weight / kept : weight);
  for (const SampleBlock& block : blocks_) {
    for (std::size_t row = 0; row < block.count; ++row) {
      for (std::size_t k = 0; k < shape_.outputs; ++k) {
        const float error = weight_share * errors[k * block_samples + row];
        index = std::transform(block.columns[row], block.columns[row] + block.lengths[row], index,
                               [start = k * shape_.features](std::int32_t column) {
                                 return start + static_cast<std::size_t>(column);
                               });
        value = std::transform(block.values[row], block.values[row] + block.lengths[row], value,
                               [error](float x) { return error * x; });
      }
    }
    for (std::size_t k = 0; k < shape_.outputs && problem.has_intercept(); ++k) {
      *index++ = problem.weight_count() + k;
      *value++ = share * LinearProblem::error_sum(block, errors, k);
    }
    errors += shape_.outputs * block_samples;
  }
  if (descent_.peers != nullptr) {
    descent_.peers->concatenate(entry_indices_, entry_values_);
    // The features that only the others have met. The first output's weights number them.
    const auto features = [&](auto visit) {
      for (const std::size_t entry : entry_indices_) {
        if (entry < shape_.features) visit(entry);
      }
    };
    if (owes_) collect(features);
  }
  descent_.engine.set_sparse_gradient(0, entry_indices_, entry_values_);
  const StepResult result = detail::step(descent_.engine, descent_.step_options());
  if (pull != 0 && !result.skipped) owe(pull);
  return result;
}

void SparseRun::owe(double l2) {
  if (pull_ > 1e100) forget_pull();
  if (pull_taken_.data() == nullptr) pull_taken_ = ZeroedBytes(shape_.features * sizeof(double));
  const bool plain = std::holds_alternative<SGD>(descent_.engine.groups[0].rule);
  pull_ = plain ? (1 + pull_) / std::max(1 - lr() * l2, 1e-30) - 1 : pull_ + lr() * l2;
  l2_ = l2;
  owes_ = true;
}

void SparseRun::forget_pull() {
  catch_up();
  pull_taken_ = {};
  pull_ = 0;
}

void SparseRun::describe(Record& record) {
  const std::size_t floats = descent_.theta.format() == Format::f32 ? descent_.theta.size() : 0;
  const std::size_t outputs = record.number("run/sparse/outputs", shape_.outputs, 0, floats);
  const std::size_t features =
      record.number("run/sparse/features", shape_.features, 0, outputs == 0 ? 0 : floats / outputs);
  record.number("run/sparse/scale", scale_);
  record.number("run/sparse/pull", pull_);
  record.number("run/sparse/l2", l2_);

  const bool tracks = record.has("run/sparse/pull_taken", pull_taken_.data() != nullptr);
  ZeroedBytes& taken = record.loading()
                           ? record.staged(ZeroedBytes(tracks ? features * sizeof(double) : 0))
                           : pull_taken_;
  if (tracks) record.array("run/sparse/pull_taken", {taken.data(), features, Format::f64});
  const bool owes = record.flag("run/sparse/owes", owes_) && taken.data() != nullptr;
  record.then([this, &taken, owes] {
    pull_taken_ = std::move(taken);
    owes_ = owes;
  });
}

void SparseRun::catch_up() {
  if (scale_ != 1) {
    const auto scale = static_cast<float>(std::exchange(scale_, 1));
    for (float& weight : std::span(theta(), shape_.outputs * shape_.features)) weight *= scale;
  }
  if (!std::exchange(owes_, false)) return;
  collect([&](auto visit) {
    for (std::size_t feature = 0; feature < shape_.features; ++feature) visit(feature);
  });
}

}  // namespace schuss::detail
