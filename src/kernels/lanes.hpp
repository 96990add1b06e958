// Every header in this folder but the two tables and ranges.hpp is compiled once for each target,
// after the target's header from simd/ has defined Vector. All of it has internal linkage.
#pragma once

#include <cstddef>
#include <cstdint>

#include "simd/prefetch.hpp"
#include "simd/scalar.hpp"

namespace schuss::detail {
namespace {

/// As many elements as several arrays can keep in L1 between one loop and the next.
inline constexpr std::size_t tile_size = 1024;

/// How far ahead a loop prefetches each array. Any further, and its requests wait for one another.
inline constexpr std::size_t bytes_ahead = Vector<float>::width < 16 ? 2048 : 4096;

/// The 32-bit integers with as many lanes as V.
template <class V>
using BitsOf = typename V::template With<std::uint32_t>;

template <class V>
BitsOf<V> bits_of(V value) {
  return value.template as<std::uint32_t>();
}

template <class Bits>
auto float_of(Bits bits) {
  return bits.template as<float>();
}

/// Calls body(V(), i) for whole vectors of T, and then for each element that is left.
template <class T, class Body>
[[gnu::always_inline]] inline void for_lanes(std::size_t size, Body body) {
  constexpr std::size_t width = Vector<T>::width;
  std::size_t i = 0;
#pragma GCC unroll 2
  for (; i + width <= size; i += width) body(Vector<T>(), i);
  if constexpr (width > 1) {
#pragma GCC unroll 1
    for (; i < size; ++i) body(Scalar<T>(), i);
  }
}

constexpr std::size_t smaller(std::size_t a, std::size_t b) { return a < b ? a : b; }

template <class T>
T* element(void* array, std::size_t index) {
  return static_cast<T*>(array) + index;
}

template <class T>
const T* element(const void* array, std::size_t index) {
  return static_cast<const T*>(array) + index;
}

}  // namespace
}  // namespace schuss::detail
