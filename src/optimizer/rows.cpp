#include "optimizer/rows.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/ranges.hpp"
#include "optimizer/operands.hpp"
#include "rules/catalog.hpp"
#include "simd/prefetch.hpp"
#include "support/check.hpp"
#include "support/format.hpp"
#include "support/hash.hpp"

namespace schuss::detail {
namespace {

constexpr std::size_t copied_at_once = 512;
/// A row this long, with its state, takes longer to copy than a call of the kernel does.
constexpr std::size_t long_row = 32;
/// In elements, for such rows.
constexpr std::size_t prefetch_distance = 1024;

std::size_t bytes_before(Format format, std::size_t index) {
  return item_count(format, index) * item_bytes(format);
}

}  // namespace

template <class Visit>
void RowStep::for_runs(std::size_t begin, std::size_t end, Visit visit) const {
  std::size_t column = begin % row_size_;
  for (std::size_t slot = begin / row_size_, at = begin; at < end; ++slot, column = 0) {
    const std::size_t count = std::min(row_size_ - column, end - at);
    visit(slot, column, at, count);
    at += count;
  }
}

ArrayView RowStep::plan(const Operands& operands, const Rule& rule, std::size_t row_size,
                        ArrayView values) {
  layout_ = state_layout(rule);
  values_ = values;
  format_ = working_format(operands.param_format);
  row_size_ = row_size;
  shares_state_ = layout_[0].per_row && row_size > 1;
  lazy_ = indices && is_lazy(rule, operands.average != nullptr);
  if (!indices) return values;

  const auto is_q8 = [&](const StateArray& array) {
    return array.format(operands.state_format) == Format::q8;
  };
  if (lazy_ && row_size % Q8Block::size != 0 && std::ranges::any_of(layout_, is_q8)) {
    fail("row_size is ", row_size,
         "; with a sparse gradient and q8 state it must be a multiple of 128");
  }
  const std::size_t row_count = operands.size / row_size;  // NOLINT(clang-analyzer-core.DivideZero)
  for (std::size_t entry = 0; entry < indices->size(); ++entry) {
    if (static_cast<std::size_t>((*indices)[entry]) >= row_count) {
      fail("rows[", entry, "] is ", (*indices)[entry], "; it must be at least 0 and below ",
           row_count);
    }
  }

  if (lazy_) find_distinct_rows();
  const std::size_t most_bytes = (lazy_ ? values.size() : operands.size) * item_bytes(format_);
  if (most_bytes > sums_capacity_) {
    sums_ = ZeroedBytes(most_bytes + most_bytes / 4);
    sums_capacity_ = most_bytes + most_bytes / 4;
  }
  return {sums_.data(), (lazy_ ? rows_.size() : row_count) * row_size, format_};
}

void RowStep::find_distinct_rows() {
  // Open addressing, at most an eighth full.
  const Indices given = *indices;
  const int bits = std::bit_width(given.size()) + 3;
  slot_table_.assign(1UZ << bits, none);
  rows_.resize(given.size());
  slots_.resize(given.size());
  std::uint32_t count = 0;
  for (std::size_t entry = 0; entry < given.size(); ++entry) {
    // An empty place stands for the next slot, which holds this row already. So only a collision
    // branches, and not whether the row is new.
    const std::size_t row = rows_[count] = static_cast<std::size_t>(given[entry]);
    std::size_t place = (row ^ row >> 15) * golden_ratio >> (64 - bits);
    while (rows_[std::min(slot_table_[place], count)] != row)
      place = (place + 1) & (slot_table_.size() - 1);
    const std::uint32_t slot = slots_[entry] = slot_table_[place] =
        std::min(slot_table_[place], count);
    count += slot == count ? 1 : 0;
  }
  rows_.resize(count);
}

void RowStep::sum(const Kernels& kernels, std::size_t begin, std::size_t end,
                  bool zero_values) const {
  if (!indices) return;
  const Format given = values_.format();
  const bool single_floats = row_size_ == 1 && given == Format::f32 && format_ == Format::f32;
  std::byte* sums = sums_.data();
  std::memset(address(sums, format_, begin), 0, bytes_before(format_, end - begin));
  for (std::size_t entry = 0; entry < indices->size(); ++entry) {
    const std::size_t start =
        (lazy_ ? slots_[entry] : static_cast<std::size_t>((*indices)[entry])) * row_size_;
    const std::size_t from = std::max(start, begin);
    const std::size_t to = std::min(start + row_size_, end);
    if (from >= to) continue;
    if (single_floats) {
      float& value = static_cast<float*>(const_cast<void*>(values_.data()))[entry];
      reinterpret_cast<float*>(sums)[start] += value;
      if (zero_values) value = 0;
    } else {
      void* total = address(sums, format_, from);
      void* values = address(values_.data(), given, entry * row_size_ + from - start);
      kernels.add(total, total, format_, values, given, to - from);
      if (zero_values) std::memset(values, 0, bytes_before(given, to - from));
    }
  }
}

/// Contiguous copies of some slots' arrays.
class RowStep::Tile {
 public:
  Tile(const RowStep& step, const Operands& tensor)
      : step_(step), tensor_(tensor), operands_(tensor) {
    for_arrays(operands_, step.shares_state_ ? nullptr : &step.layout_,
               [&](auto*& pointer, Format format, bool is_written) {
                 arrays_[count_] = {address(pointer, format, 0), format, is_written};
                 pointer = buffers_[count_++].data();
               });
    if (step.shares_state_) operands_.state[0] = buffers_[count_].data();
  }

  /// Steps elements [begin, end) of the slots, at most copied_at_once. The rows go on to `horizon`.
  std::size_t update(const Kernels& kernels, const Recipe& recipe, std::size_t begin,
                     std::size_t end, std::size_t horizon) {
    transfer(end, std::min(end + copied_at_once, horizon), false,
             [](std::byte*, const std::byte* stored, std::size_t bytes) {
               prefetch_bytes(stored, bytes);
             });
    transfer(begin, end, false, [](std::byte* copy, const std::byte* stored, std::size_t bytes) {
      std::memcpy(copy, stored, bytes);
    });
    if (step_.shares_state_) {
      step_.for_runs(end, std::min(end + copied_at_once, horizon), [&](std::size_t slot, auto...) {
        prefetch_at(address(tensor_.state[0], step_.format_, step_.row_of(slot)));
      });
      spread_row_state(kernels, recipe, begin, end);
    }
    operands_.grads = address(tensor_.grads, tensor_.grad_format, begin);
    operands_.offset = tensor_.offset + begin;
    const std::size_t held_back = kernels.update(operands_, recipe, 0, end - begin, operands_);
    transfer(begin, end, true, [](const std::byte* copy, std::byte* stored, std::size_t bytes) {
      std::memcpy(stored, copy, bytes);
    });
    return held_back;
  }

 private:
  struct Array {
    std::byte* data;
    Format format;
    bool is_written;
  };
  static constexpr std::size_t max_arrays = 6 + max_state_arrays;

  template <class Move>
  void transfer(std::size_t begin, std::size_t end, bool only_written, Move move) {
    for (std::size_t k = 0; k < count_; ++k) {
      const auto [data, format, is_written] = arrays_[k];
      if (only_written && !is_written) continue;
      if (step_.row_size_ == 1 && format == Format::f32) {
        // A sparse feature's row is one float, which is not worth a call.
        const std::size_t* rows = step_.rows_.data();
        std::byte* copy = buffers_[k].data();
        for (std::size_t at = begin; at < end; ++at, copy += sizeof(float))
          move(copy, data + rows[at] * sizeof(float), sizeof(float));
        continue;
      }
      // Runs of q8 are whole blocks.
      const int shift = format == Format::q8 ? std::countr_zero(Q8Block::size) : 0;
      const auto bytes = [shift, item = item_bytes(format)](std::size_t elements) {
        return (elements >> shift) * item;
      };
      step_.for_runs(begin, end,
                     [&, stored = data, copy = buffers_[k].data()](
                         std::size_t slot, std::size_t column, std::size_t at, std::size_t count) {
                       move(copy + bytes(at - begin),
                            stored + bytes(step_.row_of(slot) * step_.row_size_ + column),
                            bytes(count));
                     });
    }
  }

  /// Updates the accumulator of each row that begins here, and gives each element its row's.
  void spread_row_state(const Kernels& kernels, const Recipe& recipe, std::size_t begin,
                        std::size_t end) {
    const std::size_t row_size = step_.row_size_;
    const auto spread = [&]<class T>(T* accumulators) {
      step_.for_runs(
          begin, end, [&](std::size_t slot, std::size_t column, std::size_t at, std::size_t count) {
            if (column == 0) {
              const std::size_t row = step_.row_of(slot);
              Operands whole = tensor_;
              skip(whole, nullptr, row * row_size, at);
              row_state_ =
                  accumulators[row] + kernels.measure(whole, recipe, 0, row_size).direction /
                                          static_cast<double>(row_size);
              // If it overflows, the guard holds the whole row back.
              if (std::isfinite(static_cast<T>(row_state_)))
                accumulators[row] = static_cast<T>(row_state_);
            }
            std::fill_n(static_cast<T*>(operands_.state[0]) + (at - begin), count,
                        static_cast<T>(row_state_));
          });
    };
    if (step_.format_ == Format::f64) return spread(static_cast<double*>(tensor_.state[0]));
    spread(static_cast<float*>(tensor_.state[0]));
  }

  alignas(cache_line)
      std::array<std::array<std::byte, copied_at_once * sizeof(double)>, max_arrays> buffers_;
  const RowStep& step_;
  const Operands& tensor_;
  Operands operands_;
  std::array<Array, max_arrays> arrays_;
  std::size_t count_ = 0;
  double row_state_ = 0;
};

std::size_t RowStep::update_in_place(const Kernels& kernels, const Operands& operands,
                                     const Recipe& recipe, std::size_t first,
                                     std::size_t last) const {
  // Each row's arrays are found once, when it is prefetched.
  std::array<Operands, 2 * prefetch_distance / long_row> ring;
  const std::size_t distance = std::max<std::size_t>(prefetch_distance / row_size_, 1);
  const auto find = [&](std::size_t slot) -> const Operands& {
    Operands& row = ring[slot % ring.size()] = operands;
    skip(row, &layout_, rows_[slot] * row_size_, slot * row_size_);
    return row;
  };
  for (std::size_t slot = first; slot < std::min(first + distance, last); ++slot) find(slot);
  std::size_t held_back = 0;
  for (std::size_t slot = first; slot < last; ++slot) {
    const Operands& row = ring[slot % ring.size()];
    held_back += kernels.update(row, recipe, 0, row_size_,
                                slot + distance < last ? find(slot + distance) : row);
  }
  return held_back;
}

std::size_t RowStep::update(const Kernels& kernels, const Operands& operands, const Recipe& recipe,
                            std::size_t begin, std::size_t end) const {
  if (!lazy_ && !shares_state_) return kernels.update(operands, recipe, begin, end, operands);
  const std::size_t last = round_up(end, row_size_);
  if (!shares_state_ && row_size_ >= long_row && array_count(layout_) != 0) {
    return update_in_place(kernels, operands, recipe, round_up(begin, row_size_) / row_size_,
                           last / row_size_);
  }
  Recipe own = recipe;
  if (shares_state_) own.formula = 1;
  Tile tile(*this, operands);
  std::size_t held_back = 0;
  for (std::size_t at = round_up(begin, row_size_); at < last; at += copied_at_once) {
    held_back += tile.update(kernels, own, at, std::min(at + copied_at_once, last), last);
  }
  return held_back;
}

}  // namespace schuss::detail
