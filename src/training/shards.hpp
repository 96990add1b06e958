// A batch's gradient, as the sum of its shards' over one fixed binary tree.
//
// Each thread takes a run of shards and adds up whole subtrees as it goes, so it holds a few
// partial gradients however many shards there are. The tree is the same for any team, and so is
// every rounding error.
#pragma once

#include <cstddef>

#include "kernels/table.hpp"
#include "runtime/storage.hpp"
#include "runtime/team.hpp"

namespace schuss::detail {

inline constexpr std::size_t max_shards = 256;

/// The shards [first, last) that one thread takes.
struct ShardRun {
  ShardRun(std::size_t rank, std::size_t team_size, std::size_t shards) : last(shards) {
    if (team_size == 1) return;
    first = (rank * shards + team_size - 1) / team_size;
    last = ((rank + 1) * shards + team_size - 1) / team_size;
  }

  std::size_t first = 0;
  std::size_t last;
};

/// `shards` is always a power of two.
class ShardSums {
 public:
  ShardSums(Format format, std::size_t parameters, std::size_t threads, std::size_t shards);

  /// Calls write_gradient(shard, buffer) for this thread's shards, in order.
  template <class WriteGradient>
  void compute(Team team, std::size_t shards, WriteGradient write_gradient) const {
    std::size_t depth = 0;
    const ShardRun run(team.rank, team.size, shards);
    for (std::size_t shard = run.first; shard < run.last; ++shard) {
      write_gradient(shard, buffer(team.rank, depth++));
      // Join siblings, for as long as this shard ends a subtree that began on this thread.
      for (std::size_t span = 2; ((shard + 1) & (span - 1)) == 0 && shard + 1 >= run.first + span;
           span *= 2) {
        --depth;
        std::byte* left = buffer(team.rank, depth - 1);
        kernels_.add(left, left, format_, buffer(team.rank, depth), format_, parameters_);
      }
    }
  }

  /// After a barrier: completes elements [begin, end) of total().
  void finish(std::size_t team_size, std::size_t shards, std::size_t begin, std::size_t end) const;

  /// The leading thread's first buffer, so that a team of one has nothing to copy.
  MutableArray total() const { return {buffer(0, 0), parameters_, format_}; }

 private:
  struct Tree {
    std::size_t team_size;
    std::size_t shards;
  };

  std::byte* buffer(std::size_t rank, std::size_t depth) const {
    return start_ + (rank * depth_ + depth) * stride_;
  }

  /// The buffer that holds the sum of shards [first, first + span), if one thread had them all.
  std::byte* finished(Tree tree, std::size_t first, std::size_t span) const;
  /// `count` elements of that sum, from byte `offset` of a buffer: in that buffer, or in `room`.
  const std::byte* subtree(Tree tree, std::size_t first, std::size_t span, std::size_t offset,
                           std::size_t count, std::byte* room) const;

  const Kernels& kernels_;
  Format format_;
  std::size_t parameters_;
  std::size_t stride_;
  std::size_t depth_;
  ZeroedBytes storage_;
  std::byte* start_;
};

}  // namespace schuss::detail
