// Trains softmax regression on Fashion-MNIST with each rule. Without the data set, it identifies
// a generated linear system instead.
//
// Usage: demo [RULE...], where a rule is a name or a text such as "Adam lr=0.01".
#include <unistd.h>

#include <Eigen/Core>
#include <chrono>
#include <cstdio>
#include <map>
#include <random>
#include <schuss/schuss.hpp>

#include "fashion_mnist.hpp"

namespace {

constexpr int epochs = 10;

/// For the rules whose defaults are slow or noisy on a linear model.
const std::map<std::string, std::string, std::less<>> tuned{{"SGD", "lr=0.1"},
                                                            {"Momentum", "lr=0.01"},
                                                            {"Nesterov", "lr=0.01"},
                                                            {"SignSGD", "lr=3e-4"},
                                                            {"NormalizedSGD", "lr=0.05"},
                                                            {"Adagrad", "lr=0.05"},
                                                            {"RMSprop", "lr=1e-3"},
                                                            {"ASGD", "lr=0.1"},
                                                            {"Rprop", "lr=1e-3 max_step=1e-3"},
                                                            {"LAMB", "lr=3e-3"},
                                                            {"LARS", "lr=0.5"}};

struct Problem {
  const char* score_name;
  std::size_t samples;
  std::size_t parameters;
  schuss::Objective objective;
  std::function<double(std::span<const float>)> score;
};

using Vector = Eigen::Map<Eigen::VectorXf>;
using ConstVector = Eigen::Map<const Eigen::VectorXf>;

Problem softmax_regression(const fashion_mnist::DataSet& data) {
  using namespace fashion_mnist;
  using Weights = Eigen::Matrix<float, pixels + 1, classes>;
  using Logits = Eigen::Matrix<float, classes, 1>;
  const auto logits_of = [](std::span<const float> theta, const float* image) -> Logits {
    const Eigen::Map<const Weights> weights(theta.data());
    return weights.topRows(pixels).transpose() * ConstVector(image, pixels) +
           weights.row(pixels).transpose();
  };
  const auto objective = [=, &data](auto theta, auto samples, std::span<float> grad) {
    double loss = 0;
    for (const std::size_t sample : samples) {
      const float* image = &data.train.x[sample * pixels];
      Logits logits = logits_of(theta, image);
      logits.array() -= logits.maxCoeff();
      Logits error = logits.array().exp();
      loss += std::log(error.sum()) - logits[data.train.labels[sample]];
      error /= error.sum();
      error[data.train.labels[sample]] -= 1;
      Eigen::Map<Weights>(grad.data()).topRows(pixels).noalias() +=
          ConstVector(image, pixels) * error.transpose();
      Eigen::Map<Weights>(grad.data()).row(pixels) += error;
    }
    return loss;
  };
  const auto accuracy = [=, &data](std::span<const float> theta) {
    double right = 0;
    for (std::size_t i = 0; i < data.test.labels.size(); ++i) {
      Eigen::Index best = 0;
      logits_of(theta, &data.test.x[i * pixels]).maxCoeff(&best);
      right += best == data.test.labels[i] ? 1 : 0;
    }
    return 100 * right / static_cast<double>(data.test.labels.size());
  };
  return {"test accuracy %", data.train.labels.size(), (pixels + 1) * classes, objective, accuracy};
}

Problem linear_system() {
  const Eigen::MatrixXf x = Eigen::MatrixXf::Random(64, 20000);
  const Eigen::VectorXf answer = Eigen::VectorXf::Random(64) / 8;
  const Eigen::VectorXf y = x.transpose() * answer;
  const auto objective = [=](auto theta, auto samples, std::span<float> grad) {
    double loss = 0;
    for (const std::size_t sample : samples) {
      const auto i = static_cast<Eigen::Index>(sample);
      const float error = x.col(i).dot(ConstVector(theta.data(), 64)) - y[i];
      Vector(grad.data(), 64) += error * x.col(i);
      loss += error * error / 2;
    }
    return loss;
  };
  return {"error in answer %", 20000, 64, objective, [=](auto theta) {
            return 100 * (ConstVector(theta.data(), 64) - answer).norm() / answer.norm();
          }};
}

/// False if the run stopped early.
bool train(const Problem& problem, const std::string& rule) {
  std::vector<float> theta(problem.parameters);
  const auto show = [&](const schuss::Report& report) {
    if (isatty(STDERR_FILENO) == 0) return;
    std::fprintf(stderr, "%s: epoch %lld of %d, loss %.4f\033[K\r", rule.c_str(),
                 static_cast<long long>(report.epochs), epochs, report.loss);
  };
  const auto start = std::chrono::steady_clock::now();
  const schuss::Report report =
      schuss::minimize(problem.objective, problem.samples, theta, schuss::parse_rule(rule),
                       {.epochs = epochs, .batch = 128, .seed = 1, .on_epoch = show});
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::printf("%-30s %8lld %10.4g %18.2f %12.0f\n", rule.c_str(),
              static_cast<long long>(report.threads), report.loss, problem.score(theta),
              static_cast<double>(report.samples) / seconds.count());
  if (report.reason != schuss::StopReason::epochs)
    std::printf("  stopped: %s\n", std::string(to_string(report.reason)).c_str());
  std::fflush(stdout);
  return report.reason == schuss::StopReason::epochs;
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> rules(argv + 1, argv + argc);
  if (rules.empty()) {
    for (const schuss::Rule& rule : schuss::all_rules())
      rules.emplace_back(schuss::rule_name(rule));
  }
  const auto data = fashion_mnist::load();
  if (data) {
    std::printf("Softmax regression on Fashion-MNIST");
  } else {
    std::printf("Fashion-MNIST is not in %s.\nIdentifying a generated linear system instead",
                fashion_mnist::folder().c_str());
  }
  std::printf(": %d epochs, batch 128, target %s\n\n", epochs,
              std::string(schuss::active_target()).c_str());

  const Problem problem = data ? softmax_regression(*data) : linear_system();
  std::printf("%-30s %8s %10s %18s %12s\n", "rule", "threads", "loss", problem.score_name,
              "samples/s");
  bool finished = true;
  for (const std::string& rule : rules) {
    finished =
        train(problem, tuned.contains(rule) ? rule + " " + tuned.at(rule) : rule) && finished;
  }
  return finished ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "demo: %s\n", error.what());
  return EXIT_FAILURE;
}
