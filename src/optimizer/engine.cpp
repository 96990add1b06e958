#include "optimizer/engine.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "optimizer/lookahead.hpp"
#include "rules/catalog.hpp"
#include "runtime/dispatch.hpp"
#include "support/check.hpp"

namespace schuss::detail {
namespace {

const char* role_name(Role role) {
  return std::array{"params", "grads", "copy", "state"}[static_cast<std::size_t>(role)];
}

/// An array of a new tensor that steps will write.
struct Written {
  Role role;
  ArrayView array;
  Claims::Node claim = array.size() != 0 ? Claims::new_node() : Claims::Node();
};

/// Roughly, in units of half an SGD update.
std::size_t cost_of_an_element(const Operands& operands, const StateLayout& layout) {
  const bool floats = operands.param_format == Format::f32 && operands.state_format == Format::f32;
  return (2 + 3 * array_count(layout)) * (floats ? 1 : 2);
}

/// Makes the next push_back unable to fail.
template <class T>
void make_room(std::vector<T>& items) {
  if (items.size() == items.capacity()) items.reserve(items.size() + items.size() / 4 + 1);
}

/// Puts the tensor's name in front of any error from `action`.
template <class Action>
auto about_tensor(std::string_view name, Action action) {
  try {
    return action();
  } catch (const Error& error) {
    fail("tensor \"", name, "\": ", error.what());
  }
}

}  // namespace

Group::Group(const Rule& checked_rule, double lr_factor)
    : given(checked_rule),
      rule(with_lr(given, lr_of(given) * lr_factor)),
      layout(state_layout(rule)),
      norm_scope(detail::norm_scope(rule)),
      has_history(detail::has_history(rule)) {}

bool Group::has_state_of(const Group& other) const {
  const auto name = [](const StateArray& array) {
    return std::string_view(array.name != nullptr ? array.name : "");
  };
  return rule.index() == other.rule.index() &&
         std::ranges::equal(layout, other.layout, {}, name, name);
}

std::string Group::state_in_words() const {
  std::vector<std::string_view> names;
  for (std::size_t k = 0; k < array_count(layout); ++k) names.emplace_back(layout[k].name);
  return std::string(rule_name(rule)) + " with state arrays " + listed(names);
}

Engine::Engine(const Rule& rule, const OptimizerOptions& options)
    : threads(options.threads, options.parallel_for), seed_(options.seed) {
  kernels();  // A target that this CPU lacks is refused now, not in the middle of a step.
  add_group(rule);
}

std::size_t Engine::add_group(const Rule& rule) {
  validate(rule);
  groups.emplace_back(rule, lr_factor_);
  return groups.size() - 1;
}

const Group& Engine::group(std::int64_t index) const {
  check_count("group", index, 0, std::ssize(groups) - 1);
  return groups[static_cast<std::size_t>(index)];
}

std::size_t Engine::find(const TensorKey& key) const {
  if (!key.name_) {
    check_count("the tensor index", key.index_, 0, std::ssize(tensors) - 1);
    return static_cast<std::size_t>(key.index_);
  }
  const auto found = names_.find(*key.name_);
  if (found == names_.end())
    fail("the tensor name is \"", *key.name_, "\"; it must be one that was added");
  return found->second;
}

ArrayView Engine::state_array(std::size_t index, std::string_view name) {
  touch_state(false);
  if (name == "average") tensors[index].follow_weights();
  std::vector<std::string_view> names;
  for (const NamedArray& array : state_arrays(index)) {
    if (array.name == name) return array.array;
    names.push_back(array.name);
  }
  fail("the state array is \"", name, "\"; this tensor has ", listed(names));
}

void Engine::fail_overlap(const char* array, const Claims::Claim& claim) const {
  fail(array, " overlaps the ", role_name(claim.role), " of \"", tensors[claim.tensor].name,
       "\"; they must be separate arrays");
}

void Engine::check_clear_of_bounds(const char* name, const ArrayView& array) const {
  for (const std::size_t index : bounded_) {
    const Operands& operands = tensors[index].operands;
    for (const void* bound : operands.bound_arrays) {
      if (bound != nullptr &&
          extent_of(array).overlaps(extent_of({bound, operands.size, operands.param_format}))) {
        fail(name, " overlaps a bound of \"", tensors[index].name,
             "\"; they must be separate arrays");
      }
    }
  }
}

std::size_t Engine::add(std::string_view name, MutableArray params, ArrayView grads,
                        const TensorOptions& options, std::optional<Part> part,
                        const std::function<void()>& last_check) {
  if (names_.contains(name))
    fail("the name \"", name, "\" is a duplicate; each tensor must have its own");
  const std::size_t index = tensors.size();
  const HostState host = options.host_state.value_or(HostState{});
  std::array written{Written{Role::params, params},        Written{Role::copy, options.copy},
                     Written{Role::state, host.arrays[0]}, Written{Role::state, host.arrays[1]},
                     Written{Role::state, host.arrays[2]}, Written{Role::state, host.master}};
  Tensor tensor = about_tensor(name, [&] {
    Tensor made(group(options.group).layout, params, grads, options, seed_, index, part);
    const auto check_unclaimed = [&](const char* what, const ArrayView& array) {
      if (const auto* claim = claims_.find(extent_of(array))) fail_overlap(what, *claim);
    };
    for (const Written& each : written) {
      check_unclaimed(role_name(each.role), each.array);
      check_clear_of_bounds(role_name(each.role), each.array);
    }
    check_unclaimed("grads", grads);
    check_clear_of_bounds("grads", grads);
    check_unclaimed("lower", options.lower.values);
    check_unclaimed("upper", options.upper.values);
    return made;
  });

  if (last_check) last_check();
  plan_is_stale_ = true;
  make_room(tensors);
  make_room(clocks);
  entries_.resize(tensors.capacity());
  tensor.first_chunk = partials_.size();
  partials_.resize(tensor.first_chunk + tensor.chunks_for(params.size()));
  if (tensor.operands.bounded) make_room(bounded_);
  tensor.name = names_.emplace(name, index).first->first;

  // Nothing below can fail.
  if (options.lower.values.present() || options.upper.values.present()) bounded_.push_back(index);
  for (Written& each : written) claims_.insert(each.claim, extent_of(each.array), index, each.role);
  if (grads.writable()) claims_.insert(tensor.spare_claim, extent_of(grads), index, Role::grads);
  if (options.copy.present()) kernels().refresh_copy(tensor.operands);
  values_due_ = values_due_ || (tensor.untouched && !tensor.starts_at_zero());
  tensors.push_back(std::move(tensor));
  clocks.emplace_back();
  return index;
}

void Engine::touch_state(bool for_load) {
  if (!values_due_ && !for_load) return;
  const auto due = [=](const Tensor& tensor) {
    return tensor.untouched && (for_load || !tensor.starts_at_zero());
  };
  if (std::ranges::any_of(tensors, due)) {
    plan_is_stale_ = true;
    Plan all(entries_.data(), partials_.data());
    for (std::size_t index = 0; index < tensors.size(); ++index)
      all.append(index, tensors[index].group, tensors[index].operands.size, 0, false);
    const std::size_t team = threads.now();
    const auto task = [&](std::size_t rank) {
      all.for_share(rank, team, Q8Block::size,
                    [&](const Plan::Entry& entry, std::size_t begin, std::size_t end) {
                      const Tensor& tensor = tensors[entry.tensor];
                      if (due(tensor)) tensor.initialise(groups[entry.group].layout, begin, end);
                    });
    };
    threads.run_tasks(team, std::cref(task));
    for (Tensor& tensor : tensors) tensor.untouched = tensor.untouched && !due(tensor);
  }
  values_due_ = false;
}

void Engine::bind_gradient(Tensor& tensor, ArrayView grads) {
  // Another tensor's gradient may be about to move too, so that overlap waits for the step.
  const auto is_fixed = [](const Claims::Claim& claim) { return claim.role != Role::grads; };
  if (const auto* claim = claims_.find(extent_of(grads), is_fixed)) fail_overlap("grads", *claim);
  check_clear_of_bounds("grads", grads);
  if (!tensor.spare_claim) tensor.spare_claim = claims_.release(extent_of(tensor.gradient));
  if (grads.writable() && claims_.find(extent_of(grads)) == nullptr)
    claims_.insert(tensor.spare_claim, extent_of(grads),
                   static_cast<std::size_t>(&tensor - tensors.data()), Role::grads);
  tensor.gradient = grads;
  plan_is_stale_ = true;
}

void Engine::set_gradient(std::size_t index, ArrayView grads) {
  Tensor& tensor = tensors[index];
  if (!tensor.rows && grads == tensor.gradient) return;
  about_tensor(tensor.name, [&] {
    if (grads.present()) check_grads(grads, tensor.operands.size, tensor.operands.param_format);
    bind_gradient(tensor, grads);
  });
  if (tensor.rows) tensor.rows->indices.reset();
}

void Engine::set_sparse_gradient(std::size_t index, Indices rows, ArrayView values) {
  Tensor& tensor = tensors[index];
  about_tensor(tensor.name, [&] {
    check_count("the number of rows", static_cast<std::int64_t>(rows.size()), 0,
                RowStep::max_indices);
    check_grads(values, rows.size() * tensor.row_size, tensor.operands.param_format, "its rows");
    if (!tensor.rows) tensor.rows = std::make_unique<RowStep>();
    bind_gradient(tensor, values);
  });
  tensor.rows->indices = rows;
}

void Engine::plan_tensor(std::size_t index, Plan& plan) {
  Tensor& tensor = tensors[index];
  const Group& owner = groups[tensor.group];
  if (tensor.spare_claim) {
    if (const auto* claim = claims_.find(extent_of(tensor.gradient))) fail_overlap("grads", *claim);
  }
  if (std::exchange(tensor.untouched, false) && !tensor.starts_at_zero())
    tensor.initialise(owner.layout, 0, tensor.operands.size);
  tensor.follow_weights();
  const bool by_rows =
      tensor.rows && (tensor.rows->indices || (owner.layout[0].per_row && tensor.row_size > 1));
  const ArrayView grads =
      by_rows ? tensor.rows->plan(tensor.operands, owner.rule, tensor.row_size, tensor.gradient)
              : tensor.gradient;
  tensor.operands.grads = const_cast<void*>(grads.data());
  tensor.operands.grad_format = grads.format();
  plan.append(index, tensor.group, grads.size(), tensor.chunks_for(grads.size()), by_rows);

  Census& census = plan.census;
  census.rows = census.rows || by_rows;
  census.new_averages = census.new_averages || tensor.average_follows;
  // Scattered rows wait for memory.
  census.work += (grads.size() + Plan::cost_of_a_tensor) *
                 cost_of_an_element(tensor.operands, owner.layout) * (by_rows ? 2 : 1);
  if (!tensor.gradient.writable()) census.const_gradient = &tensor;
  census.tensor_norms = census.tensor_norms || owner.norm_scope == NormScope::tensor;
  if (owner.norm_scope == NormScope::all_tensors) {
    census.global_norm = true;
    census.global_norm_decayed = census.global_norm_decayed || decays_gradient(owner.rule);
  }
}

const Plan& Engine::plan() {
  if (!plan_is_stale_) return plan_;
  touch_state(false);
  plan_ = {entries_.data(), partials_.data()};
  // Claims come first, so that each const gradient is checked against all that is written.
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    Tensor& tensor = tensors[index];
    const Extent extent = extent_of(tensor.gradient);
    if (tensor.spare_claim && tensor.gradient.writable() && claims_.find(extent) == nullptr)
      claims_.insert(tensor.spare_claim, extent, index, Role::grads);
  }
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (tensors[index].active())
      about_tensor(tensors[index].name, [&] { plan_tensor(index, plan_); });
  }
  plan_is_stale_ = plan_.census.rows || plan_.census.new_averages;
  return plan_;
}

Plan Engine::plan_alone(std::size_t index, Plan::Entry& room) {
  const Tensor& tensor = tensors[index];
  Plan alone(&room, partials_.data() + tensor.first_chunk);
  about_tensor(tensor.name, [&] {
    if (!tensor.active()) fail("grads is missing; set_gradient must come before step_tensor");
    plan_tensor(index, alone);
  });
  return alone;
}

void Engine::reaim_group(std::size_t index, const Rule& next) {
  const double old_k = lookahead_factor(groups[index].rule);
  const double new_k = lookahead_factor(next);
  if (!training || old_k == new_k) return;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].group == index) reaim(tensors[i], clocks[i], old_k, new_k);
  }
}

void Engine::set_lr(double lr) {
  // All rules allow the same rates, so either the first group refuses or none does.
  for (std::int64_t index = 0; index < std::ssize(groups); ++index)
    set_rule(with_lr(group(index).given, lr), index);
}

void Engine::set_lr_factor(double factor) {
  check("the lr factor", factor, non_negative);
  lr_factor_ = factor;
  for (std::size_t index = 0; index < groups.size(); ++index) {
    const Rule next = with_lr(groups[index].given, lr_of(groups[index].given) * factor);
    reaim_group(index, next);
    groups[index].rule = next;
  }
}

void Engine::set_rule(const Rule& rule, std::int64_t index) {
  const Group& current = group(index);
  validate(rule);
  const Group next(rule, lr_factor_);
  const auto in_group = [&](const Tensor& tensor) {
    return tensor.group == static_cast<std::size_t>(index);
  };
  if (!current.has_state_of(next) && std::ranges::any_of(tensors, in_group)) {
    fail("the rule is ", next.state_in_words(), "; group ", index, " has tensors, so it must stay ",
         current.state_in_words());
  }
  reaim_group(static_cast<std::size_t>(index), next.rule);
  plan_is_stale_ = plan_is_stale_ || decays_gradient(rule) != decays_gradient(current.rule);
  groups[static_cast<std::size_t>(index)] = next;
}

void Engine::eval() {
  if (!training) return;
  std::vector<std::unique_ptr<Parked>> parkings(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (lookahead_factor(groups[tensors[i].group].rule) != 0) parkings[i] = parking_for(tensors[i]);
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (parkings[i])
      park(tensors[i], clocks[i], lookahead_factor(groups[tensors[i].group].rule),
           std::move(parkings[i]));
  }
  training = false;
}

void Engine::train() {
  if (training) return;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const double k = lookahead_factor(groups[tensors[i].group].rule);
    if (tensors[i].parked) {
      unpark(tensors[i], clocks[i], k);
    } else {
      reaim(tensors[i], clocks[i], 0, k);
    }
  }
  training = true;
}

}  // namespace schuss::detail
