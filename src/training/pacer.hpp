#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace schuss::detail {

/// Cuts a run into stretches of a few milliseconds, between which the clock and the progress bar
/// are looked at, and picks the whole team or one thread for each. Now and then it tries the other
/// for a moment. No result depends on its choices.
class Pacer {
 public:
  struct Stretch {
    bool parallel;
    std::int64_t batches;
  };

  /// With `free_choice` false, every stretch is parallel.
  Stretch next(std::size_t team_size, bool free_choice);
  /// How long the stretch from `next` took for each batch, and how many it had.
  void record(double seconds_each, std::int64_t batches);

 private:
  /// For one thread and for the team. 0 until measured.
  std::array<double, 2> seconds_each_{};
  bool parallel_ = true;
  bool probing_ = false;
  double since_probe_ = 0;
};

}  // namespace schuss::detail
