#include "training/shards.hpp"

#include <array>
#include <bit>

#include "runtime/dispatch.hpp"

namespace schuss::detail {
namespace {

constexpr std::size_t tile = 1024;

}  // namespace

std::size_t shard_count(std::size_t batch, std::size_t parameters, std::size_t requested) {
  if (requested != 0) return std::min(requested, std::bit_floor(batch));
  // A shard costs two passes over the parameters, so a larger model needs more samples in each.
  const std::size_t least_samples = std::clamp<std::size_t>(parameters / 512, 1, 32);
  const std::size_t affordable = std::max<std::size_t>(batch / least_samples, 2);
  return std::bit_floor(
      std::min({batch, affordable, std::max<std::size_t>(batch / 32, 8), max_shards}));
}

ShardSums::ShardSums(std::size_t parameters, std::size_t threads, std::size_t shards)
    : kernels_(kernels()),
      parameters_(parameters),
      stride_(round_up(parameters, cache_line / sizeof(float))),
      // A run can climb and then descend the tree. Buffers that stay unused are never touched.
      depth_(std::min<std::size_t>(shards, 2 * std::bit_width(shards))),
      storage_(threads * depth_ * stride_ * sizeof(float)) {}

const float* ShardSums::finished(std::size_t team_size, std::size_t shards, std::size_t first,
                                 std::size_t span) const {
  const std::size_t rank = first * team_size / shards;
  const Run run = run_of(rank, team_size, shards);
  if (first + span > run.last) return nullptr;
  // The thread's buffers hold the largest subtrees that fit in its run, from left to right.
  std::size_t depth = 0;
  for (std::size_t at = run.first; at < first; ++depth) {
    at += std::min(std::size_t{1} << std::countr_zero(at | shards), std::bit_floor(run.last - at));
  }
  return buffer(rank, depth);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the tree, which is at most 8
const float* ShardSums::subtree(std::size_t team_size, std::size_t shards, std::size_t first,
                                std::size_t span, std::size_t at, std::span<float> room) const {
  if (const float* whole = finished(team_size, shards, first, span)) return whole + at;
  alignas(cache_line) std::array<float, tile> right_room;
  const float* left = subtree(team_size, shards, first, span / 2, at, room);
  const float* right = subtree(team_size, shards, first + span / 2, span / 2, at,
                               std::span(right_room).first(room.size()));
  kernels_.add(room.data(), left, right, room.size());
  return room.data();
}

void ShardSums::total(std::size_t team_size, std::size_t shards, std::size_t begin, std::size_t end,
                      float* sum) const {
  for (std::size_t at = begin; at < end; at += tile) {
    const std::span<float> room(sum + at, std::min(tile, end - at));
    const float* result = subtree(team_size, shards, 0, shards, at, room);
    if (result != room.data()) std::copy_n(result, room.size(), room.begin());
  }
}

}  // namespace schuss::detail
