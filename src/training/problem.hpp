// What the training loop needs of an objective, whether the user's or a built-in one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>

#include "schuss/objective.hpp"
#include "support/format.hpp"

namespace schuss::detail {

class LinearProblem;

using Samples = std::span<const std::size_t>;

struct GradientCall {
  const void* theta;
  void* grad;
  /// `grad` holds rubbish, and is to be written rather than added to.
  bool overwrite;
  Samples samples;
  /// What this thread will most likely be given next, to prefetch.
  Samples upcoming;
  std::byte* scratch;
};

class Problem {
 public:
  virtual std::size_t scratch_bytes() const = 0;
  /// How many shards a batch of this size is worth, before rounding to a power of two.
  virtual std::size_t useful_shards(std::size_t batch) const = 0;
  /// Returns the sum of the samples' losses. Both leave out any penalty.
  virtual double gradient(const GradientCall& call) const = 0;
  /// The built-in model behind this, if there is one.
  virtual const LinearProblem* linear() const { return nullptr; }

 protected:
  ~Problem() = default;
};

class UserProblem final : public Problem {
 public:
  UserProblem(ObjectiveRef objective, std::size_t parameters, std::size_t scratch)
      : objective_(objective), parameters_(parameters), scratch_(scratch) {}

  std::size_t scratch_bytes() const override { return scratch_ * item_bytes(objective_.format()); }

  std::size_t useful_shards(std::size_t batch) const override {
    // A shard costs two passes over the parameters, so a larger model needs more samples in each.
    const std::size_t least_samples = std::clamp<std::size_t>(parameters_ / 512, 1, 32);
    return std::min(std::max<std::size_t>(batch / least_samples, 2),
                    std::max<std::size_t>(batch / 32, 8));
  }

  double gradient(const GradientCall& call) const override {
    if (call.overwrite) std::memset(call.grad, 0, parameters_ * item_bytes(objective_.format()));
    return objective_({call.theta, call.grad, parameters_, call.samples, call.scratch, scratch_});
  }

 private:
  ObjectiveRef objective_;
  std::size_t parameters_;
  std::size_t scratch_;
};

}  // namespace schuss::detail
