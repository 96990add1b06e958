#include "training/progress.hpp"

#include <unistd.h>

#include <algorithm>

namespace schuss::detail {

ProgressBar::ProgressBar(std::FILE* stream)
    : stream_(stream != nullptr && isatty(fileno(stream)) != 0 ? stream : nullptr) {}

ProgressBar::~ProgressBar() {
  if (stream_ == nullptr || epoch_ == 0) return;
  draw();
  std::fputc('\n', stream_);
  std::fflush(stream_);
}

void ProgressBar::update(double seconds, double done, std::int64_t epoch, double loss) {
  seconds_ = seconds;
  done_ = std::min(done, 1.0);
  epoch_ = epoch;
  loss_ = loss;
  if (stream_ == nullptr || seconds < next_drawing_) return;
  next_drawing_ = seconds + 0.1;
  draw();
}

void ProgressBar::draw() const {
  std::fputc('\r', stream_);
  // NOLINTBEGIN(modernize-use-std-print): it throws, and a closed stream must not end a fit
  if (done_ > 0)
    std::fprintf(stream_, "[%-24.*s] %3.0f%%  ", static_cast<int>(24 * done_),
                 "########################", 100 * done_);
  std::fprintf(stream_, "epoch %lld  loss %.5g  %.1f s\033[K", static_cast<long long>(epoch_),
               loss_, seconds_);
  // NOLINTEND(modernize-use-std-print)
  std::fflush(stream_);
}

}  // namespace schuss::detail
