#include "floor.hpp"

#include <omp.h>

#include <array>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#define WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

namespace bench {
namespace {

using Line [[gnu::vector_size(64), gnu::aligned(4), gnu::may_alias]] = std::uint32_t;

// The compiler cannot know that this stays zero, so it has to keep every load and store.
volatile std::uint32_t zero = 0;

template <std::size_t Count>
[[gnu::always_inline]] inline void rewrite(const Streams& streams, std::size_t begin,
                                           std::size_t end) {
  std::array<char*, Count> written{};
  for (std::size_t k = 0; k < Count; ++k) written[k] = static_cast<char*>(streams.written[k].data);
  const auto* read = static_cast<const Line*>(streams.read.data);
  const std::uint32_t mask = zero;
  for (std::size_t i = begin; i < end; ++i) {
    const Line nothing = read[i] & mask;
    for (char* array : written) reinterpret_cast<Line*>(array)[i] ^= nothing;
  }
}

WIDEST_VECTORS void rewrite_lines(const Streams& streams, std::size_t begin, std::size_t end) {
  switch (streams.written.size()) {
    case 1:
      return rewrite<1>(streams, begin, end);
    case 2:
      return rewrite<2>(streams, begin, end);
    case 3:
      return rewrite<3>(streams, begin, end);
    default:
      return rewrite<4>(streams, begin, end);
  }
}

WIDEST_VECTORS void read_lines(const Streams& streams, std::size_t count, std::size_t begin,
                               std::size_t end) {
  const Line* read[4];  // Spare entries repeat the first array, which costs nothing.
  for (std::size_t k = 0; k < 4; ++k) {
    read[k] = static_cast<const Line*>(k == 0 || k >= count ? streams.read.data
                                                            : streams.written[k - 1].data);
  }
  Line seen{};
  for (std::size_t i = begin; i < end; ++i)
    seen |= read[0][i] | read[1][i] | read[2][i] | read[3][i];
  std::uint32_t any = 0;
  for (std::size_t lane = 0; lane < 16; ++lane) any |= seen[lane];
  if ((any & zero) != 0) zero = 0;
}

}  // namespace

void touch(std::span<const Streams> tensors, std::size_t surveyed, int threads) {
  const auto my_share = [&](std::size_t rank, std::size_t team, auto pass) {
    const std::size_t lines = tensors[0].read.bytes / sizeof(Line);
    if (tensors.size() == 1)
      return pass(tensors[0], lines * rank / team, lines * (rank + 1) / team);
    for (std::size_t i = tensors.size() * rank / team; i < tensors.size() * (rank + 1) / team;
         ++i) {
      pass(tensors[i], 0, lines);
    }
  };
  const auto passes = [&](std::size_t rank, std::size_t team) {
    if (surveyed != 0) {
      my_share(rank, team, [=](const Streams& s, std::size_t b, std::size_t e) {
        read_lines(s, surveyed, b, e);
      });
    }
    my_share(rank, team,
             [](const Streams& s, std::size_t b, std::size_t e) { rewrite_lines(s, b, e); });
  };
  // Small arrays are quicker on one thread.
  if (threads == 1 || tensors.size() * tensors[0].read.bytes <= 32 << 10) return passes(0, 1);
#pragma omp parallel num_threads(threads)
  passes(static_cast<std::size_t>(omp_get_thread_num()),
         static_cast<std::size_t>(omp_get_num_threads()));
}

}  // namespace bench
