#include "schuss/loss_scaler.hpp"

#include <algorithm>

#include "simd/float_mode.hpp"
#include "support/check.hpp"

namespace schuss {

LossScaler::LossScaler(const LossScalerOptions& options)
    : options_(options), scale_(options.initial) {
  using namespace detail;
  check("initial", options.initial, Allowed{min_scale, max_scale, "in [2^-64, 2^64]"});
  check("growth", options.growth, at_least_one);
  check("backoff", options.backoff, proper_fraction);
  check_count("interval", options.interval, 1);
}

void LossScaler::record(bool skipped) {
  if (!skipped && ++good_steps_ < options_.interval) return;
  const detail::DefaultFloatMode mode;
  scale_ =
      std::clamp(scale_ * (skipped ? options_.backoff : options_.growth), min_scale, max_scale);
  good_steps_ = 0;
}

}  // namespace schuss
