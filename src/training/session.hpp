// One run of training, under minimize or a Trainer.
#pragma once

#include <cstdint>

#include "training/dense_run.hpp"
#include "training/pacer.hpp"
#include "training/sparse_run.hpp"

namespace schuss::detail {

class Session {
 public:
  /// Checks everything. With `stepwise`, the caller may look at theta after any batch.
  Session(MutableArray theta, const Rule& rule, const TrainerOptions& options, bool stepwise,
          Peers* peers = nullptr);

  /// Moves theta into its bounds, after taking the leading process's.
  void start();
  /// Lists the state of the run, and the options that a resumed one must share.
  void describe(Record& record);

  /// Runs a stretch of the batches from `first` on, and at most `limit`. `loss` is the sum so far.
  /// Throws if a value in a built-in model's data was not finite.
  Tally run(const Problem& problem, const Batches& batches, std::int64_t first, std::int64_t limit,
            double loss);

  void set_plateau_factor(double factor);
  /// Applies the penalty that sparse features still owe.
  void catch_up() { sparse_.catch_up(); }
  /// Leaves the true parameters in theta, for good.
  void finish();

  Descent& descent() { return descent_; }
  UserProblem problem_of(ObjectiveRef objective) const;

 private:
  static Descent& checked(Descent& descent);
  Tally run_with_peers(const Problem& problem, const Batches& batches, std::int64_t first,
                       std::int64_t last, double loss_so_far);

  Descent descent_;
  DenseRun dense_;
  SparseRun sparse_;
  Pacer pacer_;
  std::vector<std::size_t> own_samples_;
};

}  // namespace schuss::detail
