#pragma once

#include <span>

#include "data.hpp"

namespace test {

/// A linear system with a known answer, as an objective.
struct LeastSquares {
  LeastSquares(std::size_t sample_count, std::size_t features)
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

}  // namespace test
