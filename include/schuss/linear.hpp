// Built-in objectives: least squares, logistic and softmax regression, over dense or sparse rows.
// They borrow the data and never copy it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <vector>

#include "schuss/array.hpp"
#include "schuss/indices.hpp"

namespace schuss {

namespace detail {
class LinearProblem;
}

/// Compressed sparse rows. Row i has entries row_starts[i] to row_starts[i + 1], in any order.
/// Entries with the same column add up.
struct Csr {
  Borrowed<float> values;
  Borrowed<std::int32_t> columns;
  Indices row_starts;
};

/// The inputs, a sample in each row: row-major floats, or a Csr.
class Rows {
 public:
  template <std::convertible_to<Borrowed<float>> R>
  Rows(R&& dense) : csr_{.values = std::forward<R>(dense), .columns = {}, .row_starts = {}} {}
  Rows(const Csr& sparse) : csr_(sparse), sparse_(true) {}

  bool sparse() const { return sparse_; }
  /// For dense rows, only `values` is set.
  const Csr& csr() const { return csr_; }

 private:
  Csr csr_;
  bool sparse_ = false;
};

struct ModelOptions {
  /// Adds l2/2 times the sum of the squared weights, without the intercepts, to the mean loss.
  double l2 = 0;
  bool intercept = true;
  /// Multiply each sample's loss. The mean is still over the number of samples.
  Borrowed<float> sample_weights{};
};

/// What the three models share. The parameters are a row of `features` weights for each output,
/// and then each output's intercept.
class SCHUSS_API LinearModel {
 public:
  enum class Link : std::uint8_t { identity, logistic, softmax };

  std::int64_t sample_count() const { return static_cast<std::int64_t>(sample_count_); }
  std::int64_t features() const { return static_cast<std::int64_t>(features_); }
  std::int64_t outputs() const { return static_cast<std::int64_t>(outputs_); }
  std::size_t parameter_count() const {
    return outputs_ * (features_ + (options_.intercept ? 1 : 0));
  }

  /// The mean loss over all of this model's rows, with the penalty.
  double loss(std::span<const float> theta) const;

  /// `outputs()` values for each row of `x`: the targets, the probability of label 1, or each
  /// class's probability.
  std::vector<float> predict(std::span<const float> theta, const Rows& x) const;
  std::vector<float> predict(std::span<const float> theta, const std::vector<float>& x) const {
    return predict(theta, Rows(x));
  }

  /// As an objective for a batch, such as to check it or to wrap it in one of your own.
  double operator()(std::span<const float> theta, std::span<const std::size_t> samples,
                    std::span<float> grad) const;

 protected:
  LinearModel(Link link, const Rows& x, std::int64_t features, std::span<const float> targets,
              std::span<const std::int32_t> labels, std::int64_t outputs,
              const ModelOptions& options);

  /// The most likely label of each row of `x`.
  std::vector<std::int32_t> classify(std::span<const float> theta, const Rows& x) const;
  std::vector<std::int32_t> classify(std::span<const float> theta,
                                     const std::vector<float>& x) const {
    return classify(theta, Rows(x));
  }

 private:
  friend class detail::LinearProblem;

  Link link_;
  Rows x_;
  std::size_t features_;
  std::size_t outputs_;
  std::size_t sample_count_ = 0;
  std::span<const float> targets_;
  std::span<const std::int32_t> labels_;
  ModelOptions options_;
};

/// Half the squared error, summed over the outputs. `targets` has a row for each sample.
class LeastSquares : public LinearModel {
 public:
  LeastSquares(const Rows& x, std::int64_t features, Borrowed<float> targets,
               std::int64_t outputs = 1, const ModelOptions& options = {})
      : LinearModel(Link::identity, x, features, targets, {}, outputs, options) {}
  LeastSquares(const Rows& x, std::int64_t features, Borrowed<float> targets,
               const ModelOptions& options)
      : LeastSquares(x, features, targets, 1, options) {}
};

/// Cross-entropy for labels 0 and 1.
class Logistic : public LinearModel {
 public:
  Logistic(const Rows& x, std::int64_t features, Borrowed<std::int32_t> labels,
           const ModelOptions& options = {})
      : LinearModel(Link::logistic, x, features, {}, labels, 1, options) {}

  using LinearModel::classify;
};

/// Cross-entropy for labels from 0 to classes - 1.
class Softmax : public LinearModel {
 public:
  Softmax(const Rows& x, std::int64_t features, Borrowed<std::int32_t> labels, std::int64_t classes,
          const ModelOptions& options = {})
      : LinearModel(Link::softmax, x, features, {}, labels, classes, options) {}

  using LinearModel::classify;
};

}  // namespace schuss
