// Refusing bad input, with messages that name the argument, its value and what is allowed.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>

#include "schuss/error.hpp"

namespace schuss::detail {

using TextPart = std::variant<std::string_view, std::int64_t, std::uint64_t, float, double>;

/// Numbers are written so that they read back exactly.
std::string join(std::initializer_list<TextPart> parts);
[[noreturn]] void refuse(std::initializer_list<TextPart> parts);

template <class Part>
TextPart text_part(const Part& part) {
  if constexpr (std::is_integral_v<Part>) {
    return std::conditional_t<std::is_signed_v<Part>, std::int64_t, std::uint64_t>{part};
  } else {
    return part;
  }
}

template <class... Parts>
std::string text_of(const Parts&... parts) {
  return join({text_part(parts)...});
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  refuse({text_part(parts)...});
}

template <class Number>
Number read_number(std::string_view name, std::string_view text) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc{} || stop != end) fail(name, " is \"", text, "\"; it must be a number");
  return value;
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
