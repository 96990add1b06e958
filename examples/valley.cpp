// Five rules in a narrow valley. Prints their paths as CSV, for plot_valley.py.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <print>
#include <schuss/schuss.hpp>

namespace {

/// 50 times as steep across as along.
double valley(std::span<const double> at, std::size_t, std::span<double> grad) {
  grad[0] += at[0];
  grad[1] += 50 * at[1];
  return (at[0] * at[0] + 50 * at[1] * at[1]) / 2;
}

}  // namespace

int main() {
  const std::array<schuss::Rule, 5> rules{
      schuss::SGD{.lr = 0.039}, schuss::Momentum{.lr = 0.022, .momentum = 0.72},
      schuss::Nesterov{.lr = 0.02, .momentum = 0.76}, schuss::RMSprop{.lr = 0.3, .rho = 0.95},
      schuss::Adam{.lr = 0.5, .beta1 = 0.7}};
  std::vector<double> final_losses;
  std::puts("rule,x,y,loss");
  for (const schuss::Rule& rule : rules) {
    std::array at{-9.0, 1.5};
    schuss::Trainer trainer(at, rule);
    double loss = 0;
    for (int step = 0; step <= 60; ++step) {
      const auto [x, y] = at;
      loss = trainer.step(valley, 1).loss;
      std::println("{},{:g},{:g},{:g}", schuss::rule_name(rule), x, y, loss);
    }
    final_losses.push_back(loss);
  }
  // Each of the others must cure SGD's zigzag.
  const auto cured = [&](double loss) { return loss < final_losses[0] / 100; };
  return std::all_of(final_losses.begin() + 1, final_losses.end(), cured) ? EXIT_SUCCESS
                                                                          : EXIT_FAILURE;
}
