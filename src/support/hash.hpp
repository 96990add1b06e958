// Counter-based random numbers: functions of a key and a position, with no state to share or save.
#pragma once

#include <cstdint>

namespace schuss::detail {

inline constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15;

/// Number `position` of the SplitMix64 sequence that starts at `key`.
[[gnu::always_inline]] constexpr std::uint64_t random_at(std::uint64_t key,
                                                         std::uint64_t position) {
  std::uint64_t bits = key + (position + 1) * golden_ratio;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

/// A key for stream `stream` of a user's seed. Nearby seeds and streams give unrelated keys.
constexpr std::uint64_t stream_key(std::int64_t seed, std::int64_t stream) {
  return random_at(random_at(0, static_cast<std::uint64_t>(seed)),
                   static_cast<std::uint64_t>(stream));
}

}  // namespace schuss::detail
