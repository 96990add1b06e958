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

/// Prefetches whole groups of an array that is read from its start.
template <class Stored>
class GroupsAhead {
 public:
  explicit GroupsAhead(const Stored* values)
      : upcoming_(values, FormatOf<Stored>::value, bytes_ahead / sizeof(Stored)) {}

  void prefetch(std::size_t group) const {
#pragma GCC unroll 4
    for (std::size_t k = 0; k != group_size; k += 64 / sizeof(Stored))
      upcoming_.prefetch(group + k);
  }

 private:
  Upcoming upcoming_;
};

/// For each run of an array's whole groups, calls write(place, vector) with each Vector<T> of it,
/// and then action(count). Returns where the groups stop.
template <class T, class Stored>
[[gnu::always_inline]] inline std::size_t for_runs(const Stored* values, std::size_t size,
                                                   auto write, auto action) {
  const GroupsAhead ahead(values);
  const std::size_t whole = size - size % group_size;
  for (std::size_t at = 0; at < whole; at += run_size) {
    const std::size_t count = smaller(run_size, whole - at);
    for (std::size_t k = 0; k != count; k += group_size) {
      ahead.prefetch(at + k);
#pragma GCC unroll 8
      for (std::size_t lane = 0; lane != group_size; lane += Vector<T>::width)
        write(k + lane, Vector<T>::load(values + at + k + lane));
    }
    action(count);
  }
  return whole;
}

template <class Stored>
[[gnu::flatten, gnu::noinline]] double sum_of_squares(const Stored* values, std::size_t size) {
  SquareSum sum;
  std::size_t i = 0;
  if constexpr (sizeof(Stored) == 2) {
    // Floats become doubles twice as fast from memory as from a register.
    float widened[run_size];
    i = for_runs<float>(
        values, size, [&](std::size_t k, auto value) { value.store(widened + k); },
        [&](std::size_t count) {
          for (std::size_t k = 0; k != count; k += group_size) sum.add_group(widened + k);
        });
  } else {
    for (const GroupsAhead ahead(values); i + group_size <= size; i += group_size) {
      ahead.prefetch(i);
      sum.add_group(values + i);
    }
  }
  double total = sum.total();
  for (; i < size; ++i) total = plus_square(total, Scalar<double>::load(values + i));
  return total;
}

template <class V, class T>
[[gnu::always_inline]] inline V clamp(V g, const Numbers<T>& numbers) {
  return min(V(numbers.max_value), max(V(numbers.min_value), g));
}

/// `sum_of_squares`, and in the same read, what a rule would measure if its direction were the
/// scaled and clamped gradient.
template <class T, class Stored>
[[gnu::flatten, gnu::noinline]] ClampedSquares clamped_squares(const Stored* grads,
                                                               std::size_t size,
                                                               const Recipe& recipe) {
  const Numbers<T> numbers = recipe.numbers<T>();
  const T prescale = recipe.prescales ? grad_prescale : 1;
  const auto condition = [&]<class V>(V g) {
    return clamp(g * V(prescale) * V(numbers.grad_scale), numbers);
  };
  SquareSum raw_sum;
  SquareSum clamped_sum;
  T raw[run_size];
  T clamped[run_size];
  std::size_t i = for_runs<T>(
      grads, size,
      [&](std::size_t k, auto g) {
        g.store(raw + k);
        condition(g).store(clamped + k);
      },
      [&](std::size_t count) {
        raw_sum.add_groups(raw, count);
        clamped_sum.add_groups(clamped, count);
      });
  ClampedSquares sums{raw_sum.total(), 0};
  for (; i < size; ++i) {
    const auto g = Scalar<T>::load(grads + i);
    sums = {plus_square(sums.raw, g.raw), plus_square(sums.clamped, condition(g).raw)};
  }
  return {sums.raw, clamped_sum.total() + sums.clamped};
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
