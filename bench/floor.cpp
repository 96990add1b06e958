#include "floor.hpp"

#include <omp.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#if defined(__x86_64__)
#define WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

namespace bench {
namespace {

/// Wider ones would not stay in registers on every CPU.
using Half [[gnu::vector_size(32), gnu::may_alias]] = std::uint32_t;
constexpr std::size_t line = 2 * sizeof(Half);

// The compiler cannot know that this stays zero, so it has to keep every load and store.
volatile std::uint32_t zero = 0;

/// The arrays take turns, a few lines each, so that memory serves them all at once.
WIDEST_VECTORS void sweep(const Streams& tensor, bool survey, std::size_t begin, std::size_t end) {
  struct Cursor {
    Half* at;
    Half* stop;
    std::size_t stride;
    bool written;
  };
  constexpr std::size_t turn = 64;
  std::array<Cursor, 8> cursors{};
  std::size_t count = 0;
  for (const Stream& array : tensor.arrays) {
    if (survey && !array.surveyed) continue;
    // Only whole lines: the arrays need not start or end on one.
    const std::size_t skip = -reinterpret_cast<std::uintptr_t>(array.data) % line;
    const std::size_t lines = (std::max(array.bytes, skip) - skip) / line;
    auto* first = reinterpret_cast<Half*>(static_cast<char*>(array.data) + skip);
    cursors.at(count++) = {
        first + lines * begin / tensor.elements * 2, first + lines * end / tensor.elements * 2,
        (array.bytes * turn / tensor.elements + line / 2) / line * 2, array.written && !survey};
  }
  const Half nothing = Half{} + zero;
  Half seen{};
  for (std::size_t done = begin; done < end; done += turn) {
    for (Cursor& cursor : std::span(cursors).first(count)) {
      // q8's scales make its lines outlast the turns by a 32nd.
      Half* const stop =
          done + turn >= end
              ? cursor.stop
              : cursor.at + std::min<std::ptrdiff_t>(cursor.stop - cursor.at,
                                                     static_cast<std::ptrdiff_t>(cursor.stride));
      for (Half* at = std::exchange(cursor.at, stop); at != stop; at += 2) {
        __builtin_prefetch(at + 32);
        if (cursor.written) {
          at[0] ^= nothing;
          at[1] ^= nothing;
        } else {
          seen |= at[0] | at[1];
        }
      }
    }
  }
  if ((seen[0] & zero) != 0) zero = 0;
}

}  // namespace

void touch(std::span<const Streams> tensors, int threads) {
  std::size_t total = 0;
  for (const Streams& tensor : tensors) total += tensor.elements;
  const bool surveys = std::ranges::any_of(tensors[0].arrays, &Stream::surveyed);
  const auto passes = [&](std::size_t rank, std::size_t team) {
    for (const bool survey : {true, false}) {
      std::size_t start = 0;
      for (const Streams& tensor : tensors.first(survey && !surveys ? 0 : tensors.size())) {
        const auto cut = [&](std::size_t part) {
          return std::clamp(total * part / team, start, start + tensor.elements) - start;
        };
        if (cut(rank) < cut(rank + 1)) sweep(tensor, survey, cut(rank), cut(rank + 1));
        start += tensor.elements;
      }
    }
  };
  // Small arrays are quicker on one thread.
  if (threads == 1 || total <= 8 << 10) return passes(0, 1);
#pragma omp parallel num_threads(threads)
  passes(static_cast<std::size_t>(omp_get_thread_num()),
         static_cast<std::size_t>(omp_get_num_threads()));
}

}  // namespace bench
