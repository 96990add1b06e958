// minimize one batch at a time, for data that keeps arriving.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "schuss/minimize.hpp"

namespace schuss {

/// As in MinimizeOptions.
struct TrainerOptions {
  Reduction reduction = Reduction::mean;
  Schedule schedule{};
  double max_norm = 0;
  double max_value = 0;
  Bound lower = -std::numeric_limits<double>::infinity();
  Bound upper = std::numeric_limits<double>::infinity();
  std::int64_t threads = 0;
  std::int64_t shards = 0;
  std::int64_t scratch = 0;
};

struct BatchResult {
  /// The mean over the batch, before the step, without a built-in model's penalty.
  double loss = 0;
  /// StopReason::nonfinite_loss or nonfinite_gradient. The next batch can still be stepped.
  std::optional<StopReason> trouble{};
};

namespace detail {

class Session;

/// The part of Trainer that does not depend on the element type.
class SCHUSS_API TrainerBase {
 public:
  TrainerBase(MutableArray theta, const Rule& rule, const TrainerOptions& options);
  TrainerBase(TrainerBase&&) noexcept;
  TrainerBase& operator=(TrainerBase&&) noexcept;
  ~TrainerBase();

  /// One step on all of a model's rows, or on some. Each step may have a model of its own.
  BatchResult step(const LinearModel& model);
  BatchResult step(const LinearModel& model, std::span<const std::size_t> samples);

  std::int64_t steps() const;
  /// As in Optimizer. eval() also applies the L2 penalty that sparse features still owe.
  void eval();
  void train();

  /// As in Optimizer, always with `theta`. The trainer that loads must have the same rule.
  void save(const std::filesystem::path& path, std::string_view note = {}) const;
  std::string load(const std::filesystem::path& path);

  /// Null `samples` stands for 0 to count - 1.
  BatchResult step_objective(ObjectiveRef objective, const std::size_t* samples, std::size_t count);

 private:
  std::unique_ptr<Session> session_;
};

}  // namespace detail

/// Borrows `theta`, which holds floats or doubles.
template <class T>
class Trainer : public detail::TrainerBase {
 public:
  Trainer(std::span<T> theta, const Rule& rule, const TrainerOptions& options = {})
      : TrainerBase(theta, rule, options) {}

  using TrainerBase::step;

  /// One step on an objective's samples 0 to count - 1.
  BatchResult step(auto&& objective, std::size_t count) {
    return step_objective(ObjectiveRef::to<T>(objective), nullptr, count);
  }

  /// One step on these samples.
  template <class F>
  BatchResult step(F&& objective, std::span<const std::size_t> samples) {
    if constexpr (std::derived_from<std::remove_cvref_t<F>, LinearModel>) {
      return TrainerBase::step(objective, samples);
    } else {
      return step_objective(ObjectiveRef::to<T>(objective), samples.data(), samples.size());
    }
  }
};

template <Parameters Theta>
Trainer(Theta&&, const Rule&, const TrainerOptions& = {})
    -> Trainer<std::ranges::range_value_t<Theta>>;

}  // namespace schuss
