#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>

#include "schuss/sampler.hpp"

namespace schuss::detail {

/// Far past any data set. It refuses a negative count that has wrapped round, and times the most
/// shards it does not overflow.
inline constexpr std::size_t max_samples = 1UZ << 55;

/// The most samples in one call of an objective, so that memory does not grow with the batch.
inline constexpr std::size_t samples_per_call = 1024;

/// An epoch of a sampler's batches, or the one batch that a Trainer was given.
class Batches {
 public:
  Batches(const Sampler& sampler, std::int64_t epoch)
      : sampler_(&sampler),
        epoch_(epoch),
        count_(sampler.batches_per_epoch()),
        full_size_(sampler.batch_size(0)),
        last_size_(sampler.batch_size(count_ - 1)) {}
  /// Null `given` stands for samples 0 to size - 1.
  Batches(const std::size_t* given, std::size_t size)
      : given_(given), full_size_(size), last_size_(size) {}

  std::int64_t count() const { return count_; }
  std::size_t size(std::int64_t position) const {
    return position + 1 == count_ ? last_size_ : full_size_;
  }

  void fill(std::int64_t position, std::size_t first, std::span<std::size_t> samples) const {
    if (sampler_ != nullptr) {
      sampler_->fill(epoch_, position, first, samples);
    } else if (given_ != nullptr) {
      std::copy_n(given_ + first, samples.size(), samples.begin());
    } else {
      std::ranges::iota(samples, first);
    }
  }

 private:
  const Sampler* sampler_ = nullptr;
  const std::size_t* given_ = nullptr;
  std::int64_t epoch_ = 0;
  std::int64_t count_ = 1;
  std::size_t full_size_;
  std::size_t last_size_;
};

/// Entries [first, last) of the batch at `position`.
struct Piece {
  std::int64_t position = -1;
  std::size_t first = 0;
  std::size_t last = 0;

  /// What fits in one call.
  Piece head() const { return {position, first, std::min(last, first + samples_per_call)}; }
  bool operator==(const Piece&) const = default;
};

/// Draws one thread's samples a call ahead of their use, so that their rows can be prefetched.
class SampleFeed {
 public:
  explicit SampleFeed(const Batches& batches) : batches_(batches) {}

  /// Calls visit(samples, upcoming) for `piece`, a call's worth at a time. `after` is the piece
  /// that this thread will have next, or an empty one.
  template <class Visit>
  void for_calls(Piece piece, const Piece& after, Visit visit) {
    while (piece.first < piece.last) {
      const Piece now = piece.head();
      piece.first = now.last;
      if (now != drawn_) draw(now);
      const std::span<const std::size_t> samples = drawn();
      turn_ ^= 1;
      draw((piece.first < piece.last ? piece : after).head());
      visit(samples, drawn());
    }
  }

 private:
  std::span<std::size_t> drawn() { return {buffers_[turn_], drawn_.last - drawn_.first}; }
  void draw(const Piece& piece) {
    drawn_ = piece;
    if (piece.first < piece.last) batches_.fill(piece.position, piece.first, drawn());
  }

  const Batches& batches_;
  Piece drawn_;
  std::size_t turn_ = 0;
  std::size_t buffers_[2][samples_per_call];
};

}  // namespace schuss::detail
