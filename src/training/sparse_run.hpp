// Batches of sparse rows under a rule that leaves absent features alone. A step costs the entries
// in its batch, whatever the number of features.
//
// The L2 penalty pulls on every weight at every step, so it is applied late:
//  - Plain SGD shrinks all weights alike. That is kept as one factor outside them, and is exact.
//  - Otherwise a feature's gradient gains, when it next appears, the pull of the steps it missed.
#pragma once

#include <cstdint>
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

  /// Applies what the weights still owe of the penalty, in one pass over them all.
  void catch_up();

 private:
  float* theta() const { return static_cast<float*>(descent_.theta.data()); }
  double lr() const;

  /// Finds the batch's rows and errors. Returns its loss.
  double forward(const LinearProblem& problem, SampleFeed& feed, const Piece& batch,
                 const Piece& after);
  /// SGD is linear in the gradient, so each entry goes straight into theta. False if one would not
  /// have been finite.
  bool step_directly(const LinearProblem& problem, double weight, double pull);
  StepResult step_through_engine(const LinearProblem& problem, double weight, double pull);
  /// The pull that a feature has missed, which it has now been given.
  double collect(std::size_t feature);

  Descent& descent_;
  bool direct_;
  LinearShape shape_{};
  std::vector<float> scratch_;
  std::vector<SampleBlock> blocks_;
  std::vector<float> errors_;

  /// The true weights are this times theta's.
  double scale_ = 1;
  /// The sum of l2 over all steps, as the rule sees it, and its value at each feature's last.
  double pull_ = 0;
  std::vector<double> pull_taken_;
  bool owes_ = false;
  std::vector<std::size_t> entry_indices_;
  std::vector<float> entry_values_;
};

}  // namespace schuss::detail
