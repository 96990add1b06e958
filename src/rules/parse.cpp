#include <algorithm>
#include <charconv>
#include <sstream>
#include <string>

#include "rules/catalog.hpp"
#include "rules/fields.hpp"
#include "simd/float_mode.hpp"

namespace schuss {
namespace detail {
namespace {

void read(std::string_view key, std::string_view text, double& value) {
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc{} || stop != end) fail(key, " is \"", text, "\"; it must be a number");
}

template <class Choice>
void read(std::string_view key, std::string_view text, Choice& value) {
  const auto names = names_of(value);
  const auto found = std::ranges::find(names, text);
  if (found == names.end()) fail(key, " is \"", text, "\"; it must be one of ", listed(names));
  value = static_cast<Choice>(found - names.begin());
}

Rule named_rule(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Rule& rule : all_rules()) {
    if (rule_name(rule) == name) return rule;
    names.push_back(rule_name(rule));
  }
  fail("the rule is \"", name, "\"; it must be one of ", listed(names));
}

void set_option(Rule& rule, std::string_view key, std::string_view text) {
  std::vector<std::string_view> keys;
  const auto field = [&](const char* name, auto& value, auto...) {
    keys.emplace_back(name);
    if (key == name) read(key, text, value);
  };
  std::visit([&](auto& options) { for_each_field(options, field); }, rule);
  if (std::ranges::find(keys, key) == keys.end()) {
    fail(rule_name(rule), " has no option \"", key, "\"; it has ", listed(keys));
  }
}

}  // namespace
}  // namespace detail

Rule parse_rule(std::string_view text) {
  const detail::DefaultFloatMode mode;
  std::istringstream words{std::string(text)};
  std::string word;
  words >> word;
  Rule rule = detail::named_rule(word);
  while (words >> word) {
    const std::size_t equals = word.find('=');
    if (equals == std::string::npos)
      detail::fail("an option is \"", word, "\"; it must be key=value");
    detail::set_option(rule, word.substr(0, equals), word.substr(equals + 1));
  }
  detail::validate(rule);
  return rule;
}

}  // namespace schuss
