#pragma once

#include <cstdint>

#include "schuss/export.h"

namespace schuss {

namespace detail {
class Record;
}

struct LossScalerOptions {
  double initial = 65536;
  double growth = 2;
  double backoff = 0.5;
  /// The scale grows after this many good steps in a row.
  std::int64_t interval = 2000;
};

/// Keeps fp16 gradients in range. Multiply the loss by scale() and pass the scaler to
/// Optimizer::step, which divides the gradients by it and calls record().
class SCHUSS_API LossScaler {
 public:
  /// The scale stays within these, so that it can always recover.
  static constexpr double min_scale = 0x1p-64;
  static constexpr double max_scale = 0x1p64;

  explicit LossScaler(const LossScalerOptions& options = {});

  double scale() const { return scale_; }
  /// Lowers the scale after a skipped step, and raises it after `interval` good ones.
  void record(bool skipped);

 private:
  friend void describe(detail::Record& record, LossScaler& scaler);

  LossScalerOptions options_;
  double scale_;
  std::int64_t good_steps_ = 0;
};

}  // namespace schuss
