#include <numbers>

#include "support.hpp"

using namespace schuss;
using namespace test;

namespace {

std::vector<double> first_factors(const Schedule& schedule, std::size_t count) {
  std::vector<double> factors(count);
  for (std::size_t i = 0; i < count; ++i) factors[i] = schedule(static_cast<std::int64_t>(i));
  return factors;
}

bool starts_with(const Schedule& schedule, const std::vector<double>& expected) {
  return largest_difference(first_factors(schedule, expected.size()), expected) < 1e-14;
}

}  // namespace

TEST_CASE("schedules give their factors") {
  CHECK(starts_with(schedule::warmup(4), {0.25, 0.5, 0.75, 1, 1}));
  CHECK(starts_with(schedule::warmup(2, schedule::linear(2)), {0.5, 1, 1, 0.5, 0, 0}));
  CHECK(starts_with(schedule::step(2, 0.5), {1, 1, 0.5, 0.5, 0.25}));
  CHECK(starts_with(schedule::exponential(2, 0.25), {1, 0.5, 0.25, 0.125}));
  CHECK(starts_with(schedule::linear(4, 0.2), {1, 0.8, 0.6, 0.4, 0.2, 0.2}));
  CHECK(starts_with(schedule::cosine(3), {1, 0.75, 0.25, 0, 0}));
  CHECK(starts_with(schedule::cosine_restarts(3), {1, 0.75, 0.25, 1, 0.75}));
  CHECK(starts_with(schedule::cosine_restarts(1, 2, 0.5), {1, 1, 0.75, 1}));
  CHECK(starts_with(schedule::one_cycle(6, 0.5, 0.2, 0), {0.2, 0.6, 1, 0.75, 0.25, 0, 0}));
  CHECK(starts_with(schedule::one_cycle(1), {1, 4e-6}));
  CHECK(schedule::cosine_restarts(3, 1000)(std::numeric_limits<std::int64_t>::max()) >= 0);
  for (std::int64_t step = 0; step <= 1000; step += 7) {
    const auto t = static_cast<double>(step) / 1000;
    CHECK(std::abs(schedule::cosine(1000)(step) - (1 + std::cos(std::numbers::pi * t)) / 2) <
          1e-14);
    CHECK(schedule::exponential(1000, 1e-30)(step) == within(1e-13, std::pow(1e-30, t)));
  }
}

TEST_CASE("a plateau lowers the rate once patience has run out") {
  Plateau plateau({.factor = 0.5, .patience = 1, .threshold = 0.1, .least_factor = 0.2});
  std::vector<double> factors;
  for (const float loss : {10.0F, 9.5F, 8.0F, 7.9F, 7.8F, not_a_number, 9.0F, 9.0F, 9.0F})
    factors.push_back(plateau.observe(loss));
  CHECK(factors == std::vector<double>{1, 1, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.2});
}

TEST_CASE("an optimizer's factor multiplies each group's own rate") {
  Model model(SGD{.lr = 1}, Floats(1));
  Floats other(1), grad{1};
  model.optimizer.set_lr_factor(0.5);
  model.optimizer.add("other", other, grad, {.group = model.optimizer.add_group(SGD{.lr = 10})});
  model.step({1});
  model.optimizer.set_lr(4, 0);
  model.optimizer.set_lr_factor(0.25);
  CHECK_REFUSED(model.optimizer.set_lr_factor(-1), "the lr factor is -1");
  model.step({1});
  CHECK(model.params.values()[0] == -1.5);
  CHECK(other[0] == -7.5);
  CHECK(std::get<SGD>(model.optimizer.rule()).lr == 4);
}

TEST_CASE("bad schedules are refused") {
  CHECK_REFUSED(schedule::warmup(0), "steps is 0");
  CHECK_REFUSED(schedule::step(0), "every is 0");
  CHECK_REFUSED(schedule::exponential(1, 2), "factor is 2");
  CHECK_REFUSED(schedule::cosine(5, -1), "end is -1");
  CHECK_REFUSED(schedule::cosine_restarts(5, 0), "growth is 0");
  CHECK_REFUSED(schedule::one_cycle(5, 1), "rise is 1");
  CHECK_REFUSED(schedule::linear(5)(-1), "steps_taken is -1");
  CHECK_REFUSED(Plateau({.factor = 1}), "factor is 1");
}
