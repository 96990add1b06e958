// The memory floor: a loop that moves a step's bytes and computes nothing.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace bench {

struct Stream {
  void* data;
  std::size_t bytes;
};

/// One tensor's arrays. A floor is defined only where they all have the same length.
struct Streams {
  Stream read;
  std::vector<Stream> written;
};

/// Reads every array and writes the written ones back unchanged, in one pass. With `survey`, a
/// pass that only reads `read` comes first.
void touch(std::span<const Streams> tensors, bool survey, int threads);

}  // namespace bench
