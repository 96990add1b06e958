// Watches each epoch's loss for the end of progress, and keeps the best parameters.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "schuss/minimize.hpp"
#include "support/check.hpp"

namespace schuss::detail {

class Record;

class Stopping {
 public:
  Stopping(const MinimizeOptions& options, MutableArray theta) : options_(options), theta_(theta) {}

  /// Takes the validation loss of the parameters now in theta, and adds it to the report.
  void validated(double loss, Report& report);
  /// Takes the loss that is watched: that of the validation, or else of the training.
  void observe(double loss);
  /// Why the run should end after the epochs so far, if it should.
  std::optional<StopReason> verdict(const Report& report) const;
  /// Puts the parameters with the lowest validation loss in theta, if there are any.
  void restore_best() const;

  void describe(Record& record);

 private:
  std::span<std::byte> theta_bytes() const;

  const MinimizeOptions& options_;
  MutableArray theta_;
  double loss_to_beat_ = infinity;
  std::int64_t stalled_epochs_ = 0;
  double best_loss_ = infinity;
  std::vector<std::byte> best_theta_;
};

}  // namespace schuss::detail
