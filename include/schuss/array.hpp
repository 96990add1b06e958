// Borrowed views of the caller's arrays, with the element type as a run-time value.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <type_traits>

#include "schuss/error.hpp"
#include "schuss/half.hpp"

namespace schuss {

/// How an array's elements are stored.
enum class Format : std::uint8_t {
  f32,
  f64,
  bf16,
  fp16,
  q8,        ///< Q8Block; for optimizer state only.
  low_bits,  ///< std::int16_t: the 16 bits of a float that a bf16 parameter lacks.
};

/// Optimizer state is f32, bf16 or q8. Double parameters have f64 state.
using StateFormat = Format;

/// 128 elements of 8-bit state. All zero bytes decode to zeros.
struct Q8Block {
  static constexpr std::size_t size = 128;
  /// The number of blocks that hold `elements` elements.
  static constexpr std::size_t count(std::size_t elements) { return (elements + size - 1) / size; }

  float scale;
  std::array<std::uint8_t, size> codes;
};

/// `FormatOf<T>::value` is the format of an array of T.
template <class T>
struct FormatOf {};
template <>
struct FormatOf<float> : std::integral_constant<Format, Format::f32> {};
template <>
struct FormatOf<double> : std::integral_constant<Format, Format::f64> {};
template <>
struct FormatOf<bf16> : std::integral_constant<Format, Format::bf16> {};
template <>
struct FormatOf<fp16> : std::integral_constant<Format, Format::fp16> {};
template <>
struct FormatOf<Q8Block> : std::integral_constant<Format, Format::q8> {};
template <>
struct FormatOf<std::int16_t> : std::integral_constant<Format, Format::low_bits> {};

// clang-format off
/// A vector, array or span of a known element type that outlives the expression it stands in.
template <class R>
concept BorrowedArray = std::ranges::contiguous_range<R> && std::ranges::borrowed_range<R> &&
                        requires { FormatOf<std::ranges::range_value_t<R>>::value; };

template <class R>
concept WritableArray = BorrowedArray<R> &&
    !std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<R>>>;
// clang-format on

/// A span of const elements that cannot be made from a temporary container.
template <class T>
struct Borrowed : std::span<const T> {
  Borrowed() = default;
  // clang-format off
  template <std::ranges::borrowed_range R>
    requires std::is_convertible_v<R&, std::span<const T>>
  Borrowed(R&& range) : std::span<const T>(range) {}
  // clang-format on
};

/// An array that schuss reads. It remembers whether it may be written, for `zero_grad`.
class ArrayView {
 public:
  /// No array.
  ArrayView() = default;
  template <BorrowedArray R>
  ArrayView(R&& range)
      : ArrayView(std::ranges::data(range), std::ranges::size(range),
                  FormatOf<std::ranges::range_value_t<R>>::value) {}
  /// `size` counts items of the format's type: blocks for q8, elements otherwise.
  ArrayView(const void* data, std::size_t size, Format format)
      : data_(data), size_(size), format_(format), present_(true) {}
  ArrayView(void* data, std::size_t size, Format format)
      : data_(data), size_(size), format_(format), present_(true), writable_(true) {}

  const void* data() const { return data_; }
  std::size_t size() const { return size_; }
  Format format() const { return format_; }
  bool present() const { return present_; }
  bool writable() const { return writable_; }
  /// Whether they are the same array, seen the same way.
  bool operator==(const ArrayView&) const = default;

  template <class T>
  std::span<const T> as() const {
    if (format_ != FormatOf<T>::value) throw Error("as<T>(): T must be the array's element type");
    return {static_cast<const T*>(data_), size_};
  }

 private:
  const void* data_ = nullptr;
  std::size_t size_ = 0;
  Format format_ = Format::f32;
  bool present_ = false;
  bool writable_ = false;
};

/// An array that schuss writes.
class MutableArray : public ArrayView {
 public:
  MutableArray() = default;
  template <WritableArray R>
  MutableArray(R&& range) : ArrayView(range) {}
  MutableArray(void* data, std::size_t size, Format format) : ArrayView(data, size, format) {}

  void* data() const { return const_cast<void*>(ArrayView::data()); }
};

/// One side of a box constraint: a number, or an array in the parameters' format.
struct Bound {
  Bound(double all) : value(all) {}
  Bound(ArrayView each) : values(each) {}
  template <BorrowedArray R>
  Bound(R&& each) : values(each) {}

  double value = 0;
  ArrayView values;
};

/// How 16-bit parameters keep updates that are smaller than their last place.
enum class Rounding : std::uint8_t {
  master,      ///< Train a float32 master exactly: 2 more bytes an element for bf16, 4 for fp16.
  stochastic,  ///< Round up or down at random, without bias. Costs no memory.
};

}  // namespace schuss
