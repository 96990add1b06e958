#include "rules/catalog.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>

#include "rules/fields.hpp"
#include "simd/float_mode.hpp"
#include "support/format.hpp"

namespace schuss {
namespace detail {
namespace {

/// Calls visitor(definition, options) with the rule's own types.
template <class Visitor>
auto with_definition(const Rule& rule, Visitor visitor) {
  return std::visit(
      [&]<class Options>(const Options& o) { return visitor(Definition<Options>{}, o); }, rule);
}

struct FieldChecker {
  const char* rule;

  void operator()(const char* name, double value, const Allowed& allowed) const {
    if (!allowed.holds(value))
      fail(rule, ": ", name, " is ", value, "; it must be ", allowed.in_words);
  }
  void operator()(const char* name, auto choice) const {
    check_enum(name, choice, names_of(choice));
  }
};

template <class D, class Options>
std::size_t formula_of(const Options& o) {
  if constexpr (requires { D::variant(o); }) return D::variant(o);
  return 0;
}

template <class D, class Options>
double lookahead_of(const Options& o) {
  if constexpr (requires { D::lookahead(o); }) return D::lookahead(o);
  return 0;
}

Numbers<float> rounded(const Numbers<double>& numbers) {
  constexpr std::size_t count = sizeof numbers / sizeof(double);
  const auto doubles = std::bit_cast<std::array<double, count>>(numbers);
  std::array<float, count> floats{};
  std::ranges::transform(doubles, floats.begin(), [](double x) { return static_cast<float>(x); });
  return std::bit_cast<Numbers<float>>(floats);
}

}  // namespace

void validate(const Rule& rule) {
  with_definition(rule,
                  []<class D>(D, const auto& o) { for_each_field(o, FieldChecker{D::name}); });
}

StateLayout state_layout(const Rule& rule) {
  const StateLayout found = with_definition(rule, []<class D>(D, const auto& o) {
    constexpr auto layouts = std::apply(
        [](auto... formula) {
          return std::array<StateLayout, sizeof...(formula)>{formula.state...};
        },
        typename D::Formulas{});
    StateLayout layout = layouts[formula_of<D>(o)];
    if constexpr (requires { D::adjust_state(o, layout); }) D::adjust_state(o, layout);
    return layout;
  });
  for (const StateArray& array : found) {
    if (array.initial != 0 && array.storage != Storage::full)
      fail(rule_name(rule), "'s ", array.name, " does not start at 0; it must be Storage::full");
  }
  return found;
}

void check_state_format(Format wanted) {
  if (wanted != Format::f32 && wanted != Format::f64 && wanted != Format::bf16 &&
      wanted != Format::q8) {
    fail("state is ", name_of(wanted), "; it must be f32, bf16, q8, or f64 for double parameters");
  }
}

NormScope norm_scope(const Rule& rule) {
  return with_definition(rule, []<class D>(D, const auto&) {
    if constexpr (requires { D::norm_scope; }) return D::norm_scope;
    return NormScope::none;
  });
}

bool can_look_ahead(const Rule& rule) {
  return with_definition(rule, []<class D>(D, const auto& o) {
    constexpr auto answers =
        std::apply([]<class... Formula>(Formula...) { return std::array{looks_ahead<Formula>...}; },
                   typename D::Formulas{});
    return answers[formula_of<D>(o)];
  });
}

bool has_history(const Rule& rule) {
  return with_definition(
      rule, []<class D>(D, const auto& o) { return requires { D::steady_history(o, 1); }; });
}

History next_history(const Rule& rule, std::int64_t step, const History& before) {
  return with_definition(rule, [&]<class D>(D, const auto& o) {
    if constexpr (requires { D::advance(o, step, before); }) return D::advance(o, step, before);
    return History{};
  });
}

History steady_history(const Rule& rule, std::int64_t step) {
  return with_definition(rule, [&]<class D>(D, const auto& o) {
    if constexpr (requires { D::steady_history(o, step); }) return D::steady_history(o, step);
    return History{};
  });
}

bool decays_gradient(const Rule& rule) {
  return std::visit([](const auto& o) { return o.weight_decay != 0 && !o.decoupled; }, rule);
}

bool is_lazy(const Rule& rule, bool averaged) {
  return with_definition(rule, [=]<class D>(D, const auto& o) {
    if constexpr (requires { D::absent_rows; })
      return D::absent_rows == AbsentRows::stay || (o.weight_decay == 0 && !averaged);
    return false;
  });
}

std::optional<Reach> reach_of(const Rule& rule, std::int64_t step) {
  return with_definition(rule, [=]<class D>(D, const auto& o) -> std::optional<Reach> {
    if constexpr (requires { D::reach(o, Step{}); }) return D::reach(o, Step{step});
    return std::nullopt;
  });
}

bool maximizes(const Rule& rule) {
  return std::visit([](const auto& o) { return o.maximize; }, rule);
}

double lr_of(const Rule& rule) {
  return std::visit([](const auto& o) { return o.lr; }, rule);
}

Rule with_lr(Rule rule, double lr) {
  std::visit([lr](auto& o) { o.lr = lr; }, rule);
  return rule;
}

Recipe prepare(const Rule& rule, const Step& step, const Conditioning& conditioning) {
  Recipe recipe{.rule = rule.index(),
                .step = step.count,
                .prescales = conditioning.scale < grad_prescale,
                .clamps = conditioning.max_value != 0,
                .zero_grad = conditioning.zero_grad};
  Numbers<double>& numbers = recipe.doubles;
  numbers.max_value =
      recipe.clamps ? conditioning.max_value : std::numeric_limits<double>::infinity();
  numbers.min_value = -numbers.max_value;
  const double scale = recipe.prescales ? conditioning.scale / grad_prescale : conditioning.scale;
  with_definition(rule, [&]<class D>(D, const auto& o) {
    recipe.formula = formula_of<D>(o);
    numbers.grad_scale = o.maximize ? -scale : scale;
    numbers.coupled_decay = o.decoupled ? 0 : o.weight_decay;
    numbers.growth = -(o.decoupled ? o.lr * o.weight_decay : 0);
    if constexpr (requires { D::shrink(o); }) numbers.growth = -D::shrink(o);
    numbers.lookahead = lookahead_of<D>(o);
    const auto coefficients = D::prepare(o, step);
    static_assert(sizeof coefficients <= sizeof numbers.coefficients, "raise max_coefficients");
    std::memcpy(numbers.coefficients.data(), &coefficients, sizeof coefficients);
  });
  recipe.conditions = recipe.clamps || numbers.grad_scale != 1 || numbers.coupled_decay != 0;
  recipe.floats = rounded(numbers);
  return recipe;
}

}  // namespace detail

std::vector<Rule> all_rules() {
  return []<std::size_t... Index>(std::index_sequence<Index...>) {
    return std::vector<Rule>{Rule(std::in_place_index<Index>)...};
  }(std::make_index_sequence<std::variant_size_v<Rule>>{});
}

std::string_view rule_name(const Rule& rule) {
  return detail::with_definition(rule, []<class D>(D, const auto&) { return D::name; });
}

std::vector<StateSpec> state_specs(const Rule& rule, StateFormat format) {
  detail::validate(rule);
  detail::check_state_format(format);
  std::vector<StateSpec> specs;
  for (const detail::StateArray& array : detail::state_layout(rule)) {
    if (array.name != nullptr) specs.push_back({array.name, array.format(format), array.initial});
  }
  return specs;
}

History advance(const Rule& rule, std::int64_t step, const History& before) {
  const detail::DefaultFloatMode mode;
  detail::validate(rule);
  detail::check_count("step", step, 1, detail::max_step);
  return detail::next_history(rule, step, before);
}

double lookahead(const Rule& rule) {
  const detail::DefaultFloatMode mode;
  return detail::lookahead_factor(rule);
}

double detail::lookahead_factor(const Rule& rule) {
  return detail::with_definition(
      rule, []<class D>(D, const auto& o) { return detail::lookahead_of<D>(o); });
}

}  // namespace schuss
