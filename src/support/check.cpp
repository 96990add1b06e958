#include "support/check.hpp"

namespace schuss::detail {
namespace {

void append(std::string& text, std::string_view part) { text += part; }

void append(std::string& text, auto number) {
  std::array<char, 32> digits{};
  text.append(digits.data(),
              std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
}

}  // namespace

std::string join(std::initializer_list<TextPart> parts) {
  std::string text;
  for (const TextPart& part : parts) std::visit([&](auto value) { append(text, value); }, part);
  return text;
}

void refuse(std::initializer_list<TextPart> parts) { throw Error(join(parts)); }

}  // namespace schuss::detail
