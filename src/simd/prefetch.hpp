// Hints that never fault, so the addresses need not lie in any array.
#pragma once

#include <cstddef>
#include <cstdint>

namespace schuss::detail {

[[gnu::always_inline]] inline void prefetch_at(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
  // GCC deletes calls to a function that does nothing but prefetch.
  asm volatile("");
}

[[gnu::always_inline]] inline void prefetch_at(const void* address) {
  prefetch_at(reinterpret_cast<std::uintptr_t>(address));
}

[[gnu::always_inline]] inline void prefetch_bytes(const void* start, std::size_t bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(start);
  for (std::uintptr_t line = first & ~std::uintptr_t{63}; line < first + bytes; line += 64)
    prefetch_at(line);
}

}  // namespace schuss::detail
