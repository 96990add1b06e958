// What a rule is made of. docs/contributing.md walks through adding one.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <tuple>

#include "schuss/rules.hpp"
#include "schuss/update.hpp"
#include "support/check.hpp"
#include "support/exact_math.hpp"

namespace schuss::detail {

/// Each rule's header specialises this for its options struct, with:
///
///   name                  as the struct is spelled
///   Formulas              a tuple of formulas; there are several only where the state differs
///   fields(o, field)      calls field(name, member[, allowed]) for the options that are its own
///   prepare(o, step)      the coefficients of one step, in double
///
/// and, where it needs them:
///
///   variant(o)            the index of the formula
///   adjust_state(o, s)    changes names or initial values in the formula's state
///   shrink(o)             the share of p that decoupled decay takes, if not lr * weight_decay
///   lookahead(o)          k, where the true parameter is p + k * s[0]
///   advance(o, t, h)      the History of step t, from that of the step before, and
///   steady_history(o, t)  the same where the options have never changed
///   norm_scope            which norms step.norms holds
///   absent_rows           whether a sparse step can pass over the rows without a gradient
///   reach(o, step)        for such a rule, how far a gradient moves a weight, if not lr times it
///
/// A formula has `state`, which lists its arrays, and apply(c, p, g, s), which updates one
/// vector of elements with the operations of simd/scalar.hpp.
/// The loop has already scaled g and applied weight decay. Optional members:
///
///   looks_ahead           true if p is not the true parameter
///   direction(c, p, g, s) the vector whose norm the rule needs, and direction_reads_state
///   finish(c, p, s)       runs on p once it is within its bounds
template <class Options>
struct Definition;

template <class Formula>
inline constexpr bool looks_ahead = requires { requires Formula::looks_ahead; };

template <class Formula>
inline constexpr bool direction_reads_state = requires { requires Formula::direction_reads_state; };

enum class NormScope : std::uint8_t { none, tensor, all_tensors };

/// What a step does to a row that a sparse gradient does not name.
enum class AbsentRows : std::uint8_t { move, stay_without_decay, stay };

/// What `prepare` knows beside the options.
struct Step {
  std::int64_t count = 1;
  History history{};
  Norms norms{};

  double bias_correction(double beta) const { return 1 - power(beta, count); }
};

/// How coarsely a state array can be stored. A formula with one of the first two must make some
/// state non-finite when g is, as any average of gradients does: the guard looks for it there.
enum class Storage : std::uint8_t {
  signed_average,  ///< Any format.
  mean_square,     ///< Any format. Never negative, and its root may divide a signed_average.
  magnitude,       ///< Any format. Never negative, and it may itself divide a signed_average.
  at_least_bf16,   ///< The rounding noise of 8 bits would drown it.
  full,            ///< A sum, or otherwise without decay to wash rounding errors out.
};

struct StateArray {
  const char* name = nullptr;
  Storage storage = Storage::full;
  /// Any but 0 needs Storage::full.
  double initial = 0;
  /// One element for each row, fed the mean of the row's squared gradients. With rows longer than
  /// 1 the rule's second formula runs, and finds that element already updated in s[0].
  bool per_row = false;

  /// The format that this array gets when `wanted` is asked for.
  [[gnu::always_inline]] constexpr Format format(Format wanted) const {
    if (storage == Storage::full && wanted != Format::f64) return Format::f32;
    return storage == Storage::at_least_bf16 && wanted == Format::q8 ? Format::bf16 : wanted;
  }
};

/// Unused entries keep their defaults.
using StateLayout = std::array<StateArray, max_state_arrays>;

constexpr std::size_t array_count(const StateLayout& layout) {
  std::size_t count = 0;
  for (const StateArray& array : layout) count += array.name != nullptr ? 1 : 0;
  return count;
}

constexpr bool absorbs_gradient(const StateLayout& layout) {
  return std::ranges::any_of(layout, [](const StateArray& array) {
    return array.storage == Storage::signed_average || array.storage == Storage::mean_square;
  });
}

template <class V>
using State = std::array<V, max_state_arrays>;

// Pieces that several formulas share.

/// x = keep * x + gain * input
template <class T>
struct Decay {
  T keep, gain;

  T operator()(T x, T input) const { return fma(keep, x, gain * input); }
  /// Scales before squaring, so that only a result too large to store overflows.
  T of_square(T x, T input) const { return fma(gain * input, input, keep * x); }
};

constexpr Decay<double> moving_average(double beta) { return {beta, 1 - beta}; }

/// sqrt(x + inside) + outside, which covers both places of eps.
template <class T>
struct Root {
  T inside, outside;

  T operator()(T x) const { return bare(x) + outside; }

  /// The root of a subnormal takes several times as long. Adding the smallest normal rules that
  /// out, and changes no x that is 2^25 times as large. With no eps it would hide a division by
  /// zero from the guard, so then it is left out.
  T bare(T x) const {
    const T smallest_normal(std::numeric_limits<typename T::Element>::min());
    return sqrt(x + (inside + min(outside, smallest_normal)));
  }
};

/// The root of x / correction, times sqrt(correction). Dividing x itself could overflow.
inline Root<double> root_with(double eps, EpsAt eps_at, double correction = 1) {
  if (eps_at == EpsAt::inside_root) return {eps * correction, 0};
  return {0, eps * std::sqrt(correction)};
}

/// In all, a gradient g moves a weight by lr * gain * g / root(its element of state array `array`).
struct Reach {
  std::size_t array;
  Root<double> root;
  double gain;
  /// Whether that element sums the squared gradients, or averages them.
  bool sums;
};

template <class V>
V sign(V x) {
  return select(V(0) < x, V(1), select(x < V(0), V(-1), V(0)));
}

/// How LARS and LAMB scale a tensor's step. A zero tensor must still be able to move.
inline double trust_ratio(const Norms& norms, double coefficient, double eps) {
  if (norms.params == 0 || norms.direction == 0) return 1;
  return coefficient * norms.params / (norms.direction + eps);
}

}  // namespace schuss::detail
