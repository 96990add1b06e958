// A built-in model at work: gathers its samples into blocks and runs the kernels on them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <string>

#include "kernels/table.hpp"
#include "schuss/linear.hpp"
#include "training/problem.hpp"

namespace schuss::detail {

/// Refuses rows of the wrong shape or with a bad index, and returns how many there are.
std::size_t checked_row_count(const Rows& x, std::size_t features);

class LinearProblem final : public Problem {
 public:
  explicit LinearProblem(const LinearModel& model) : LinearProblem(model, model.x_) {}
  /// With other rows than the model's own, which can only be predicted.
  LinearProblem(const LinearModel& model, const Rows& x);

  std::size_t scratch_bytes() const override {
    return 2 * shape_.outputs * block_samples * sizeof(float);
  }
  std::size_t useful_shards(std::size_t batch) const override;
  double gradient(const GradientCall& call) const override;
  const LinearProblem* linear() const override { return this; }

  const LinearShape& shape() const { return shape_; }
  const LinearKernels& kernels() const { return kernels_.linear; }
  std::size_t weight_count() const { return shape_.outputs * shape_.features; }
  bool has_intercept() const { return model_.options_.intercept; }
  double l2() const { return model_.options_.l2; }
  /// What tells this model from others, short of its data. Checkpoints hold this very text.
  std::string in_words() const;
  /// Tells different data apart, cheaply.
  std::size_t hash_of_first_rows() const;

  /// What one sample's loss gains from l2.
  double penalty(const float* theta) const;
  /// Adds that of `samples` samples to elements [begin, end) of `grad`.
  void add_penalty_gradient(const float* theta, std::size_t samples, std::size_t begin,
                            std::size_t end, float* grad) const;

  void check_theta(const ArrayView& theta) const;
  void check_samples(Samples samples) const;
  /// Throws if one of these rows has a value that is not finite.
  void blame_data(Samples samples) const;

  /// Calls visit(block, next, its_samples) for each block of `samples`.
  template <class Visit>
  void for_blocks(Samples samples, Samples upcoming, Visit visit) const {
    std::array<SampleBlock, 2> blocks;
    locate(samples, blocks[0]);
    for (std::size_t turn = 0; !samples.empty(); turn ^= 1) {
      const Samples own = samples.first(blocks[turn].count);
      samples = samples.subspan(own.size());
      locate(!samples.empty() ? samples : (!upcoming.empty() ? upcoming : own), blocks[turn ^ 1]);
      visit(blocks[turn], blocks[turn ^ 1], own);
    }
  }

  /// Returns the block's loss at `scale` times the weights, and leaves its errors at the start of
  /// `scratch`.
  double errors(SampleBlock& block, const SampleBlock& next, Samples samples, const float* theta,
                float scale, float* scratch) const;
  /// Leaves the block's predictions at the start of `scratch`.
  void predict(const SampleBlock& block, const SampleBlock& next, const float* theta,
               float* scratch) const;
  /// The sum of a block's errors for one output, which is its intercept's gradient.
  static float error_sum(const SampleBlock& block, const float* errors, std::size_t output);

 private:
  /// Finds the rows of the first of `samples`, as many as make a block.
  void locate(Samples samples, SampleBlock& block) const;
  const float* intercepts(const float* theta) const {
    return has_intercept() ? theta + weight_count() : nullptr;
  }

  const LinearModel& model_;
  Csr x_;
  bool own_rows_;
  LinearShape shape_;
  const Kernels& kernels_;
  std::size_t block_size_;
};

}  // namespace schuss::detail
