// A batch's gradient, as the sum of its shards' over one fixed binary tree.
//
// Each thread takes a run of shards and adds up whole subtrees as it goes, so it holds a few
// partial gradients however many shards there are. The tree is the same for any team, and so is
// every rounding error.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/table.hpp"
#include "runtime/storage.hpp"
#include "runtime/team.hpp"

namespace schuss::detail {

inline constexpr std::size_t max_shards = 256;

/// A power of two, at most `batch`. `requested` is 0 or a power of two.
std::size_t shard_count(std::size_t batch, std::size_t parameters, std::size_t requested);

class ShardSums {
 public:
  ShardSums(std::size_t parameters, std::size_t threads, std::size_t shards);

  /// Calls add_gradient(shard, zeroed_gradient) for this thread's shards, in order.
  template <class AddGradient>
  void compute(Team team, std::size_t shards, AddGradient add_gradient) {
    std::size_t depth = 0;
    const auto [first, last] = run_of(team.rank, team.size, shards);
    for (std::size_t shard = first; shard < last; ++shard) {
      const std::span<float> gradient(buffer(team.rank, depth++), parameters_);
      std::ranges::fill(gradient, 0.0F);
      add_gradient(shard, gradient);
      // Join siblings, for as long as this shard ends a subtree that began on this thread.
      for (std::size_t span = 2; (shard + 1) % span == 0 && shard + 1 >= first + span; span *= 2) {
        --depth;
        float* left = buffer(team.rank, depth - 1);
        kernels_.add(left, left, buffer(team.rank, depth), parameters_);
      }
    }
  }

  /// After a barrier: elements [begin, end) of the whole sum.
  void total(std::size_t team_size, std::size_t shards, std::size_t begin, std::size_t end,
             float* sum) const;

 private:
  struct Run {
    std::size_t first, last;
  };
  static Run run_of(std::size_t rank, std::size_t team_size, std::size_t shards) {
    return {(rank * shards + team_size - 1) / team_size,
            ((rank + 1) * shards + team_size - 1) / team_size};
  }

  float* buffer(std::size_t rank, std::size_t depth) const {
    return reinterpret_cast<float*>(storage_.data()) + (rank * depth_ + depth) * stride_;
  }

  /// The buffer that holds the sum of shards [first, first + span), if one thread had them all.
  const float* finished(std::size_t team_size, std::size_t shards, std::size_t first,
                        std::size_t span) const;
  const float* subtree(std::size_t team_size, std::size_t shards, std::size_t first,
                       std::size_t span, std::size_t at, std::span<float> room) const;

  const Kernels& kernels_;
  std::size_t parameters_;
  std::size_t stride_;
  std::size_t depth_;
  ZeroedBytes storage_;
};

}  // namespace schuss::detail
