#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "schuss/objective.hpp"
#include "simd/float_mode.hpp"
#include "support/check.hpp"

namespace schuss {
namespace {

using namespace detail;

template <class T>
GradientCheck check_as(ObjectiveRef objective, std::size_t sample_count, std::span<const T> at,
                       double step, std::size_t scratch_size) {
  std::vector<std::size_t> samples(sample_count);
  std::ranges::iota(samples, 0UZ);
  std::vector<T> theta(at.begin(), at.end());
  std::vector<T> analytic(theta.size());
  std::vector<T> unused(theta.size());
  std::vector<T> scratch(scratch_size);
  const auto loss = [&](std::vector<T>& grad) {
    return objective(
        {theta.data(), grad.data(), theta.size(), samples, scratch.data(), scratch.size()});
  };
  const double centre = loss(analytic);

  std::vector<double> numeric(theta.size());
  double largest_found = smallest;
  for (std::size_t i = 0; i < theta.size(); ++i) {
    const double reach = step * std::max<double>(1, std::abs(at[i]));
    const T above = theta[i] = static_cast<T>(at[i] + reach);
    const double loss_above = loss(unused);
    const T below = theta[i] = static_cast<T>(at[i] - reach);
    const double loss_below = loss(unused);
    numeric[i] = (loss_above - loss_below) / (static_cast<double>(above) - below);
    theta[i] = at[i];
    // At an optimum the gradient is all rounding, and its change over the step sets the scale.
    const double size =
        std::abs(numeric[i]) + std::abs(loss_above + loss_below - 2 * centre) / reach;
    if (std::isfinite(size)) largest_found = std::max(largest_found, size);
  }

  GradientCheck worst;
  for (std::size_t i = 0; i < theta.size(); ++i) {
    const double exact = analytic[i];
    const double error = std::abs(exact - numeric[i]) /
                         std::max({std::abs(exact), std::abs(numeric[i]), largest_found / 10});
    GradientCheck here{i, exact, numeric[i], error};
    if (std::isnan(error)) here.error = infinity;
    if (i == 0 || here.error > worst.error) worst = here;
  }
  return worst;
}

}  // namespace

GradientCheck check_gradient(ObjectiveRef objective, std::size_t sample_count, ArrayView theta,
                             const GradientCheckOptions& options) {
  const DefaultFloatMode mode;
  check_count("sample_count", static_cast<std::int64_t>(sample_count), 1);
  check_count("the size of theta", static_cast<std::int64_t>(theta.size()), 1);
  check("step", options.step, non_negative);
  check_count("scratch", options.scratch, 0);
  const auto scratch = static_cast<std::size_t>(options.scratch);
  // The cube root of the type's precision balances rounding against curvature.
  if (objective.format() == Format::f64) {
    return check_as(objective, sample_count, theta.as<double>(),
                    options.step != 0 ? options.step : 6e-6, scratch);
  }
  return check_as(objective, sample_count, theta.as<float>(),
                  options.step != 0 ? options.step : 5e-3, scratch);
}

}  // namespace schuss
