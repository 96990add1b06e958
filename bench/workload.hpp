// A model's arrays and an optimizer over them, for the benchmarks and the comparison with peers.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <schuss/schuss.hpp>
#include <string>
#include <vector>

#include "floor.hpp"

namespace bench {

struct Case {
  std::string rule = "AdamW";
  /// Of each tensor.
  std::size_t size = 0;
  std::size_t tensors = 1;
  std::int64_t threads = 2;
  /// Of parameters and gradients.
  schuss::Format format = schuss::Format::f32;
  schuss::StateFormat state = schuss::StateFormat::f32;
  schuss::Rounding rounding = schuss::Rounding::master;
  double max_norm = 0;
  /// Bytes past a cache line at which the arrays start. std::vector often gives 16.
  std::size_t misalignment = 0;
};

class Workload {
 public:
  explicit Workload(Case description);

  schuss::Optimizer& optimizer() { return optimizer_; }
  void step();
  /// Moves the same bytes as a step, with no arithmetic.
  void floor() const;

  std::size_t parameters() const { return case_.size * case_.tensors; }
  /// Read and written by one step.
  double bytes_moved() const;
  /// Of parameters, gradients and state.
  double bytes_held() const;
  void* params(std::size_t tensor) const { return streams_[tensor].written[0].data; }
  void* grads(std::size_t tensor) const { return streams_[tensor].read.data; }

 private:
  schuss::MutableArray random_array(float scale);

  Case case_;
  schuss::Optimizer optimizer_;
  /// How many arrays a step must read before it can update: gradients, parameters, state.
  std::size_t surveyed_;
  std::vector<std::unique_ptr<void, decltype(&std::free)>> memory_;
  std::vector<Streams> streams_;
};

/// An objective whose time is all in its gradient.
double sum_of_sines(std::span<const float> theta, std::size_t sample, std::span<float> grad);

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// The seconds that one call takes, over `repeats` of them.
template <class Action>
double seconds_each(std::int64_t repeats, const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t i = 0; i < repeats; ++i) action();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / static_cast<double>(repeats);
}

}  // namespace bench
