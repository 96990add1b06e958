// Refusing bad input, with messages that name the argument, its value and what is allowed.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>

#include "schuss/error.hpp"

namespace schuss::detail {

template <class Part>
void append(std::string& text, const Part& part) {
  if constexpr (std::is_arithmetic_v<Part>) {
    std::array<char, 32> digits{};
    text.append(digits.data(), std::to_chars(digits.data(), digits.data() + 32, part).ptr);
  } else {
    text += part;
  }
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  throw Error(text);
}

/// A closed interval of allowed values, which never holds NaN.
struct Allowed {
  double low;
  double high;
  const char* in_words;

  constexpr bool holds(double value) const { return value >= low && value <= high; }
};

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double largest = std::numeric_limits<double>::max();
inline constexpr double smallest = std::numeric_limits<double>::min();
inline constexpr double below_one = 1 - 0x1p-53;

inline constexpr Allowed finite{-largest, largest, "finite"};
inline constexpr Allowed non_negative{0, largest, "finite and at least 0"};
inline constexpr Allowed non_negative_limit{0, infinity, "at least 0"};
inline constexpr Allowed positive{smallest, largest, "finite and above 0"};
inline constexpr Allowed at_least_one{1, largest, "finite and at least 1"};
inline constexpr Allowed decay_rate{0, below_one, "in [0, 1)"};
inline constexpr Allowed fraction{0, 1, "in [0, 1]"};
inline constexpr Allowed proper_fraction{smallest, below_one, "in (0, 1)"};

inline void check(const char* name, double value, const Allowed& allowed) {
  if (!allowed.holds(value)) fail(name, " is ", value, "; it must be ", allowed.in_words);
}

inline void check_count(const char* name, std::int64_t value, std::int64_t least,
                        std::int64_t most = std::numeric_limits<std::int64_t>::max()) {
  if (value < least) fail(name, " is ", value, "; it must be at least ", least);
  if (value > most) fail(name, " is ", value, "; it must be at most ", most);
}

/// Joins names for a message: "a, b, c".
template <class Names>
std::string listed(const Names& names) {
  std::string text;
  for (const auto& name : names) (text += text.empty() ? "" : ", ") += name;
  return text.empty() ? "none" : text;
}

/// Refuses an enumerator that was cast from a number outside `names`.
template <class Enum, std::size_t Count>
void check_enum(const char* name, Enum value, const std::array<std::string_view, Count>& names) {
  if (static_cast<std::size_t>(value) >= Count) {
    fail(name, " is ", static_cast<int>(value), "; it must be one of ", listed(names));
  }
}

}  // namespace schuss::detail
