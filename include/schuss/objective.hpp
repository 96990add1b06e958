// A loss of your own, as a callable in one of these forms, where T is float or double:
//
//   double f(span<const T> theta, span<const size_t> samples, span<T> grad)   for a batch
//   double f(span<const T> theta, size_t sample, span<T> grad)                for one sample
//
// It adds the gradient into `grad` and returns the loss, summed over the samples. It is called
// from several threads at once, each with its own `grad`. Either form may take a last argument,
// span<T> scratch, which is that thread's own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>

#include "schuss/array.hpp"

namespace schuss {

// clang-format off
template <class R, class T = std::ranges::range_value_t<R>>
concept Parameters = WritableArray<R> && (std::is_same_v<T, float> || std::is_same_v<T, double>);
// clang-format on

/// Borrows an objective in any form, and calls it as one for a batch.
class ObjectiveRef {
 public:
  struct Arguments {
    const void* theta;
    void* grad;
    std::size_t size;
    std::span<const std::size_t> samples;
    void* scratch;
    std::size_t scratch_size;
  };

  template <class T, class F>
  static ObjectiveRef to(F& objective) {
    // A function cannot be pointed to as an object, but it can pass through any function pointer.
    if constexpr (std::is_function_v<F>) {
      return {{.function = reinterpret_cast<void (*)()>(&objective)},
              FormatOf<T>::value,
              [](Target target, const Arguments& given) {
                return call<T>(*reinterpret_cast<F*>(target.function), given);
              }};
    } else {
      return {{.object = std::addressof(objective)},
              FormatOf<T>::value,
              [](Target target, const Arguments& given) {
                return call<T>(*static_cast<F*>(const_cast<void*>(target.object)), given);
              }};
    }
  }

  /// For a callable that takes the Arguments as they are, such as a face for another language.
  template <class F>
  static ObjectiveRef untyped(const F& objective, Format format) {
    return {
        {.object = std::addressof(objective)}, format, [](Target target, const Arguments& given) {
          return (*static_cast<const F*>(target.object))(given);
        }};
  }

  Format format() const { return format_; }
  double operator()(const Arguments& arguments) const { return call_(target_, arguments); }

 private:
  union Target {
    const void* object;
    void (*function)();
  };
  using Call = double (*)(Target, const Arguments&);

  ObjectiveRef(Target target, Format format, Call caller)
      : target_(target), format_(format), call_(caller) {}

  template <class T, class F>
  static double call(F& objective, const Arguments& given) {
    using Theta = std::span<const T>;
    using Samples = std::span<const std::size_t>;
    const Theta theta(static_cast<const T*>(given.theta), given.size);
    const std::span<T> grad(static_cast<T*>(given.grad), given.size);
    [[maybe_unused]] const auto scratch = [&] {
      if (given.scratch_size == 0)
        throw Error(
            "scratch is 0; the objective takes scratch space, so the options must give its size");
      return std::span<T>(static_cast<T*>(given.scratch), given.scratch_size);
    };
    if constexpr (std::is_invocable_v<F&, Theta, Samples, std::span<T>>) {
      return objective(theta, given.samples, grad);
    } else if constexpr (std::is_invocable_v<F&, Theta, Samples, std::span<T>, std::span<T>>) {
      return objective(theta, given.samples, grad, scratch());
    } else {
      double loss = 0;
      for (const std::size_t sample : given.samples) {
        if constexpr (std::is_invocable_v<F&, Theta, std::size_t, std::span<T>>) {
          loss += objective(theta, sample, grad);
        } else {
          loss += objective(theta, sample, grad, scratch());
        }
      }
      return loss;
    }
  }

  Target target_;
  Format format_;
  Call call_;
};

struct GradientCheckOptions {
  /// Of the central differences, for a parameter of magnitude up to 1. 0 suits the type: 5e-3 for
  /// float and 6e-6 for double.
  double step = 0;
  /// Elements of scratch space.
  std::int64_t scratch = 0;
};

/// The coordinate where an objective's gradient is furthest from the differences of its loss.
struct GradientCheck {
  std::size_t worst = 0;
  double analytic = 0;
  double numeric = 0;
  /// Relative to the larger of the two, or to a tenth of the largest in any coordinate. A right
  /// gradient gives about 1e-3 in float and 1e-9 in double. Infinite if either is not finite.
  double error = 0;
};

SCHUSS_API GradientCheck check_gradient(ObjectiveRef objective, std::size_t sample_count,
                                        ArrayView theta, const GradientCheckOptions& options = {});

/// Checks the sum over the first `sample_count` samples. It costs two evaluations for each
/// parameter, so a few samples are enough.
template <class F, std::ranges::contiguous_range Theta>
GradientCheck check_gradient(F&& objective, std::size_t sample_count, const Theta& theta,
                             const GradientCheckOptions& options = {}) {
  return check_gradient(ObjectiveRef::to<std::ranges::range_value_t<Theta>>(objective),
                        sample_count, ArrayView(theta), options);
}

}  // namespace schuss
