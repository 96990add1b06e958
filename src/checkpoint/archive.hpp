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
  /// Where `memory` begins in the array, if other processes have the rest.
  std::size_t offset = 0;
};

/// Is given the whole file's size with each piece of it, in order.
using Sink = std::function<void(std::span<const std::byte> piece, std::uint64_t total)>;

using Write = std::function<void(std::span<const std::byte>)>;
/// Writes a whole array, given this process's part of it.
using Collect = std::function<void(std::span<const std::byte> mine, const Write& write)>;

/// Adds the version and the checksum to `header`, and moves each array from byte 0 to its place.
/// `collect` may be empty.
void write_archive(Header& header, std::vector<Placement> placements, const Sink& sink,
                   const Collect& collect);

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
  std::uint64_t checksum() const { return checksum_; }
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
  std::uint64_t checksum_ = 0;
};

}  // namespace schuss::detail
