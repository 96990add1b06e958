#include "training/shards.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "runtime/dispatch.hpp"
#include "support/format.hpp"

namespace schuss::detail {
namespace {

constexpr std::size_t tile_bytes = 8192;

}  // namespace

ShardSums::ShardSums(Format format, std::size_t parameters, std::size_t threads, std::size_t shards)
    : kernels_(kernels()),
      format_(format),
      parameters_(parameters),
      stride_(round_up(parameters * item_bytes(format), cache_line)),
      // A run can climb and then descend the tree. Buffers that stay unused are never touched.
      depth_(std::min(shards, 2 * static_cast<std::size_t>(std::bit_width(shards)))),
      storage_(threads * depth_ * stride_),
      start_(storage_.data()) {}

std::byte* ShardSums::finished(Tree tree, std::size_t first, std::size_t span) const {
  const std::size_t rank = first * tree.team_size / tree.shards;
  const ShardRun run(rank, tree.team_size, tree.shards);
  if (first + span > run.last) return nullptr;
  // The thread's buffers hold the largest subtrees that fit in its run, from left to right.
  std::size_t depth = 0;
  for (std::size_t at = run.first; at < first; ++depth) {
    at += std::min(1UZ << std::countr_zero(at | tree.shards), std::bit_floor(run.last - at));
  }
  return buffer(rank, depth);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the tree, which is at most 8
const std::byte* ShardSums::subtree(Tree tree, std::size_t first, std::size_t span,
                                    std::size_t offset, std::size_t count, std::byte* room) const {
  if (const std::byte* whole = finished(tree, first, span)) return whole + offset;
  alignas(cache_line) std::array<std::byte, tile_bytes> right_room;
  const std::byte* left = subtree(tree, first, span / 2, offset, count, room);
  const std::byte* right =
      subtree(tree, first + span / 2, span / 2, offset, count, right_room.data());
  kernels_.add(room, left, format_, right, format_, count);
  return room;
}

void ShardSums::finish(std::size_t team_size, std::size_t shards, std::size_t begin,
                       std::size_t end) const {
  if (team_size == 1) return;
  const std::size_t item = item_bytes(format_);
  for (std::size_t at = begin; at < end; at += tile_bytes / item) {
    // The leftmost subtree is in the room already.
    subtree({team_size, shards}, 0, shards, at * item, std::min(tile_bytes / item, end - at),
            start_ + at * item);
  }
}

}  // namespace schuss::detail
