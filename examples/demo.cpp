// Trains softmax regression on Fashion-MNIST with each rule. Without the data set, it identifies
// a generated linear system instead.
//
// Usage: demo [RULE...], where a rule is a name or a text such as "Adam lr=0.01".
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <map>
#include <numeric>
#include <print>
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
                                                            {"RowWiseAdagrad", "lr=0.05"},
                                                            {"RMSprop", "lr=1e-3"},
                                                            {"ASGD", "lr=0.1"},
                                                            {"Rprop", "lr=1e-3 max_step=1e-3"},
                                                            {"LAMB", "lr=3e-3"},
                                                            {"LARS", "lr=0.5"}};

/// Fits `model` with each rule, and prints `score` of the result. False if a run stopped early.
bool train(const std::vector<std::string>& rules, const schuss::LinearModel& model,
           const char* score_name, const auto& score) {
  std::println(": {} epochs, batch 128, target {}\n", epochs, schuss::active_target());
  std::println("{:28} {:>8} {:>10} {:>18} {:>12}", "rule", "threads", "loss", score_name,
               "samples/s");
  bool finished = true;
  for (const std::string& name : rules) {
    const std::string rule = tuned.contains(name) ? name + " " + tuned.at(name) : name;
    std::vector<float> theta(model.parameter_count());
    const auto start = std::chrono::steady_clock::now();
    const schuss::Report report =
        schuss::minimize(model, theta, schuss::parse_rule(rule),
                         {.epochs = epochs, .batch = 128, .seed = 1, .progress = stderr});
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    // On a terminal, the result takes the progress bar's line.
    if (isatty(STDERR_FILENO) != 0 && report.steps != 0) std::fputs("\033[A\033[K", stderr);
    std::println("{:28} {:8} {:10.4g} {:18.2f} {:12.0f}", rule, report.threads, report.loss,
                 score(theta), static_cast<double>(report.samples) / seconds.count());
    if (report.reason != schuss::StopReason::epochs) {
      std::println("  stopped: {}", to_string(report.reason));
      finished = false;
    }
    std::fflush(stdout);
  }
  return finished;
}

bool classify_clothes(const std::vector<std::string>& rules, const fashion_mnist::DataSet& data) {
  std::print("Softmax regression on Fashion-MNIST");
  const schuss::Softmax model(data.train.x, fashion_mnist::pixels, data.train.labels,
                              fashion_mnist::classes);
  return train(rules, model, "test accuracy %", [&](const std::vector<float>& theta) {
    return fashion_mnist::accuracy(model.classify(theta, data.test.x), data.test);
  });
}

bool identify_system(const std::vector<std::string>& rules) {
  std::print("Fashion-MNIST is not in {}.\nIdentifying a generated linear system instead",
             fashion_mnist::folder().c_str());
  constexpr std::size_t inputs = 64;
  std::vector<float> answer(inputs), y(20000), x(y.size() * inputs);
  std::mt19937 engine(1);
  std::ranges::generate(answer, [&] { return std::normal_distribution<float>(0, 0.1F)(engine); });
  std::ranges::generate(x, [&] { return std::normal_distribution<float>()(engine); });
  for (std::size_t i = 0; i < y.size(); ++i)
    y[i] = std::inner_product(answer.begin(), answer.end(), &x[i * inputs], 0.0F);
  return train(rules, schuss::LeastSquares(x, inputs, y), "error in answer %",
               [&](std::vector<float> theta) {
                 std::ranges::transform(answer, theta, theta.begin(), std::minus());
                 return 100 *
                        std::sqrt(schuss::sum_of_squares(theta) / schuss::sum_of_squares(answer));
               });
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> rules(argv + 1, argv + argc);
  if (rules.empty()) {
    for (const schuss::Rule& rule : schuss::all_rules())
      rules.emplace_back(schuss::rule_name(rule));
  }
  const auto data = fashion_mnist::load();
  const bool finished = data ? classify_clothes(rules, *data) : identify_system(rules);
  return finished ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::println(stderr, "demo: {}", error.what());
  return EXIT_FAILURE;
}
