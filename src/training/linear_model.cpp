#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "schuss/linear.hpp"
#include "simd/float_mode.hpp"
#include "support/check.hpp"
#include "training/linear_problem.hpp"

namespace schuss {

using namespace detail;

namespace {

/// Labels are compared as floats.
constexpr std::int64_t max_outputs = 1 << 24;

void check_length(const char* name, std::size_t size, std::size_t rows, std::size_t each) {
  if (size != rows * each) {
    fail(name, " has size ", size, "; it must have ", each, " for each of the ", rows,
         " rows of x. They part at row ", std::min(size / each, rows));
  }
}

template <class T>
void check_values(const char* name, std::span<const T> values, std::size_t each,
                  const Allowed& allowed) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!allowed.holds(values[i]))
      fail("the ", name, " of row ", i / each, " is ", values[i], "; it must be ",
           allowed.in_words);
  }
}

/// Calls visit(block, next, samples, scratch) for all of `count` rows, in order.
template <class Visit>
void for_all_rows(const LinearProblem& problem, std::size_t count, Visit visit) {
  std::vector<float> scratch(problem.scratch_bytes() / sizeof(float));
  std::array<std::size_t, 1024> indices{};
  for (std::size_t at = 0; at < count; at += indices.size()) {
    std::ranges::iota(indices, at);
    problem.for_blocks(std::span(indices).first(std::min(indices.size(), count - at)), {},
                       [&](SampleBlock& block, const SampleBlock& next, Samples samples) {
                         visit(block, next, samples, scratch.data());
                       });
  }
}

/// Calls take(row, predictions), with a row's predictions block_samples apart.
template <class Take>
void for_predictions(const LinearProblem& problem, std::span<const float> theta, std::size_t count,
                     Take take) {
  problem.check_theta(theta);
  for_all_rows(
      problem, count,
      [&](const SampleBlock& block, const SampleBlock& next, Samples samples, float* scratch) {
        problem.predict(block, next, theta.data(), scratch);
        for (std::size_t i = 0; i < block.count; ++i) {
          if (!std::isfinite(scratch[i])) problem.blame_data(samples.subspan(i, 1));
          take(samples[i], scratch + i);
        }
      });
}

}  // namespace

LinearModel::LinearModel(Link link, const Rows& x, std::int64_t features,
                         std::span<const float> targets, std::span<const std::int32_t> labels,
                         std::int64_t outputs, const ModelOptions& options)
    : link_(link),
      x_(x),
      features_(static_cast<std::size_t>(features)),
      outputs_(static_cast<std::size_t>(outputs)),
      targets_(targets),
      labels_(labels),
      options_(options) {
  const DefaultFloatMode mode;
  check_count("features", features, 1, std::numeric_limits<std::int32_t>::max());
  check_count(link == Link::softmax ? "classes" : "outputs", outputs, link == Link::softmax ? 2 : 1,
              max_outputs);
  check("l2", options.l2, non_negative);
  sample_count_ = checked_row_count(x, features_);
  if (sample_count_ == 0) fail("x has no rows; there must be at least 1 sample");
  if (link == Link::identity) {
    check_length("targets", targets.size(), sample_count_, outputs_);
    check_values("target", targets, outputs_, detail::finite);
  } else {
    const std::int64_t last = std::max<std::int64_t>(outputs - 1, 1);
    check_length("labels", labels.size(), sample_count_, 1);
    check_values(
        "label", labels, 1,
        Allowed{0, static_cast<double>(last), ("from 0 to " + std::to_string(last)).c_str()});
  }
  if (!options.sample_weights.empty()) {
    check_length("sample_weights", options.sample_weights.size(), sample_count_, 1);
    check_values<float>("weight", options.sample_weights, 1, non_negative);
  }
}

double LinearModel::loss(std::span<const float> theta) const {
  const DefaultFloatMode mode;
  const LinearProblem problem(*this);
  problem.check_theta(theta);
  double total = 0;
  for_all_rows(problem, sample_count_,
               [&](SampleBlock& block, const SampleBlock& next, Samples samples, float* scratch) {
                 const double own = problem.errors(block, next, samples, theta.data(), 1, scratch);
                 if (!std::isfinite(own)) problem.blame_data(samples);
                 total += own;
               });
  return total / static_cast<double>(sample_count_) + problem.penalty(theta.data());
}

std::vector<float> LinearModel::predict(std::span<const float> theta, const Rows& x) const {
  const DefaultFloatMode mode;
  const std::size_t count = checked_row_count(x, features_);
  std::vector<float> predictions(count * outputs_);
  for_predictions(LinearProblem(*this, x), theta, count, [&](std::size_t row, const float* own) {
    for (std::size_t k = 0; k < outputs_; ++k)
      predictions[row * outputs_ + k] = own[k * block_samples];
  });
  return predictions;
}

std::vector<std::int32_t> LinearModel::classify(std::span<const float> theta, const Rows& x) const {
  const DefaultFloatMode mode;
  std::vector<std::int32_t> labels(checked_row_count(x, features_));
  for_predictions(LinearProblem(*this, x), theta, labels.size(),
                  [&](std::size_t row, const float* own) {
                    if (std::isnan(own[0]))
                      fail("a logit of row ", row,
                           " is not finite; theta must be finite and of a sensible size");
                    std::size_t best = 0;
                    for (std::size_t k = 1; k < outputs_; ++k)
                      best = own[k * block_samples] > own[best * block_samples] ? k : best;
                    labels[row] = link_ == Link::logistic ? static_cast<std::int32_t>(own[0] > 0.5F)
                                                          : static_cast<std::int32_t>(best);
                  });
  return labels;
}

double LinearModel::operator()(std::span<const float> theta, std::span<const std::size_t> samples,
                               std::span<float> grad) const {
  const DefaultFloatMode mode;
  const LinearProblem problem(*this);
  problem.check_theta(theta);
  problem.check_samples(samples);
  if (grad.size() != theta.size())
    fail("grad has size ", grad.size(), "; it must have that of theta, ", theta.size());
  std::vector<float> scratch(problem.scratch_bytes() / sizeof(float));
  const double total = problem.gradient({theta.data(),
                                         grad.data(),
                                         false,
                                         samples,
                                         {},
                                         reinterpret_cast<std::byte*>(scratch.data())});
  if (!std::isfinite(total)) problem.blame_data(samples);
  problem.add_penalty_gradient(theta.data(), samples.size(), 0, grad.size(), grad.data());
  return total + static_cast<double>(samples.size()) * problem.penalty(theta.data());
}

}  // namespace schuss
