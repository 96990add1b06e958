// Batches of sparse rows under a rule that leaves absent features alone. A step costs the entries
// in its batch, whatever the number of features.
//
// The L2 penalty pulls on every weight at every step, so it is applied late:
//  - Plain SGD shrinks all weights alike. That is kept as one factor outside them, and is exact.
//  - Otherwise a weight shrinks, just before it is next used, as far as the rule would have moved
//    it in the steps that it missed.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "training/batches.hpp"
#include "training/descent.hpp"
#include "training/linear_problem.hpp"

namespace schuss::detail {

class SparseRun {
 public:
  /// Without `may_scale`, theta never holds weights that lack their factor.
  SparseRun(Descent& descent, bool may_scale);

  bool suits(const LinearProblem& problem) const;
  void run(const LinearProblem& problem, const Batches& batches, std::int64_t first,
           std::int64_t last, Tally& tally);

  /// The two halves of a batch, where other processes have parts of it too. The first returns the
  /// loss of `own`, and the second takes the size of the whole.
  double gradient(const LinearProblem& problem, const Batches& own);
  StepResult step(const LinearProblem& problem, std::size_t batch);

  /// Applies what the weights still owe of the penalty, in one pass over them all.
  void catch_up();

  void describe(Record& record);

 private:
  float* theta() const { return static_cast<float*>(descent_.theta.data()); }
  double lr() const;
  void prepare(const LinearProblem& problem);

  /// Finds the batch's rows and errors. Returns its loss.
  double forward(const LinearProblem& problem, SampleFeed& feed, const Piece& batch,
                 const Piece& after);
  /// SGD is linear in the gradient, so each entry goes straight into theta. False if one would not
  /// have been finite.
  bool step_directly(const LinearProblem& problem, double weight, double pull);
  StepResult step_through_engine(const LinearProblem& problem, double weight, double pull);
  /// Shrinks the weights of the features that for_features(visit) names by the pull they missed.
  template <class ForFeatures>
  void collect(ForFeatures for_features);
  void collect(const SampleBlock& block);
  /// The same for a short list, in which a feature may repeat.
  void shrink(std::span<const std::uint32_t> features);
  /// Notes that every weight owes one more step of the penalty.
  void owe(double l2);
  void forget_pull();

  Descent& descent_;
  /// SGD, with no clipping or bounds.
  bool plain_;
  bool direct_;
  LinearShape shape_{};
  std::vector<float> scratch_;
  std::vector<SampleBlock> blocks_;
  std::vector<float> errors_;

  /// The true weights are this times theta's.
  double scale_ = 1;
  /// The sum of lr * l2 over the steps, and its value when each feature was last shrunk. For SGD,
  /// 1 + pull_ is what an absent weight has been divided by.
  double pull_ = 0;
  double l2_ = 0;
  ZeroedBytes pull_taken_;
  bool owes_ = false;
  std::vector<std::size_t> entry_indices_;
  std::vector<float> entry_values_;
};

}  // namespace schuss::detail
