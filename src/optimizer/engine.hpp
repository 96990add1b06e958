// What is behind an Optimizer. minimize drives one too, from inside its own parallel region.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "optimizer/claims.hpp"
#include "optimizer/plan.hpp"
#include "optimizer/tensor.hpp"
#include "runtime/team.hpp"
#include "schuss/optimizer.hpp"

namespace schuss::detail {

struct Group {
  explicit Group(const Rule& checked_rule);

  Rule rule;
  StateLayout layout;
  NormScope norm_scope;
  bool has_history;
};

/// One chunk's part of the norms.
struct Partial {
  double grads;
  SumsOfSquares measured;
};

/// What the tensors of a step have among them. It changes only with the plan.
struct Census {
  /// Elements, weighted by what each costs.
  std::size_t work = 0;
  /// A tensor whose gradient cannot be zeroed.
  const Tensor* const_gradient = nullptr;
  bool tensor_norms = false;
  bool global_norm = false;
  /// The global norm is of gradients with weight decay in them.
  bool global_norm_decayed = false;
};

class Engine {
 public:
  Engine(const Rule& rule, const OptimizerOptions& options);

  std::size_t add_group(const Rule& rule);
  std::size_t add(std::string_view name, MutableArray params, ArrayView grads,
                  const TensorOptions& options);
  void set_gradient(std::size_t index, ArrayView grads);
  void set_rule(const Rule& rule, std::int64_t group);
  void eval();
  void train();

  /// Brings the plan and the census up to date. Throws if two gradients still overlap.
  void refresh_plan();

  std::size_t find(const TensorKey& key) const;
  const Group& group(std::int64_t index) const;
  std::vector<NamedArray> state_arrays(std::size_t index) const {
    return tensors[index].state_arrays(groups[tensors[index].group].layout);
  }

  std::vector<Group> groups;
  std::vector<Tensor> tensors;
  /// Apart from the tensors, so that the threads' cached copies of those stay valid.
  std::vector<Clock> clocks;
  Plan plan;
  Census census;
  std::vector<Partial> partials;
  ThreadBudget threads;
  bool training = true;

 private:
  [[noreturn]] void fail_overlap(const char* array, const Claims::Claim& claim) const;

  std::int64_t seed_;
  std::map<std::string, std::size_t, std::less<>> names_;
  Claims claims_;
  bool plan_is_stale_ = true;
};

}  // namespace schuss::detail
