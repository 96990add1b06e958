#include "training/stopping.hpp"

#include <algorithm>
#include <cmath>

#include "checkpoint/record.hpp"
#include "rules/catalog.hpp"
#include "support/format.hpp"

namespace schuss::detail {

std::span<std::byte> Stopping::theta_bytes() const {
  return {static_cast<std::byte*>(theta_.data()), theta_.size() * item_bytes(theta_.format())};
}

void Stopping::validated(double loss, Report& report) {
  if (loss < best_loss_) {
    const std::span<const std::byte> theta = theta_bytes();
    best_theta_.assign(theta.begin(), theta.end());
    best_loss_ = loss;
    report.best_epoch = std::ssize(report.validation_losses);
  }
  report.validation_losses.push_back(loss);
}

void Stopping::observe(double loss) {
  const bool improved = loss < loss_to_beat_ - options_.tolerance.value_or(0);
  if (improved) loss_to_beat_ = loss;
  stalled_epochs_ = improved ? 0 : stalled_epochs_ + 1;
}

std::optional<StopReason> Stopping::verdict(const Report& report) const {
  if (stalled_epochs_ < options_.patience || report.losses.empty()) return std::nullopt;
  if (options_.validation)
    return best_theta_.empty() ? StopReason::diverged : StopReason::validation;
  if (!options_.tolerance) return std::nullopt;
  const double first = report.losses.front();
  return report.loss > first + std::abs(first) ? StopReason::diverged : StopReason::tolerance;
}

void Stopping::restore_best() const { std::ranges::copy(best_theta_, theta_bytes().begin()); }

void Stopping::describe(Record& record) {
  record.fixed("run/validation", options_.validation ? "1" : "0");
  record.number("run/loss_to_beat", loss_to_beat_);
  record.number("run/stalled_epochs", stalled_epochs_, 0, max_step);
  record.number("run/best_loss", best_loss_);
  if (!record.has("run/best_theta", !best_theta_.empty())) return;
  best_theta_.resize(theta_bytes().size());
  record.array("run/best_theta", {best_theta_.data(), theta_.size(), theta_.format()});
}

}  // namespace schuss::detail
