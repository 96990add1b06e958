#include "training/pacer.hpp"

#include <algorithm>

namespace schuss::detail {
namespace {

constexpr double stretch_seconds = 2e-3;
constexpr double probe_seconds = 1e-4;
/// Probes take at most this share of the time.
constexpr double probe_share = 1.0 / 50;

std::int64_t batches_in(double seconds, double seconds_each) {
  return seconds_each == 0 ? 1 : 1 + static_cast<std::int64_t>(seconds / seconds_each);
}

}  // namespace

Pacer::Stretch Pacer::next(std::size_t team_size, bool free_choice) {
  parallel_ = parallel_ || !free_choice;
  const double current = seconds_each_[parallel_ ? 1 : 0];
  const double measured = seconds_each_[parallel_ ? 0 : 1];
  const double other = measured != 0 ? measured : current * static_cast<double>(team_size);
  // The first batch of a probe is a warm-up.
  const std::int64_t probe = 1 + batches_in(probe_seconds, other);
  probing_ = free_choice && current != 0 &&
             since_probe_ * probe_share > other * static_cast<double>(probe);
  if (probing_) return {!parallel_, probe};
  return {parallel_, batches_in(stretch_seconds, current)};
}

void Pacer::record(double seconds_each, std::int64_t batches) {
  seconds_each_[parallel_ != probing_ ? 1 : 0] = std::max(seconds_each, 1e-8);
  since_probe_ = probing_ ? 0 : since_probe_ + seconds_each * static_cast<double>(batches);
  if (probing_) parallel_ = seconds_each_[1] < seconds_each_[0];
}

}  // namespace schuss::detail
