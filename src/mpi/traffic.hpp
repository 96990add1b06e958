// The messages of a sharded step. Each rank's shard is cut into the same number of buckets. In
// round k, every rank sends each owner its gradients for that owner's bucket k, and later gets the
// bucket's parameters back. Both go straight from and to the host's arrays.
#pragma once

#include <mpi.h>

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "mpi/partition.hpp"
#include "mpi/world.hpp"

namespace schuss::detail {

class Traffic {
 public:
  using Piece = Partition::Piece;

  /// `tensors` are the whole ones. Of those without a gradient, only `all_params` sends any.
  Traffic(const World& world, const std::vector<Tensor>& tensors, const Partition& partition,
          std::size_t bucket, bool all_params);

  std::size_t rounds() const { return rounds_; }
  std::span<const Piece> own_bucket(std::size_t round) const {
    return bucket(world_.rank(), round);
  }

  // None of these throws. Rounds go in order, and at most two of each kind are under way.

  void start_gradients(std::size_t round);
  /// Leaves `weight` times the sum over the ranks in this rank's own gradients.
  void finish_gradients(std::size_t round, double weight, const Threads& threads);
  void start_params(std::size_t round);
  void finish_params();

 private:
  enum class Kind : std::uint8_t { gradients, params };

  std::span<const Piece> bucket(std::size_t rank, std::size_t round) const;
  std::size_t gradient_bytes(std::span<const Piece> pieces) const;
  std::byte* inbox(std::size_t round, std::size_t sender) const;
  /// Starts to send or receive these pieces of the host's arrays, as one message.
  void transfer(Kind kind, bool sends, std::span<const Piece> pieces, std::size_t other,
                std::vector<MPI_Request>& requests);
  template <class T>
  void add_up(std::size_t round, const Piece& piece, std::size_t inbox_offset, std::size_t begin,
              std::size_t end, T weight) const;

  const World& world_;
  const std::vector<Tensor>& tensors_;
  std::size_t rounds_ = 0;
  std::vector<Piece> pieces_;
  /// Where each rank's each bucket begins in `pieces_`.
  std::vector<std::size_t> starts_;
  std::size_t inbox_bytes_ = 0;
  ZeroedBytes inboxes_;
  std::array<std::vector<MPI_Request>, 2> gradient_requests_;
  std::array<std::vector<MPI_Request>, 2> param_requests_;
  std::vector<int> lengths_;
  std::vector<MPI_Aint> addresses_;
};

}  // namespace schuss::detail
