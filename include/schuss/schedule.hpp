// Learning-rate schedules. Each gives the factor on a rule's `lr`, for MinimizeOptions::schedule
// or Optimizer::set_lr_factor.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>

#include "schuss/export.h"

namespace schuss {

namespace detail {
class Record;
}

/// From the number of steps taken so far, which is 0 for the first. Any callable will do.
using Schedule = std::function<double(std::int64_t steps_taken)>;

namespace schedule {

/// Rises in a line from 1/steps to 1, and then follows `then` from its start, or stays at 1.
SCHUSS_API Schedule warmup(std::int64_t steps, Schedule then = {});

/// Multiplies by `factor` after each `every` steps.
SCHUSS_API Schedule step(std::int64_t every, double factor = 0.1);

/// Multiplies by `factor` over each `steps` steps, smoothly.
SCHUSS_API Schedule exponential(std::int64_t steps, double factor);

/// Falls in a line from 1 to `end`, and stays there.
SCHUSS_API Schedule linear(std::int64_t steps, double end = 0);

/// Falls along half a cosine from 1 to `end`, and stays there.
SCHUSS_API Schedule cosine(std::int64_t steps, double end = 0);

/// The same again and again, each time for `growth` times as many steps.
SCHUSS_API Schedule cosine_restarts(std::int64_t steps, std::int64_t growth = 1, double end = 0);

/// Rises along a cosine from `start` to 1 in the share `rise` of the steps, and falls to `end`.
SCHUSS_API Schedule one_cycle(std::int64_t steps, double rise = 0.3, double start = 0.04,
                              double end = 4e-6);

}  // namespace schedule

struct PlateauOptions {
  double factor = 0.1;
  /// How many losses in a row may fail to improve before the rate falls.
  std::int64_t patience = 10;
  /// To improve, a loss must be below the best by this share of it.
  double threshold = 1e-4;
  double least_factor = 0;
};

/// Lowers the rate when a loss stops falling.
class SCHUSS_API Plateau {
 public:
  explicit Plateau(const PlateauOptions& options = {});

  /// Returns the factor from now on.
  double observe(double loss);
  double factor() const { return factor_; }

 private:
  friend void describe(detail::Record& record, Plateau& plateau);

  PlateauOptions options_;
  double factor_ = 1;
  double best_ = std::numeric_limits<double>::max();
  std::int64_t stalled_ = 0;
};

}  // namespace schuss
