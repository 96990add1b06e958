// The update rules and their options. docs/rules.md has the equations.
//
// Every rule has these four:
//   lr            the learning rate
//   weight_decay  adds weight_decay * p to the gradient, or, when
//   decoupled     is set, multiplies p by 1 - lr * weight_decay
//   maximize      climbs instead of descending
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "schuss/array.hpp"

namespace schuss {

/// What the momentum array holds. `buffer` and `velocity` agree until `lr` changes.
enum class MomentumForm : std::uint8_t {
  buffer,    ///< A decaying sum of gradients, as in PyTorch. A new lr acts at once.
  velocity,  ///< A decaying sum of steps. A new lr acts on new gradients only.
  average,   ///< A moving average of gradients. The step's size does not grow with `momentum`.
};

/// Where `eps` goes. With small gradients the two give very different steps.
enum class EpsAt : std::uint8_t {
  outside_root,  ///< sqrt(x) + eps
  inside_root,   ///< sqrt(x + eps)
};

/// Plain gradient descent.
struct SGD {
  double lr = 1e-3;
  double weight_decay = 0;
  bool decoupled = false;
  bool maximize = false;
};

/// Heavy-ball momentum.
struct Momentum {
  double lr = 1e-3;
  double momentum = 0.9;
  double weight_decay = 0;
  MomentumForm form = MomentumForm::buffer;
  double dampening = 0;  ///< For the `buffer` form only.
  bool decoupled = false;
  bool maximize = false;
};

/// Nesterov momentum. The `velocity` and `average` forms look ahead: see Optimizer::eval.
struct Nesterov {
  double lr = 1e-3;
  double momentum = 0.9;
  double weight_decay = 0;
  MomentumForm form = MomentumForm::buffer;
  bool decoupled = false;
  bool maximize = false;
};

/// Moves every parameter by `lr`, against the sign of its gradient.
struct SignSGD {
  double lr = 1e-3;
  double weight_decay = 0;
  bool decoupled = false;
  bool maximize = false;
};

/// Moves the whole model by `lr`, against its gradient.
struct NormalizedSGD {
  double lr = 1e-3;
  double eps = 1e-8;
  double weight_decay = 0;
  bool decoupled = false;
  bool maximize = false;
};

/// Divides by the root of the sum of all squared gradients. Suits rare features.
struct Adagrad {
  double lr = 1e-2;
  double eps = 1e-10;
  double weight_decay = 0;
  EpsAt eps_at = EpsAt::outside_root;
  double initial_accumulator = 0;
  double lr_decay = 0;  ///< Step t uses lr / (1 + (t - 1) * lr_decay).
  bool decoupled = false;
  bool maximize = false;
};

/// Divides by the root of a moving average of squared gradients.
struct RMSprop {
  double lr = 1e-2;
  double momentum = 0;
  double rho = 0.99;  ///< PyTorch's `alpha`.
  double eps = 1e-8;
  double weight_decay = 0;
  EpsAt eps_at = EpsAt::outside_root;
  bool centered = false;  ///< Divide by the deviation instead of the root mean square.
  bool decoupled = false;
  bool maximize = false;
};

/// RMSprop whose step size follows its own past steps, so that it needs no `lr`.
struct Adadelta {
  double lr = 1;
  double rho = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;
  bool decoupled = false;
  bool maximize = false;
};

/// Momentum and RMSprop together, corrected for their start at zero.
struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  EpsAt eps_at = EpsAt::outside_root;
  bool amsgrad = false;  ///< Divide by the largest second moment so far.
  bool decoupled = false;
  bool maximize = false;
};

/// Adam with decoupled weight decay. The usual first choice.
struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
  EpsAt eps_at = EpsAt::outside_root;
  bool amsgrad = false;  ///< Divide by the largest second moment so far.
  bool decoupled = true;
  bool maximize = false;
};

/// Adam with a decaying maximum in place of the second moment.
struct Adamax {
  double lr = 2e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool decoupled = false;
  bool maximize = false;
};

/// Adam with Nesterov momentum.
struct NAdam {
  double lr = 2e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  EpsAt eps_at = EpsAt::outside_root;
  double momentum_decay = 4e-3;    ///< How fast momentum rises from beta1 / 2 to beta1.
  bool constant_momentum = false;  ///< Use beta1 throughout, as Optax does.
  bool decoupled = false;
  bool maximize = false;
};

/// Adam that holds back its adaptive step while the second moment is young. Needs no warm-up.
struct RAdam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool decoupled = false;
  bool maximize = false;
};

/// A step size for each parameter, driven by signs alone. For full batches.
struct Rprop {
  double lr = 1e-2;  ///< The step size at step 1. Later changes have no effect.
  double weight_decay = 0;
  double eta_minus = 0.5;  ///< Shrinks a step size when its gradient changes sign.
  double eta_plus = 1.2;   ///< Grows it when the sign holds.
  double min_step = 1e-6;
  double max_step = 50;
  bool decoupled = false;
  bool maximize = false;
};

/// SGD with a falling step, which keeps the mean of its iterates in the state array "ax".
struct ASGD {
  double lr = 1e-2;
  double weight_decay = 0;
  double lambd = 1e-4;  ///< Decay of the weights and of the step.
  double alpha = 0.75;  ///< The power by which the step falls.
  double t0 = 1e6;      ///< The step after which averaging starts.
  bool decoupled = false;
  bool maximize = false;
};

/// The sign of a momentum. Half of Adam's state; wants a 3 to 10 times smaller `lr`.
struct Lion {
  double lr = 1e-4;
  double beta1 = 0.9;
  double beta2 = 0.99;
  double weight_decay = 0;
  bool decoupled = true;
  bool maximize = false;
};

/// AdamW whose step in each tensor is `lr` times that tensor's norm. For large batches.
struct LAMB {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-6;
  double weight_decay = 0;
  EpsAt eps_at = EpsAt::outside_root;
  bool decoupled = true;
  bool maximize = false;
};

/// Momentum whose gradient in each tensor is scaled to that tensor's norm. For large batches.
struct LARS {
  double lr = 1e-3;
  double momentum = 0.9;
  double eps = 0;
  double weight_decay = 0;
  double trust_coefficient = 1e-3;
  bool nesterov = false;
  bool decoupled = false;
  bool maximize = false;
};

/// Adam that divides by the gradient's deviation from its moving average.
struct AdaBelief {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;  ///< Added to the variance at every step, and to its root.
  double weight_decay = 0;
  bool decoupled = false;
  bool maximize = false;
};

/// AdamW with a second, much slower momentum. For long runs.
struct AdEMAMix {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  EpsAt eps_at = EpsAt::outside_root;
  double beta3 = 0.9999;  ///< Decay of the slow momentum.
  double alpha = 5;       ///< Its weight.
  bool decoupled = true;
  bool maximize = false;
};

/// AdamW that averages its iterates in place of a falling `lr`. Looks ahead: see Optimizer::eval.
struct ScheduleFreeAdamW {
  double lr = 2.5e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool decoupled = true;
  bool maximize = false;
};

/// Adam that leaves alone the rows that a sparse gradient does not name, moments included.
struct SparseAdam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;  ///< Added before the bias correction, unlike Adam's.
  double weight_decay = 0;
  bool decoupled = false;
  bool maximize = false;
};

/// Adagrad with one accumulator for each row of TensorOptions::row_size. For embedding tables.
struct RowWiseAdagrad {
  double lr = 1e-2;
  double eps = 1e-10;
  double weight_decay = 0;
  EpsAt eps_at = EpsAt::outside_root;
  double initial_accumulator = 0;
  double lr_decay = 0;
  bool decoupled = false;
  bool maximize = false;
};

/// Any rule. This list drives the kernel tables, the parser, the tests and the benchmarks.
using Rule = std::variant<SGD, Momentum, Nesterov, SignSGD, NormalizedSGD, Adagrad, RMSprop,
                          Adadelta, Adam, AdamW, Adamax, NAdam, RAdam, Rprop, ASGD, Lion, LAMB,
                          LARS, AdaBelief, AdEMAMix, ScheduleFreeAdamW, SparseAdam, RowWiseAdagrad>;

/// Every rule, with its defaults.
SCHUSS_API std::vector<Rule> all_rules();

/// The name of the rule's struct, such as "AdamW".
SCHUSS_API std::string_view rule_name(const Rule& rule);

/// From a rule's name and its options as keys and values, such as from a configuration file.
SCHUSS_API Rule make_rule(std::string_view name,
                          std::span<const std::pair<std::string, std::string>> options);

/// Reads a name and options, such as "Adam lr=0.01 amsgrad=true eps_at=inside_root".
SCHUSS_API Rule parse_rule(std::string_view text);

/// The name and every option, which parse_rule reads back exactly.
SCHUSS_API std::string to_string(const Rule& rule);

/// Sets an option by its name, to a value as parse_rule reads it or to a number.
SCHUSS_API void set_option(Rule& rule, std::string_view key, std::string_view value);
SCHUSS_API void set_option(Rule& rule, std::string_view key, double value);
/// As a number, a flag is 0 or 1, and a choice is its index in its enumeration.
SCHUSS_API double get_option(const Rule& rule, std::string_view key);

/// One array of a rule's state.
struct StateSpec {
  std::string_view name;
  StateFormat format;
  double initial;  ///< Every element's value before step 1.
};

inline constexpr std::size_t max_state_arrays = 3;

/// The arrays that `rule` keeps when asked for `format`. One that the format cannot hold well is
/// wider.
SCHUSS_API std::vector<StateSpec> state_specs(const Rule& rule,
                                              StateFormat format = StateFormat::f32);

}  // namespace schuss
