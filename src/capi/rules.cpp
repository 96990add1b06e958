#include "capi/bridge.hpp"

using namespace schuss;
using namespace capi;

static_assert(SCHUSS_MAX_STATE_ARRAYS == max_state_arrays);

schuss_status schuss_rule_create(const char* name, const char* const* keys,
                                 const char* const* values, size_t count, schuss_rule** rule) {
  return create(rule, [&] {
    std::vector<std::pair<std::string, std::string>> options;
    for (std::size_t i = 0; i < count; ++i) {
      options.emplace_back(text(span_of(keys, count, "keys")[i], "a key"),
                           text(span_of(values, count, "values")[i], "a value"));
    }
    return make_rule(text(name, "name"), options);
  });
}

schuss_status schuss_rule_parse(const char* text, schuss_rule** rule) {
  return create(rule, [&] { return parse_rule(capi::text(text, "text")); });
}

void schuss_rule_destroy(schuss_rule* rule) { delete rule; }

schuss_status schuss_rule_set(schuss_rule* rule, const char* key, double value) {
  return guarded([&] { set_option(required(rule, "rule").value, text(key, "key"), value); });
}

schuss_status schuss_rule_get(const schuss_rule* rule, const char* key, double* value) {
  return give(value, [&] { return get_option(required(rule, "rule").value, text(key, "key")); });
}

schuss_status schuss_rule_to_string(const schuss_rule* rule, schuss_buffer** text) {
  return create(text, [&] { return to_string(required(rule, "rule").value); });
}

schuss_status schuss_rule_name(size_t index, const char** name) {
  return give(name, [&] {
    const std::vector<Rule> rules = all_rules();
    return index < rules.size() ? rule_name(rules[index]).data() : nullptr;
  });
}

schuss_status schuss_state_specs(const schuss_rule* rule, int32_t format,
                                 schuss_state_spec specs[SCHUSS_MAX_STATE_ARRAYS]) {
  return guarded([&] {
    const std::span room = span_of(specs, max_state_arrays, "specs");
    const std::vector<StateSpec> found =
        state_specs(required(rule, "rule").value, enum_of<Format>(format, "format"));
    for (std::size_t k = 0; k < room.size(); ++k) {
      room[k] = {};
      if (k < found.size())
        room[k] = {found[k].name.data(), static_cast<int32_t>(found[k].format), found[k].initial};
    }
  });
}
