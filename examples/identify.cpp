// Finds the stiffness, damping and input gain of a driven oscillator from a noisy recording. Each
// sample is a window of it, which the model must replay from the window's first measurement.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <print>
#include <random>
#include <schuss/schuss.hpp>

#include "dual.hpp"

namespace {

constexpr double dt = 0.05;
constexpr std::size_t window = 40;

template <class T>
void advance(T& position, T& speed, double force, const std::array<T, 3>& model) {
  const auto& [stiffness, damping, gain] = model;
  speed = speed + (gain * force - stiffness * position - damping * speed) * dt;
  position = position + speed * dt;
}

struct Measurement {
  double position, speed, force;
};

std::vector<Measurement> record(const std::array<double, 3>& truth) {
  std::mt19937 engine(1);
  std::normal_distribution<double> normal;
  std::vector<Measurement> recording(5000);
  double position = 0, speed = 0, force = 0;
  for (Measurement& now : recording) {
    force = 0.9 * force + 0.5 * normal(engine);
    now = {position + 0.05 * normal(engine), speed + 0.05 * normal(engine), force};
    advance(position, speed, force, truth);
  }
  return recording;
}

}  // namespace

int main() {
  const std::array truth{4.0, 0.6, 1.5};
  const std::vector<Measurement> recording = record(truth);

  const auto replay_error = [&](std::span<const double> theta, std::size_t start,
                                std::span<double> grad) {
    const std::array model{Dual(theta, 0), Dual(theta, 1), Dual(theta, 2)};
    Dual position = recording[start].position, speed = recording[start].speed, loss;
    for (std::size_t t = start; t < start + window; ++t) {
      advance(position, speed, recording[t].force, model);
      const Dual error = position - recording[t + 1].position;
      loss = loss + error * error;
    }
    return loss.add_gradient_to(grad);
  };

  std::array theta{1.0, 1.0, 1.0};
  const schuss::GradientCheck check = schuss::check_gradient(replay_error, 8, theta);
  const schuss::Report report =
      schuss::minimize(replay_error, recording.size() - window, theta, schuss::Adam{.lr = 0.05},
                       {.batch = 64,
                        .schedule = schuss::schedule::cosine(1500),
                        .lower = 0,
                        .max_steps = 1500,
                        .progress = stderr});

  std::println("gradient error {:.1e}, loss {:.3f}", check.error, report.loss);
  bool found = check.error < 1e-6;
  for (std::size_t i = 0; i < theta.size(); ++i) {
    std::println("{:10} {:.3f}, truly {:.3f}", std::array{"stiffness", "damping", "gain"}.at(i),
                 theta.at(i), truth.at(i));
    found = found && std::abs(theta.at(i) / truth.at(i) - 1) < 0.03;
  }
  return found ? EXIT_SUCCESS : EXIT_FAILURE;
}
