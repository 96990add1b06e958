#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>

#include "support/hash.hpp"

namespace schuss::detail {

/// Maps 64 random bits to [0, count), with a bias of at most count / 2^64.
inline std::uint64_t scale_to(std::uint64_t random, std::uint64_t count) {
  __extension__ using Wide = unsigned __int128;
  return static_cast<std::uint64_t>(Wide{random} * count >> 64);
}

/// A random permutation of [0, size) whose entries are computed one at a time.
///
/// An index is a row and a column of a nearly square grid. Each round shifts the row by a hash of
/// the column and then the column by a hash of the row, which is reversible (a Feistel network).
/// The few results that fall past the end go round again.
class Permutation {
 public:
  Permutation(std::size_t size, std::uint64_t key)
      : size_(size),
        column_bits_(std::bit_width(size) / 2),
        rows_(((size - 1) >> column_bits_) + 1),
        key_(key) {}

  /// Writes the entries from number `first` on.
  void fill(std::size_t first, std::span<std::size_t> entries) const {
    if (size_ <= small_size) return fill_small(first, entries);
    std::array<std::uint64_t, 2 * rounds> keys{};
    for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = random_at(key_, i);
    std::ranges::iota(entries, first);
    // Round by round, so that the work on different entries overlaps.
    for (std::size_t round = 0; round < rounds; ++round) {
      for (std::size_t& entry : entries) entry = mix(entry, keys[2 * round], keys[2 * round + 1]);
    }
    for (std::size_t& entry : entries) {
      while (entry >= size_) {
        for (std::size_t round = 0; round < rounds; ++round)
          entry = mix(entry, keys[2 * round], keys[2 * round + 1]);
      }
    }
  }

 private:
  static constexpr std::size_t rounds = 3;
  /// A grid this small mixes poorly, and an exact shuffle of it is quick.
  static constexpr std::size_t small_size = 64;

  static std::uint64_t hash(std::uint64_t value, std::uint64_t key) {
    const std::uint64_t spread = (value + key) * golden_ratio;
    return (spread ^ spread >> 32) * 0xBF58476D1CE4E5B9;
  }

  std::size_t mix(std::size_t index, std::uint64_t row_key, std::uint64_t column_key) const {
    const std::uint64_t column_mask = (std::uint64_t{1} << column_bits_) - 1;
    const std::uint64_t column = index & column_mask;
    std::uint64_t row = (index >> column_bits_) + scale_to(hash(column, row_key), rows_);
    row = std::min(row, row - rows_);  // Modulo rows_, by unsigned wrap-around.
    return row << column_bits_ | ((column + (hash(row, column_key) >> 32)) & column_mask);
  }

  void fill_small(std::size_t first, std::span<std::size_t> entries) const {
    std::array<std::uint8_t, small_size> order{};
    std::ranges::iota(order, std::uint8_t{0});
    for (std::size_t i = 0; i < first + entries.size(); ++i) {
      std::swap(order[i], order[i + scale_to(random_at(key_, i), size_ - i)]);
    }
    std::copy_n(order.data() + first, entries.size(), entries.begin());
  }

  std::size_t size_;
  int column_bits_;
  std::uint64_t rows_;
  std::uint64_t key_;
};

}  // namespace schuss::detail
