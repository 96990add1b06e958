// Problems to fit.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "data.hpp"

namespace test {

/// A linear system with a known answer, as an objective.
struct LinearSystem {
  LinearSystem(std::size_t sample_count, std::size_t features)
      : count(sample_count),
        answer(random_values(features, 1)),
        rows(random_values(count * features, 2)) {}

  double operator()(std::span<const float> theta, std::span<const std::size_t> samples,
                    std::span<float> grad) const {
    double loss = 0;
    for (const std::size_t sample : samples) {
      const float* row = &rows[sample * answer.size()];
      float error = 0;
      for (std::size_t j = 0; j < answer.size(); ++j) error += row[j] * (theta[j] - answer[j]);
      for (std::size_t j = 0; j < answer.size(); ++j) grad[j] += error * row[j];
      loss += error * error / 2;
    }
    return loss;
  }

  std::size_t count;
  std::vector<float> answer;
  std::vector<float> rows;
};

/// Samples whose labels and targets depend on their inputs, noisily, both as dense rows and as CSR.
/// Feature j is present in a share `density(j)` of the rows.
struct DataSet {
  template <class Density>
  DataSet(std::size_t rows, std::size_t width, std::size_t output_count, Density density)
      : count(rows),
        features(static_cast<std::int64_t>(width)),
        outputs(static_cast<std::int64_t>(output_count)),
        x(random_values(rows * width, 3)),
        weights(random_values(rows, 4)),
        targets(random_values(rows * output_count, 5, 1.5F)) {
    const std::vector<float> chance = random_values(x.size(), 6);
    const std::vector<float> truth = random_values(output_count * width, 7);
    for (std::size_t row = 0; row < rows; ++row) {
      float* own = &targets[row * output_count];
      for (std::size_t j = 0; j < width; ++j) {
        float& value = x[row * width + j];
        if (std::abs(chance[row * width + j]) > density(j)) value = 0;
        if (value == 0) continue;
        values.push_back(value);
        columns.push_back(static_cast<std::int32_t>(j));
        for (std::size_t k = 0; k < output_count; ++k) own[k] += truth[k * width + j] * value;
      }
      row_starts.push_back(static_cast<std::int32_t>(values.size()));
      classes.push_back(static_cast<std::int32_t>(std::max_element(own, own + output_count) - own));
      signs.push_back(own[0] > 0 ? 1 : 0);
      weights[row] += 1;
    }
  }

  schuss::Rows rows(bool sparse) const {
    return sparse ? schuss::Rows(schuss::Csr{values, columns, row_starts}) : schuss::Rows(x);
  }

  schuss::LinearModel model(schuss::LinearModel::Link link, bool sparse,
                            const schuss::ModelOptions& options = {}) const {
    using enum schuss::LinearModel::Link;
    if (link == identity)
      return schuss::LeastSquares(rows(sparse), features, targets, outputs, options);
    if (link == logistic) return schuss::Logistic(rows(sparse), features, signs, options);
    return schuss::Softmax(rows(sparse), features, classes, outputs, options);
  }

  std::size_t count;
  std::int64_t features, outputs;
  std::vector<float> x, weights, targets, values;
  std::vector<std::int32_t> columns, row_starts{0}, classes, signs;
};

inline constexpr std::array links{schuss::LinearModel::Link::identity,
                                  schuss::LinearModel::Link::logistic,
                                  schuss::LinearModel::Link::softmax};

}  // namespace test
