#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>

namespace schuss::detail {

inline constexpr std::size_t cache_line = 64;

constexpr std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

/// Zeroed bytes that start on a cache line. Large blocks ask for huge pages and stay untouched,
/// so that each page lands on the memory node of the thread that first steps it.
class ZeroedBytes {
 public:
  ZeroedBytes() = default;
  explicit ZeroedBytes(std::size_t size);

  std::byte* data() const;

 private:
  struct Free {
    void operator()(void* block) const { std::free(block); }
  };
  std::unique_ptr<void, Free> block_;
};

}  // namespace schuss::detail
