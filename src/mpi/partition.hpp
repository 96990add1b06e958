// Which rank owns which elements. The tensors lie end to end, and each rank owns an even stretch,
// so it has at most one piece of each.
#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>
#include <vector>

#include "optimizer/engine.hpp"
#include "schuss/mpi.hpp"

namespace schuss::detail {

class Partition {
 public:
  struct Piece {
    std::size_t tensor;
    std::size_t begin;
    std::size_t end;
  };

  Partition() = default;

  /// Cuts fall between q8 blocks, and between rows.
  Partition(const std::vector<Tensor>& tensors, std::size_t ranks) : pieces_(ranks) {
    std::size_t total = 0;
    for (const Tensor& tensor : tensors) total += tensor.operands.size;
    std::size_t start = 0;
    std::size_t rank = 0;
    for (std::size_t index = 0; index < tensors.size(); start += tensors[index++].operands.size) {
      const std::size_t size = tensors[index].operands.size;
      const std::size_t granule = std::lcm(Q8Block::size, tensors[index].row_size);
      for (std::size_t begin = 0; begin < size;) {
        const std::size_t border = std::max(share_begin(total, rank + 1, ranks), start) - start;
        const std::size_t end = std::min(size, round_up(border, granule));
        if (begin < end) pieces_[rank].push_back({index, begin, end});
        begin = std::max(begin, end);
        if (begin < size) ++rank;
      }
    }
  }

  std::span<const Piece> pieces(std::size_t rank) const { return pieces_[rank]; }

  mpi::Shard shard(std::size_t rank, std::size_t tensor) const {
    const auto found = std::ranges::lower_bound(pieces_[rank], tensor, {}, &Piece::tensor);
    if (found == pieces_[rank].end() || found->tensor != tensor) return {};
    return {found->begin, found->end};
  }

 private:
  std::vector<std::vector<Piece>> pieces_;
};

}  // namespace schuss::detail
