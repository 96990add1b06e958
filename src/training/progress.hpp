#pragma once

#include <cstdint>
#include <cstdio>

namespace schuss::detail {

/// One line that is redrawn at most ten times a second. Does nothing unless `stream` is a terminal.
class ProgressBar {
 public:
  explicit ProgressBar(std::FILE* stream);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  /// Draws the last state and ends the line.
  ~ProgressBar();

  /// `done` is the share of the run, or 0 if its length is unknown.
  void update(double seconds, double done, std::int64_t epoch, double loss);

 private:
  void draw() const;

  std::FILE* stream_;
  double next_drawing_ = 0;
  double seconds_ = 0;
  double done_ = 0;
  std::int64_t epoch_ = 0;
  double loss_ = 0;
};

}  // namespace schuss::detail
