// Tunes one PID controller, within bounds, for 256 carts of different mass, friction and load, and
// checks the result against a search of the whole box.
#include <algorithm>
#include <cstdlib>
#include <print>
#include <random>
#include <schuss/schuss.hpp>

#include "dual.hpp"

namespace {

struct Scenario {
  double mass, friction, load;
};

/// The squared error and effort of moving to position 1, over six seconds.
template <class T>
T cost(const Scenario& cart, const T& kp, const T& ki, const T& kd) {
  constexpr double dt = 0.03;
  T position = 0, speed = 0, integral = 0, total = 0;
  for (int step = 0; step < 200; ++step) {
    const T error = T(1) - position;
    integral = integral + error * dt;
    const T force = kp * error + ki * integral - kd * speed;
    speed = speed + (force - speed * cart.friction - cart.load) * (dt / cart.mass);
    position = position + speed * dt;
    total = total + (error * error + force * force * 0.002) * dt;
  }
  return total;
}

}  // namespace

int main() {
  std::mt19937 engine(1);
  const auto between = [&](double low, double high) {
    return std::uniform_real_distribution(low, high)(engine);
  };
  std::vector<Scenario> carts(256);
  for (Scenario& cart : carts) cart = {between(0.5, 2), between(0.1, 1), between(-2, 2)};

  const auto objective = [&](std::span<const double> gains, std::size_t cart,
                             std::span<double> grad) {
    return cost(carts[cart], Dual(gains, 0), Dual(gains, 1), Dual(gains, 2)).add_gradient_to(grad);
  };
  const std::array upper{10.0, 10.0, 10.0};
  std::array gains{2.0, 1.0, 2.0};
  schuss::minimize(objective, carts.size(), gains, schuss::Adam{.lr = 0.2},
                   {.epochs = 100,
                    .schedule = schuss::schedule::cosine(800),
                    .max_norm = 1,
                    .lower = 0,
                    .upper = upper});

  const auto mean_cost = [&](double kp, double ki, double kd) {
    double total = 0;
    for (const Scenario& cart : carts) total += cost(cart, kp, ki, kd);
    return total / static_cast<double>(carts.size());
  };
  double searched = mean_cost(0, 0, 0);
  for (int i = 0; i < 11 * 11 * 11; ++i)
    searched = std::min(searched, mean_cost(i % 11, i / 11 % 11, i / 11 / 11 % 11));
  const double tuned = mean_cost(gains[0], gains[1], gains[2]);
  std::println("kp {:.2f}, ki {:.2f}, kd {:.2f} cost {:.4f}; the best of a grid costs {:.4f}",
               gains[0], gains[1], gains[2], tuned, searched);
  return tuned <= searched && std::ranges::max(gains) <= 10 ? EXIT_SUCCESS : EXIT_FAILURE;
}
