// A safetensors file with a format version and a checksum. docs/checkpoints.md has the layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/header.hpp"
#include "runtime/team.hpp"

namespace schuss::detail {

/// An entry of Header::arrays, and the memory that it comes from or goes to.
struct Placement {
  StoredArray* stored;
  std::span<std::byte> memory;
  std::size_t alignment;
};

/// Is given the whole file's size with each piece of it, in order.
using Sink = std::function<void(std::span<const std::byte> piece, std::uint64_t total)>;

/// Adds the version and the checksum to `header`, and gives each array its place.
void write_archive(Header& header, std::vector<Placement> placements, const Sink& sink);

struct Source {
  std::uint64_t size;
  /// Called from several threads at once.
  std::function<void(std::uint64_t offset, std::span<std::byte> into)> read;
};

class ArchiveReader {
 public:
  /// Reads all of the source once, and refuses it unless it is whole and of a known version.
  ArchiveReader(Source source, const Threads& threads);

  /// Without the version and the checksum.
  Header& header() { return header_; }
  void read(std::span<const Placement> placements) const;

 private:
  void check_version();
  void verify();
  /// Calls read(part, parts) on as many threads as `bytes` are worth, and rethrows what it threw.
  void share_out(std::uint64_t bytes,
                 const std::function<void(std::size_t, std::size_t)>& read) const;

  Source source_;
  const Threads& threads_;
  Header header_;
  std::uint64_t data_start_ = 0;
};

}  // namespace schuss::detail
