// The built-in models, against their equations in double and against a direct solver.

#include "allocations.hpp"
#include "problems.hpp"
#include "support.hpp"

using namespace schuss;
using namespace test;

namespace {

using Doubles = std::vector<double>;
using Link = LinearModel::Link;

static_assert(std::is_constructible_v<Softmax, Floats&, int, std::vector<std::int32_t>&, int>);
static_assert(!std::is_constructible_v<Softmax, Floats, int, std::vector<std::int32_t>&, int> &&
                  !std::is_constructible_v<Softmax, Floats&, int, std::vector<std::int32_t>, int>,
              "temporaries would dangle");

float everywhere(std::size_t) { return 1; }
/// The last feature is in 1% of the rows.
float rarer_and_rarer(std::size_t feature) {
  return std::array{1.0F, 0.5F, 0.2F, 0.05F, 0.01F}.at(feature);
}

/// A model's mean loss, gradient and predictions, written out.
struct Exact {
  Exact(const DataSet& data, Link link, const ModelOptions& options, const Doubles& theta)
      : grad(theta.size()) {
    const auto features = static_cast<std::size_t>(data.features);
    const std::size_t outputs = link == Link::logistic ? 1 : static_cast<std::size_t>(data.outputs);
    for (std::size_t row = 0; row < data.count; ++row) {
      const float* x = &data.x[row * features];
      const double weight = (options.sample_weights.empty() ? 1.0 : options.sample_weights[row]) /
                            static_cast<double>(data.count);
      Doubles z(outputs);
      for (std::size_t k = 0; k < outputs; ++k) {
        z[k] = std::inner_product(x, x + features, &theta[k * features],
                                  options.intercept ? theta[outputs * features + k] : 0);
      }
      double total = link == Link::logistic ? 1 : 0;
      for (const double logit : z) total += std::exp(logit);
      for (std::size_t k = 0; k < outputs; ++k) {
        const double predicted = link == Link::identity ? z[k] : std::exp(z[k]) / total;
        const double label = link == Link::logistic
                                 ? data.signs[row]
                                 : static_cast<int>(data.classes[row] == static_cast<int>(k));
        const double error =
            predicted - (link == Link::identity ? data.targets[row * outputs + k] : label);
        loss += weight * (link == Link::identity
                              ? error * error / 2
                              : std::log(total) / static_cast<double>(outputs) - label * z[k]);
        for (std::size_t j = 0; j < features; ++j) grad[k * features + j] += weight * error * x[j];
        if (options.intercept) grad[outputs * features + k] += weight * error;
        predictions.push_back(predicted);
      }
    }
    for (std::size_t i = 0; i < outputs * features; ++i) {
      loss += options.l2 / 2 * theta[i] * theta[i];
      grad[i] += options.l2 * theta[i];
    }
  }

  double loss = 0;
  Doubles grad;
  Doubles predictions;
};

/// Newton's method with Gaussian elimination. For least squares its first step is the solution of
/// the normal equations.
Doubles solved_directly(const DataSet& data, Link link, const ModelOptions& options,
                        std::size_t size) {
  Doubles theta(size);
  for (int iteration = 0; iteration < 8; ++iteration) {
    const Doubles grad = Exact(data, link, options, theta).grad;
    std::vector<Doubles> system(size);
    for (std::size_t i = 0; i < size; ++i) {
      Doubles moved = theta;
      moved[i] += 1e-6;
      system[i] = Exact(data, link, options, moved).grad;
      for (std::size_t j = 0; j < size; ++j) system[i][j] = (system[i][j] - grad[j]) / 1e-6;
      system[i].push_back(grad[i]);
    }
    for (std::size_t pivot = 0; pivot < size; ++pivot) {
      for (std::size_t i = 0; i < size; ++i) {
        const double multiple = i == pivot ? 0 : system[i][pivot] / system[pivot][pivot];
        for (std::size_t j = 0; j <= size; ++j) system[i][j] -= multiple * system[pivot][j];
      }
    }
    for (std::size_t i = 0; i < size; ++i) theta[i] -= system[i][size] / system[i][i];
  }
  REQUIRE(largest_difference(Exact(data, link, options, theta).grad, Doubles(size)) < 1e-10);
  return theta;
}

std::vector<std::size_t> all_samples(std::size_t count) {
  std::vector<std::size_t> samples(count);
  std::ranges::iota(samples, 0);
  return samples;
}

}  // namespace

TEST_CASE("losses, gradients and predictions follow their equations, in any shape") {
  std::mt19937 engine(1);
  for (int trial = 0; trial < 60; ++trial) {
    const DataSet data(1 + engine() % 150, 1 + engine() % (trial % 2 == 0 ? 20 : 300),
                       2 + engine() % 15, [](std::size_t) { return 0.7F; });
    const ModelOptions options =
        trial % 4 < 2 ? ModelOptions{}
                      : ModelOptions{.l2 = 0.1, .intercept = false, .sample_weights = data.weights};
    const Link link = links.at(static_cast<std::size_t>(trial % 3));
    const Floats theta = random_values(data.model(link, false, options).parameter_count(), 9, 0.3F);
    const Exact exact(data, link, options, {theta.begin(), theta.end()});
    on_every_target([&] {
      for (const bool sparse : {false, true}) {
        INFO("trial ", trial, ", sparse ", sparse);
        const LinearModel model = data.model(link, sparse, options);
        Floats grad(theta.size(), 1);
        const auto count = static_cast<double>(data.count);
        CHECK(model(theta, all_samples(data.count), grad) / count == within(1e-6, exact.loss));
        for (float& g : grad) g = static_cast<float>((g - 1) / count);
        CHECK(largest_difference(grad, exact.grad) < 1e-5);
        CHECK(model.loss(theta) == within(1e-6, exact.loss));
        CHECK(largest_difference(model.predict(theta, data.rows(!sparse)), exact.predictions) <
              1e-5);
      }
    });
  }
}

TEST_CASE("every shape of tile gives the same bits") {
  for (const std::size_t features : {21U, 139U, 1031U}) {
    for (std::size_t outputs = 2; outputs <= 13; ++outputs) {
      INFO(features, " features, ", outputs, " outputs");
      const DataSet data(64 + outputs, features, outputs, everywhere);
      const LinearModel model = data.model(Link::softmax, false, {});
      const Floats theta = random_values(model.parameter_count(), 9, 0.1F);
      const auto gradient = [&] {
        Floats grad(theta.size());
        model(theta, all_samples(data.count), grad);
        return grad;
      };
      const Floats expected = gradient();
      on_every_target([&] { CHECK((gradient() == expected)); });
    }
  }
}

TEST_CASE("cross-entropy is accurate for small and large logits") {
  const Floats x{1};
  const std::vector<std::int32_t> one{1};
  const std::vector<std::size_t> first{0};
  on_every_target([&] {
    for (const float logit :
         {-1e30F, -1e4F, -90.0F, -20.0F, -1.3F, -1e-3F, 0.0F, 0.4F, 7.0F, 20.0F, 43.0F, 1e30F}) {
      INFO("logit ", logit);
      const double loss =
          std::max(-logit, 0.0F) + std::log1p(std::exp(-std::abs(static_cast<double>(logit))));
      const double error = -1 / (1 + std::exp(static_cast<double>(logit)));
      Floats grad(1), grads(2);
      const double logistic = Logistic(x, 1, one, {.intercept = false})(Floats{logit}, first, grad);
      const double softmax =
          Softmax(x, 1, one, 2, {.intercept = false})(Floats{0, logit}, first, grads);
      CHECK(largest_difference(Doubles{logistic, softmax}, Doubles(2, loss)) <= 1e-6 * loss);
      CHECK(largest_difference(Floats{grad[0], grads[1], -grads[0]}, Doubles(3, error)) <=
            -1e-6 * error);
    }
  });
}

TEST_CASE("converged fits match a direct solver's") {
  const DataSet data(400, 6, 2, everywhere);
  for (const Link link : {Link::identity, Link::logistic}) {
    for (const ModelOptions& options :
         {ModelOptions{}, ModelOptions{.l2 = 0.1, .sample_weights = data.weights}}) {
      const LinearModel model = data.model(link, false, options);
      Floats theta(model.parameter_count());
      const Report report =
          minimize(model, theta, Nesterov{.lr = 0.5}, {.epochs = 400, .batch = 400});
      const Doubles solution = solved_directly(data, link, options, theta.size());
      CHECK(largest_difference(theta, solution) < 1e-5);
      CHECK(report.loss == within(1e-6, Exact(data, link, options, solution).loss));
    }
  }
}

TEST_CASE("sparse and dense rows reach the same optimum, rare features and all") {
  const DataSet data(2000, 5, 2, rarer_and_rarer);
  const ModelOptions options{.l2 = 0.01};
  for (const Link link : {Link::identity, Link::logistic}) {
    const Doubles solution =
        solved_directly(data, link, options, data.model(link, true).parameter_count());
    // Without the catching up, the rare feature would be near its unpenalised value.
    REQUIRE(largest_difference(solution, solved_directly(data, link, {}, solution.size())) > 0.3);
    for (const std::string rule : {"SGD lr=0.1", "Adagrad lr=0.1", "RowWiseAdagrad lr=0.1",
                                   "SparseAdam lr=0.01", "Adam lr=0.01"}) {
      for (const double max_norm : {0, 100}) {
        INFO(rule, ", max_norm ", max_norm);
        Floats theta(solution.size(), 0.5);
        minimize(data.model(link, true, options), theta, parse_rule(rule),
                 {.epochs = 100,
                  .batch = 20,
                  .schedule = schedule::cosine(10000),
                  .max_norm = max_norm});
        CHECK(largest_difference(theta, solution) < 0.01);
      }
    }
  }
}

TEST_CASE("sparse SGD takes the very steps of dense SGD, however strong the penalty") {
  const DataSet data(300, 5, 3, rarer_and_rarer);
  for (const Link link : links) {
    for (const double l2 : {0.0, 0.01, 2.0, 5.0, 7.0}) {
      for (const Reduction reduction : {Reduction::mean, Reduction::sum}) {
        std::array<Floats, 2> thetas;
        std::array<double, 2> losses{};
        for (const std::size_t sparse : {0U, 1U}) {
          const LinearModel model =
              data.model(link, sparse == 1, {.l2 = l2, .sample_weights = data.weights});
          thetas.at(sparse) = random_values(model.parameter_count(), 1);
          losses.at(sparse) = minimize(model, thetas.at(sparse),
                                       SGD{.lr = reduction == Reduction::mean ? 0.2 : 0.2 / 7},
                                       {.epochs = 2, .batch = 7, .reduction = reduction})
                                  .loss;
        }
        CHECK(largest_difference(thetas[0], thetas[1]) < 1e-5);
        CHECK(losses[0] == within(1e-5, losses[1]));
      }
    }
  }
}

TEST_CASE("a diverging sparse fit stops with finite parameters") {
  const DataSet data(300, 5, 2, rarer_and_rarer);
  for (const double l2 : {0.0, 1e-3, 1.0, 1e20}) {
    for (const double lr : {30.0, 1e10, 1e37}) {
      const LinearModel model = data.model(Link::identity, true, {.l2 = l2});
      Floats theta(model.parameter_count(), 1);
      const StopReason reason = minimize(model, theta, SGD{.lr = lr}, {.epochs = 50}).reason;
      CHECK((reason == StopReason::nonfinite_loss || reason == StopReason::nonfinite_gradient));
      CHECK(std::isfinite(sum_of_squares(theta)));
    }
  }
}

TEST_CASE("a fit copies no data and keeps nothing for each sample") {
  for (const bool sparse : {false, true}) {
    const auto bytes_for = [&](std::size_t count) {
      const DataSet data(count, 5, 2, everywhere);
      Floats theta(12);
      return allocations_in([&] { minimize(data.model(Link::softmax, sparse), theta, Adagrad{}); })
          .bytes;
    };
    CHECK(bytes_for(20000) == bytes_for(2000));
  }
}

TEST_CASE("classify picks the most likely label") {
  const Floats x{-2, 0, 3};
  const std::vector<std::int32_t> labels{0, 1, 1};
  CHECK(Logistic(x, 1, labels).classify(Floats{1, 0.5}, x) == labels);
  CHECK(Softmax(x, 1, labels, 3).classify(Floats{-1, 0, 1, 0, 1, 0}, x) ==
        std::vector<std::int32_t>{0, 1, 2});
}

TEST_CASE("bad data is refused, by row") {
  const Floats x(6, 1), values(3, 1), poisoned{0, not_a_number, 0}, negative{1, 1, -1};
  using Ints = std::vector<std::int32_t>;
  const Ints labels{0, 1, 2}, two_labels{0, 1}, below{0, -1, 0};
  CHECK_REFUSED(Softmax(x, 4, labels, 3), "row 1 of x has 2 values; each must have 4");
  CHECK_REFUSED(Softmax(x, 0, labels, 3), "features is 0");
  CHECK_REFUSED(Softmax(x, 2, labels, 1), "classes is 1");
  CHECK_REFUSED(Softmax(x, 2, labels, 2), "the label of row 2 is 2; it must be from 0 to 1");
  CHECK_REFUSED(Softmax(x, 2, below, 2), "the label of row 1 is -1");
  CHECK_REFUSED(Softmax(x, 2, two_labels, 2), "row 2");
  CHECK_REFUSED(Softmax(std::span(x).first(0), 2, labels, 3), "no rows");
  CHECK_REFUSED(Softmax(x, 2, labels, 3, {.l2 = -1}), "l2 is -1");
  CHECK_REFUSED(Softmax(x, 2, labels, 3, {.sample_weights = negative}),
                "the weight of row 2 is -1");
  CHECK_REFUSED(Logistic(x, 2, labels), "the label of row 2 is 2");
  CHECK_REFUSED(LeastSquares(x, 2, poisoned), "the target of row 1 is nan");
  CHECK_REFUSED(LeastSquares(x, 2, values, 2), "targets has size 3");

  const auto sparse = [&](const Ints& columns, const std::vector<std::int64_t>& starts) {
    LeastSquares(Csr{values, columns, starts}, 4, values);
  };
  sparse({3, 0, 0}, {0, 0, 3, 3});
  CHECK_REFUSED(sparse({0, 1, 4}, {0, 1, 2, 3}),
                "row 2 has column 4; it must be at least 0 and below 4");
  CHECK_REFUSED(sparse({0, -1, 2}, {0, 1, 2, 3}), "row 1 has column -1");
  CHECK_REFUSED(sparse({0, 1, 2}, {0, 2, 1, 3}), "row 1 ends at 1");
  CHECK_REFUSED(sparse({0, 1, 2}, {0, 9, 9, 9}), "row 0 ends at 9");
  CHECK_REFUSED(sparse({0, 1, 2}, {0, 1, 2, 2}), "row 2 ends at 2");
  CHECK_REFUSED(sparse({0, 1, 2}, {1, 1, 2, 3}), "row 0 starts at 1");
  CHECK_REFUSED(sparse({0, 1}, {0, 1, 2, 3}), "columns has size 2");
  CHECK_REFUSED(sparse({0, 1, 2}, {}), "row_starts is empty");

  const Softmax model(x, 2, labels, 3);
  Floats theta(9), shorter(8);
  CHECK_REFUSED(minimize(model, shorter, SGD{}), "theta has size 8");
  CHECK_REFUSED(model.predict(theta, values), "row 1 of x has 1 values");
  CHECK_REFUSED(model(theta, std::vector<std::size_t>{3}, theta), "a sample is row 3");
}

TEST_CASE("a value in x that is not finite is named, and leaves finite parameters") {
  for (const float bad : {not_a_number, inf}) {
    DataSet data(200, 5, 2, everywhere);
    data.x[137 * 5 + 3] = data.values[137 * 5 + 3] = bad;
    data.weights[137] = 0;
    for (const Link link : links) {
      for (const bool sparse : {false, true}) {
        const LinearModel model =
            data.model(link, sparse, {.l2 = 0.1, .sample_weights = data.weights});
        for (const Rule& rule : {Rule(SGD{}), Rule(Adagrad{}), Rule(Adam{})}) {
          Floats theta(model.parameter_count(), 1);
          CHECK_REFUSED(minimize(model, theta, rule, {.threads = 2, .shards = 2}),
                        "row 137 of x has");
          CHECK(std::isfinite(sum_of_squares(theta)));
          CHECK_REFUSED(model.loss(theta), "in column 3");
          CHECK_REFUSED(model.predict(theta, data.rows(sparse)), "row 137");
        }
      }
    }
  }
}

TEST_CASE("a warm start on sparse rows stays near its optimum") {
  const DataSet data(1000, 100, 2, [](std::size_t) { return 0.03F; });
  for (const double l2 : {1e-6, 1e-4, 1e-2}) {
    const LinearModel model = data.model(Link::logistic, true, {.l2 = l2});
    Floats optimum(model.parameter_count());
    minimize(model, optimum, Adam{.lr = 0.05}, {.epochs = 300, .batch = model.sample_count()});
    for (const Rule& rule : {Rule(SGD{}), Rule(Adagrad{}), Rule(SparseAdam{})}) {
      Floats theta = optimum;
      minimize(model, theta, rule);
      CHECK(model.loss(theta) == within(2e-3, model.loss(optimum)));
    }
  }
}

TEST_CASE("a Trainer's SGD decays an absent feature as dense SGD does") {
  const Floats values{1}, y{0};
  const std::vector<std::int32_t> columns{1}, starts{0, 1};
  for (const double l2 : {1e-2, 1.5}) {
    const LeastSquares model(Csr{values, columns, starts}, 2, y, {.l2 = l2, .intercept = false});
    Floats theta{1, 0};
    Trainer trainer(theta, SGD{.lr = 0.5});
    for (int step = 0; step < 1000; ++step) trainer.step(model);
    trainer.eval();
    CHECK(std::abs(theta[0] - std::pow(1 - l2 / 2, 1000)) < 1e-8);
    CHECK(model.predict(Floats{1, 2}, Floats{3, 4}) == Floats{11});
  }
}

TEST_CASE("each feature takes its penalty once, among thousands that a batch names") {
  const DataSet data(40, 5000, 2, [](std::size_t) { return 0.1; });
  std::array<Floats, 2> thetas;
  for (const std::size_t sparse : {0U, 1U}) {
    const LinearModel model = data.model(Link::softmax, sparse == 1, {.l2 = 0.5});
    thetas.at(sparse) = random_values(model.parameter_count(), 1);
    Trainer trainer(thetas.at(sparse), SGD{.lr = 0.1});
    for (int step = 0; step < 5; ++step) trainer.step(model);
    trainer.eval();
  }
  CHECK(largest_difference(thetas[0], thetas[1]) < 1e-5);
}
