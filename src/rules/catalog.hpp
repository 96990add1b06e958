// The rules' definitions, for code that holds a Rule and does not know which.
#pragma once

#include <cstdint>
#include <optional>

#include "rules/definition.hpp"
#include "rules/recipe.hpp"

namespace schuss::detail {

/// Doubles count steps exactly up to here.
inline constexpr std::int64_t max_step = std::int64_t{1} << 53;

void validate(const Rule& rule);

StateLayout state_layout(const Rule& rule);
void check_state_format(Format wanted);

NormScope norm_scope(const Rule& rule);
double lookahead_factor(const Rule& rule);
/// Whether other values of the options, with the same state, could make that factor nonzero.
bool can_look_ahead(const Rule& rule);
bool has_history(const Rule& rule);
History next_history(const Rule& rule, std::int64_t step, const History& before);
History steady_history(const Rule& rule, std::int64_t step);

/// Whether weight decay is part of the gradient.
bool decays_gradient(const Rule& rule);
/// Whether a sparse step need only touch the rows that it names. Weight decay and an average would
/// move the others, unless the rule is lazy by definition.
bool is_lazy(const Rule& rule, bool averaged);
std::optional<Reach> reach_of(const Rule& rule, std::int64_t step);
bool maximizes(const Rule& rule);
double lr_of(const Rule& rule);
Rule with_lr(Rule rule, double lr);

/// What a step does to the gradients, whatever the rule.
struct Conditioning {
  double scale = 1;
  double max_value = 0;
  bool zero_grad = false;
};

Recipe prepare(const Rule& rule, const Step& step, const Conditioning& conditioning);

}  // namespace schuss::detail
