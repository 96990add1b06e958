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

/// Reads every array and writes the written ones back unchanged, in one pass. Before it comes a
/// pass that only reads the first `surveyed` arrays, counting from `read`.
void touch(std::span<const Streams> tensors, std::size_t surveyed, int threads);

}  // namespace bench
