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
  Group(const Rule& checked_rule, double lr_factor);

  Rule given;
  /// With the factor on its lr.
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
  /// Some tensors are stepped by rows. Their indices may change, so each step plans anew.
  bool rows = false;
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
  void set_sparse_gradient(std::size_t index, Indices rows, ArrayView values);
  void set_lr_factor(double factor);
  void set_rule(const Rule& rule, std::int64_t index);
  void eval();
  void train();

  /// Brings the plan and the census up to date. Throws if two gradients still overlap, or a
  /// sparse one names a row that does not exist.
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

  void check_clear_of_bounds(const char* name, const ArrayView& array) const;
  void bind_gradient(Tensor& tensor, ArrayView grads);
  void plan_tensor(std::size_t index);
  /// Keeps the true parameters of a group where they are when its rule is about to change.
  void reaim_group(std::size_t index, const Rule& next);

  double lr_factor_ = 1;
  std::int64_t seed_;
  std::map<std::string, std::size_t, std::less<>> names_;
  Claims claims_;
  /// The tensors with arrays of bounds. Those are only read, so they may overlap each other.
  std::vector<std::size_t> bounded_;
  std::size_t chunk_total_ = 0;
  bool plan_is_stale_ = true;
};

}  // namespace schuss::detail
