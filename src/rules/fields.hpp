// A rule's options by name, for validation and for text.
#pragma once

#include <array>
#include <string_view>
#include <type_traits>

#include "rules/all.hpp"

namespace schuss::detail {

template <class Options>
using DefinitionOf = Definition<std::remove_cvref_t<Options>>;

constexpr std::array<std::string_view, 2> names_of(bool) { return {"false", "true"}; }
constexpr std::array<std::string_view, 2> names_of(EpsAt) {
  return {"outside_root", "inside_root"};
}
constexpr std::array<std::string_view, 3> names_of(MomentumForm) {
  return {"buffer", "velocity", "average"};
}

/// Calls field(name, member, allowed) for each number, and field(name, member) for each choice.
template <class Options>
void for_each_field(Options& options, auto&& field) {
  field("lr", options.lr, non_negative);
  DefinitionOf<Options>::fields(options, field);
  field("weight_decay", options.weight_decay, non_negative);
  field("decoupled", options.decoupled);
  field("maximize", options.maximize);
}

}  // namespace schuss::detail
