// Training on many processes, over MPI. Link schuss::mpi.
//
// All ranks of the communicator make each call, in the same order. If it fails on one, it throws on
// all: that rank gets its own exception, and the others an Error that names the rank.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "schuss/minimize.hpp"
#include "schuss/optimizer.hpp"

namespace schuss::mpi {

enum class Data : std::uint8_t {
  replicated,   ///< Every rank has all the samples.
  partitioned,  ///< Each has only its own, of any number, and counts them from 0.
};

/// As schuss::minimize on all the samples, with each rank computing its part of every batch. It
/// starts from rank 0's `theta`, and all ranks end with the same.
Report minimize(MPI_Comm comm, const LinearModel& model, std::span<float> theta, const Rule& rule,
                const MinimizeOptions& options = {}, Data data = Data::replicated);

Report minimize(MPI_Comm comm, ObjectiveRef objective, std::size_t sample_count, MutableArray theta,
                const Rule& rule, const MinimizeOptions& options = {},
                Data data = Data::replicated);

template <class F, Parameters Theta>
Report minimize(MPI_Comm comm, F&& objective, std::size_t sample_count, Theta&& theta,
                const Rule& rule, const MinimizeOptions& options = {},
                Data data = Data::replicated) {
  return minimize(comm, ObjectiveRef::to<std::ranges::range_value_t<Theta>>(objective),
                  sample_count, MutableArray(theta), rule, options, data);
}

struct ShardedOptions {
  /// Of each rank. 0 shares the machine's cores among its ranks.
  std::int64_t threads = 0;
  std::int64_t seed = 0;
  /// Whether a step follows the mean or the sum of the ranks' gradients.
  Reduction reduction = Reduction::mean;
  /// About how many elements one rank sends another at a time.
  std::int64_t bucket = 1 << 17;
};

/// The elements [begin, end) of a tensor.
struct Shard {
  std::size_t begin = 0;
  std::size_t end = 0;
};

/// An Optimizer whose state is split among the ranks. Each has all the parameters, with the same
/// values, and a gradient of its own. A step adds those up, and overwrites them as it does.
class ShardedOptimizer {
 public:
  ShardedOptimizer(MPI_Comm comm, const Rule& rule, const ShardedOptions& options = {});
  ShardedOptimizer(ShardedOptimizer&&) noexcept;
  ShardedOptimizer& operator=(ShardedOptimizer&&) noexcept;
  ~ShardedOptimizer();

  std::int64_t add_group(const Rule& rule);
  /// The first call that needs the state splits it, and no tensor can be added after that.
  std::int64_t add(std::string_view name, MutableArray params, MutableArray grads,
                   const TensorOptions& options = {});
  /// With `{}` on all ranks, steps pass the tensor by.
  void set_gradient(TensorKey tensor, MutableArray grads);

  /// All ranks get the same result.
  StepResult step(const StepOptions& options = {});

  const Rule& rule(std::int64_t group = 0) const;
  void set_rule(const Rule& rule, std::int64_t group = 0);
  void set_lr(double lr);
  void set_lr_factor(double factor);
  void eval();
  void train();

  /// The file is that of a plain Optimizer, so any number of ranks can load it. Rank 0 writes it,
  /// and every rank reads it.
  void save(const std::filesystem::path& path, const SaveOptions& options = {});
  std::string load(const std::filesystem::path& path, const LoadOptions& options = {});

  /// Like `rule`, these three are the rank's own affair.
  std::int64_t step_count(TensorKey tensor) const;
  Shard shard(TensorKey tensor) const;
  ArrayView state_view(TensorKey tensor, std::string_view name) const;

 private:
  class Implementation;
  std::unique_ptr<Implementation> self_;
};

}  // namespace schuss::mpi
