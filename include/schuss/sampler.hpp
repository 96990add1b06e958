#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "schuss/array.hpp"

namespace schuss {

enum class Order : std::uint8_t {
  shuffled,          ///< The next slice of this epoch's permutation.
  sequential,        ///< The next slice in index order.
  with_replacement,  ///< Independent draws, uniform or weighted.
  window,            ///< Consecutive samples from a random start, wrapping round.
};

struct SamplerOptions {
  std::int64_t batch = 32;
  std::int64_t seed = 0;
  Order order = Order::shuffled;
  /// Leaves out a last batch that is short.
  bool drop_last = false;
  /// For `with_replacement`: each sample's relative chance. Read by the constructor alone.
  Borrowed<double> weights{};
};

/// Deals an epoch of `sample_count` draws into batches. A batch is a pure function of the seed,
/// the epoch and its position, so any thread can ask for any part of it, and a run resumes from
/// two integers. No permutation is stored.
class SCHUSS_API Sampler {
 public:
  explicit Sampler(std::size_t sample_count, const SamplerOptions& options = {});

  std::size_t sample_count() const { return sample_count_; }
  std::int64_t batches_per_epoch() const;
  std::size_t batch_size(std::int64_t position) const;

  /// Epochs and positions count from 0.
  std::vector<std::size_t> batch(std::int64_t epoch, std::int64_t position) const;
  /// Fills `samples` with that batch's entries from number `first` on, without allocating.
  void fill(std::int64_t epoch, std::int64_t position, std::size_t first,
            std::span<std::size_t> samples) const;

  /// Changes the sample count, between epochs. A weighted sampler needs all weights again.
  void resize(std::size_t sample_count, std::span<const double> weights = {});

 private:
  /// A column of Walker's alias table: the column's own sample below `threshold`, else `other`.
  struct Alias {
    double threshold;
    std::size_t other;
  };
  static std::vector<Alias> alias_table(std::span<const double> weights);

  SamplerOptions options_;
  std::size_t sample_count_ = 0;
  std::vector<Alias> aliases_;
};

}  // namespace schuss
