// Batches with a dense gradient: one parallel region for a stretch, and two barriers a batch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <vector>

#include "training/batches.hpp"
#include "training/descent.hpp"
#include "training/problem.hpp"
#include "training/shards.hpp"

namespace schuss::detail {

class DenseRun {
 public:
  explicit DenseRun(Descent& descent) : descent_(descent) {}

  /// A power of two, at most `batch`.
  std::size_t shard_count(const Problem& problem, std::size_t batch) const;

  /// Runs the batches at [first, last), or fewer if they are slow. Rethrows what the objective or
  /// the schedule threw.
  void run(const Problem& problem, const Batches& batches, std::int64_t first, std::int64_t last,
           std::size_t threads, Tally& tally);

  /// The two halves of a batch, where other processes have parts of it too. The first returns the
  /// loss of `own`, and the second takes the size of the whole.
  double gradient(const Problem& problem, const Batches& own, std::size_t threads);
  StepResult step_with_peers(const Problem& problem, std::size_t batch);

 private:
  class Worker;

  struct alignas(cache_line) ShardResult {
    double loss = 0;
    std::exception_ptr exception;
  };

  void make_room(std::size_t threads, std::size_t shards, std::size_t scratch_bytes);
  double total_loss(std::size_t shards) const;
  void add_penalty(const Problem& problem, std::size_t batch, std::size_t begin, std::size_t end);
  void rethrow_earliest();

  Descent& descent_;
  std::size_t threads_ = 0;
  std::vector<ShardResult> results_;
  std::optional<ShardSums> sums_;
  std::size_t scratch_stride_ = 0;
  ZeroedBytes scratch_;
  alignas(cache_line) bool overdue_ = false;
};

}  // namespace schuss::detail
