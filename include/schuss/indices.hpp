#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <ranges>

namespace schuss {

// clang-format off
/// A vector, array or span of int32, or of 64-bit integers, that outlives its expression.
template <class R, class T = std::ranges::range_value_t<R>>
concept BorrowedIndices = std::ranges::contiguous_range<R> && std::ranges::borrowed_range<R> &&
    std::integral<T> && (sizeof(T) == 8 || std::same_as<T, std::int32_t>);
// clang-format on

/// A borrowed array of indices of either width.
class Indices {
 public:
  Indices() = default;
  template <BorrowedIndices R>
  Indices(R&& range)
      : data_(std::ranges::data(range)),
        size_(std::ranges::size(range)),
        wide_(sizeof(std::ranges::range_value_t<R>) == 8) {}

  std::size_t size() const { return size_; }
  const void* address(std::size_t i) const {
    return static_cast<const char*>(data_) + i * (wide_ ? 8 : 4);
  }

  std::int64_t operator[](std::size_t i) const {
    if (!wide_) return static_cast<const std::int32_t*>(data_)[i];
    std::int64_t index = 0;
    std::memcpy(&index, address(i), sizeof index);
    return index;
  }

 private:
  const void* data_ = nullptr;
  std::size_t size_ = 0;
  bool wide_ = false;
};

}  // namespace schuss
