// Sums whose order depends on element indices alone, never on the vector width.
#pragma once

#include "kernels/access.hpp"
#include "kernels/lanes.hpp"

namespace schuss::detail {
namespace {

/// Elements are summed in groups of this many, and those left over one by one.
inline constexpr std::size_t group_size = 32;

/// Element i of each group goes to running sum i, and the sums are then folded in halves. In
/// double, the square of any float is exact and no count of them overflows.
class SquareSum {
  using Wide = Vector<double>;

 public:
  SquareSum() {
#pragma GCC unroll 32
    for (Wide& sum : sums_) sum = 0.0;
  }

  /// `size` is in whole groups.
  template <class T>
  [[gnu::flatten, gnu::noinline]] void add_groups(const T* values, std::size_t size) {
    SquareSum sum = *this;
    for (std::size_t i = 0; i != size; i += group_size) sum.add_group(values + i);
    *this = sum;
  }

  template <class T>
  [[gnu::always_inline]] void add_group(const T* group) {
#pragma GCC unroll 32
    for (std::size_t k = 0; k < vectors; ++k) {
      const Wide value = Wide::load(group + k * Wide::width);
      sums_[k] = fma(value, value, sums_[k]);
    }
  }

  [[gnu::always_inline]] double total() const {
    double lanes[Wide::width];
    fold<vectors>(sums_).store(lanes);
    return fold<Wide::width>(lanes);
  }

 private:
  template <std::size_t Count, class T>
  [[gnu::always_inline]] static T fold(const T* terms) {
    if constexpr (Count == 1) {
      return terms[0];
    } else {
      T halves[Count / 2];
#pragma GCC unroll 16
      for (std::size_t k = 0; k < Count / 2; ++k) halves[k] = terms[k] + terms[k + Count / 2];
      return fold<Count / 2>(halves);
    }
  }

  static constexpr std::size_t vectors = group_size / Wide::width;
  Wide sums_[vectors];
};

/// What a rule with a norm measures.
struct RunningSquares {
  SquareSum direction;
  SquareSum params;
  /// Of the elements after the last whole group.
  SumsOfSquares rest;
};

inline double plus_square(double sum, Scalar<double> value) { return fma(value, value, sum).raw; }

/// Elements that wait in L1 to be summed. Few, so that memory does not idle meanwhile.
inline constexpr std::size_t run_size = 8 * group_size;

template <class Stored>
[[gnu::flatten, gnu::noinline]] double sum_of_squares(const Stored* values, std::size_t size) {
  SquareSum sum;
  const Upcoming upcoming(values, FormatOf<Stored>::value, 4096 / sizeof(Stored));
  std::size_t i = 0;
  if constexpr (sizeof(Stored) == 2) {
    // Floats become doubles twice as fast from memory as from a register.
    for (; i + run_size <= size; i += run_size) {
      float widened[run_size];
      for (std::size_t k = 0; k != run_size; k += group_size) {
        upcoming.prefetch(i + k);
#pragma GCC unroll 8
        for (std::size_t lane = 0; lane != group_size; lane += Vector<float>::width)
          Vector<float>::load(values + i + k + lane).store(widened + k + lane);
      }
      for (std::size_t k = 0; k != run_size; k += group_size) sum.add_group(widened + k);
    }
  }
  for (; i + group_size <= size; i += group_size) {
    upcoming.prefetch(i);
    upcoming.prefetch(i + group_size / 2);
    sum.add_group(values + i);
  }
  double total = sum.total();
  for (; i < size; ++i) total = plus_square(total, Scalar<double>::load(values + i));
  return total;
}

template <class T>
[[gnu::flatten]] void add_as(void* sum, const void* a, const void* b, Format b_format,
                             std::size_t size) {
  with_format<T>(b_format, [=](auto format) {
    for_lanes<T>(size, [=]<class V>(V, std::size_t i) {
      (V::load(element<T>(a, i)) + load_floats<format, V>(b, i)).store(element<T>(sum, i));
    });
  });
}

inline void add(void* sum, const void* a, Format format, const void* b, Format b_format,
                std::size_t size) {
  (format == Format::f64 ? add_as<double> : add_as<float>)(sum, a, b, b_format, size);
}

[[gnu::flatten]] inline void add_scaled(float* sum, float scale, const float* values,
                                        std::size_t size) {
  for_lanes<float>(size, [=]<class V>(V, std::size_t i) {
    fma(V(scale), V::load(values + i), V::load(sum + i)).store(sum + i);
  });
}

}  // namespace
}  // namespace schuss::detail
