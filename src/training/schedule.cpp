#include "schuss/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "simd/float_mode.hpp"
#include "support/check.hpp"
#include "support/exact_math.hpp"

namespace schuss {

using namespace detail;

namespace {

double share(std::int64_t part, std::int64_t whole) {
  return std::clamp(static_cast<double>(part) / static_cast<double>(whole), 0.0, 1.0);
}

/// Goes from `from` to `to` along half a cosine, as `progress` goes from 0 to 1.
double eased(double from, double to, double progress) {
  const double rest = sin_quarter_turns(1 - progress);
  return progress == 0 ? from : to + (from - to) * (rest * rest);
}

/// Checks the argument and the mode for the formula, which is a function of the steps taken.
Schedule make(std::int64_t steps, auto formula) {
  check_count("steps", steps, 1);
  return [formula = std::move(formula)](std::int64_t taken) {
    const DefaultFloatMode mode;
    check_count("steps_taken", taken, 0);
    return formula(taken);
  };
}

}  // namespace

Schedule schedule::warmup(std::int64_t steps, Schedule then) {
  return make(steps, [steps, then = std::move(then)](std::int64_t taken) {
    if (taken < steps) return share(taken + 1, steps);
    return then ? then(taken - steps) : 1;
  });
}

Schedule schedule::step(std::int64_t every, double factor) {
  check_count("every", every, 1);
  check("factor", factor, fraction);
  return make(every, [=](std::int64_t taken) { return power(factor, taken / every); });
}

Schedule schedule::exponential(std::int64_t steps, double factor) {
  const DefaultFloatMode mode;
  check("factor", factor, Allowed{smallest, 1, "in (0, 1]"});
  return make(steps, [steps, log_factor = log_positive(factor)](std::int64_t taken) {
    return exp_negative(log_factor * (static_cast<double>(taken) / static_cast<double>(steps)));
  });
}

Schedule schedule::linear(std::int64_t steps, double end) {
  check("end", end, non_negative);
  return make(steps, [=](std::int64_t taken) { return std::lerp(1.0, end, share(taken, steps)); });
}

Schedule schedule::cosine(std::int64_t steps, double end) {
  check("end", end, non_negative);
  return make(steps, [=](std::int64_t taken) { return eased(1, end, share(taken, steps)); });
}

Schedule schedule::cosine_restarts(std::int64_t steps, std::int64_t growth, double end) {
  check_count("growth", growth, 1);
  check("end", end, non_negative);
  return make(steps, [=](std::int64_t taken) {
    std::int64_t period = steps;
    if (growth == 1) taken %= steps;
    while (taken >= period) {
      taken -= period;
      if (__builtin_mul_overflow(period, growth, &period))
        period = std::numeric_limits<std::int64_t>::max();
    }
    return eased(1, end, share(taken, period));
  });
}

Schedule schedule::one_cycle(std::int64_t steps, double rise, double start, double end) {
  check("rise", rise, proper_fraction);
  check("start", start, non_negative);
  check("end", end, non_negative);
  return make(steps, [=](std::int64_t taken) {
    // The peak is on the last step of the rise, and the end on the last of all.
    const double peak = std::max(rise * static_cast<double>(steps) - 1, 0.0);
    const auto now = static_cast<double>(taken);
    if (now <= peak) return peak == 0 ? 1 : eased(start, 1, now / peak);
    return eased(
        1, end,
        std::min(1.0, (now - peak) / std::max(static_cast<double>(steps - 1) - peak, smallest)));
  });
}

Plateau::Plateau(const PlateauOptions& options) : options_(options) {
  check("factor", options.factor, proper_fraction);
  check_count("patience", options.patience, 0);
  check("threshold", options.threshold, decay_rate);
  check("least_factor", options.least_factor, fraction);
}

double Plateau::observe(double loss) {
  const DefaultFloatMode mode;
  if (loss < best_ - options_.threshold * std::abs(best_)) {
    best_ = loss;
    stalled_ = 0;
  } else if (++stalled_ > options_.patience) {
    factor_ = std::max(factor_ * options_.factor, options_.least_factor);
    stalled_ = 0;
  }
  return factor_;
}

}  // namespace schuss
