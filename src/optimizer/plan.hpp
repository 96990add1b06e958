#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "kernels/table.hpp"
#include "runtime/team.hpp"

namespace schuss::detail {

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

    std::size_t chunk_count() const { return (size + chunk_size - 1) / chunk_size; }
  };

  /// Keeps the memory, so that planning again allocates nothing.
  void clear() {
    entries_.clear();
    length_ = chunk_count_ = 0;
  }
  void reserve(std::size_t tensors) { entries_.reserve(tensors); }

  void append(std::size_t tensor, std::size_t group, std::size_t size, bool by_rows = false) {
    entries_.push_back({tensor, group, size, by_rows, length_, chunk_count_});
    length_ += size + cost_of_a_tensor;
    chunk_count_ += entries_.back().chunk_count();
  }

  std::span<const Entry> entries() const { return entries_; }
  std::size_t chunk_count() const { return chunk_count_; }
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
      if (at <= entry.start) return std::size_t{0};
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

 private:
  std::vector<Entry> entries_;
  std::size_t length_ = 0;
  std::size_t chunk_count_ = 0;
};

}  // namespace schuss::detail
