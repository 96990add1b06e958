#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "kernels/table.hpp"
#include "runtime/team.hpp"

namespace schuss::detail {

struct Tensor;

/// One chunk's part of the norms.
struct Partial {
  double grads;
  /// For a rule that takes the norms of each tensor.
  SumsOfSquares measured;
  /// For the norm over all tensors, where the gradients are clamped or given decay.
  double conditioned;
};

/// What the tensors of a step have among them.
struct Census {
  /// Elements, weighted by what each costs.
  std::size_t work = 0;
  /// A tensor whose gradient cannot be zeroed.
  const Tensor* const_gradient = nullptr;
  /// Some tensors are stepped by rows. Their indices may change, so each step plans anew.
  bool rows = false;
  /// Some have an average that this step starts, if it is not skipped.
  bool new_averages = false;
  bool tensor_norms = false;
  bool global_norm = false;
  /// The global norm is of gradients with weight decay in them.
  bool global_norm_decayed = false;
};

/// The tensors of a step laid end to end, so that threads can take even shares of their elements.
class Plan {
 public:
  /// What starting on a tensor costs, in elements.
  static constexpr std::size_t cost_of_a_tensor = 128;

  struct Entry {
    std::size_t tensor;
    std::size_t group;
    std::size_t size;
    /// `size` counts the elements of the tensor's RowStep.
    bool by_rows;
    /// Where the tensor begins on the line of all work, and among all chunks.
    std::size_t start;
    std::size_t first_chunk;
    std::size_t chunks;
  };

  Plan() = default;
  /// Borrows room for every entry and every chunk, so that planning allocates nothing.
  Plan(Entry* entries, Partial* partials) : entries_(entries, 0UZ), partials_(partials) {}

  void append(std::size_t tensor, std::size_t group, std::size_t size, std::size_t chunks,
              bool by_rows) {
    entries_ = {entries_.data(), entries_.size() + 1};
    entries_.back() = {tensor, group, size, by_rows, length_, chunk_count_, chunks};
    length_ += size + cost_of_a_tensor;
    chunk_count_ += chunks;
  }

  std::span<const Entry> entries() const { return entries_; }
  std::span<Partial> partials() const { return {partials_, chunk_count_}; }
  std::span<Partial> partials(const Entry& entry) const {
    return {partials_ + entry.first_chunk, entry.chunks};
  }
  /// The entry `distance` after this one, or else the last.
  const Entry& after(const Entry& entry, std::size_t distance) const {
    return entries_[std::min(static_cast<std::size_t>(&entry - entries_.data()) + distance,
                             entries_.size() - 1)];
  }

  /// Calls visit(entry, begin, end) for each piece of share `part`. Tensors are cut only at
  /// multiples of `granule`, a power of two.
  template <class Visit>
  void for_share(std::size_t part, std::size_t parts, std::size_t granule, Visit visit) const {
    if (part >= parts || entries_.empty()) return;
    const std::size_t from = part == 0 ? 0 : share_begin(length_, part, parts);
    const std::size_t to = part + 1 == parts ? length_ : share_begin(length_, part + 1, parts);
    const auto cut = [granule](const Entry& entry, std::size_t at) {
      if (at <= entry.start) return 0UZ;
      if (at >= entry.start + entry.size) return entry.size;
      return std::min(entry.size, (at - entry.start + granule / 2) & ~(granule - 1));
    };
    for (auto entry = std::ranges::upper_bound(entries_, from, {}, &Entry::start) - 1;
         entry != entries_.end() && entry->start < to; ++entry) {
      const std::size_t begin = cut(*entry, from);
      const std::size_t end = cut(*entry, to);
      if (begin < end) visit(*entry, begin, end);
    }
  }

  Census census;

 private:
  std::span<Entry> entries_;
  Partial* partials_ = nullptr;
  std::size_t length_ = 0;
  std::size_t chunk_count_ = 0;
};

}  // namespace schuss::detail
