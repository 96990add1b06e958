#pragma once

#include <array>
#include <chrono>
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

  /// Batches may suddenly slow down, so a stretch looks at the clock after each so many, and ends
  /// if it has taken longer than this.
  static constexpr std::int64_t batches_between_looks = 16;
  static constexpr std::chrono::milliseconds longest_stretch{10};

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
