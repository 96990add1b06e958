// eval() and train(), for rules that keep a look-ahead point in the array.

#include "support.hpp"

using namespace schuss;
using namespace test;

namespace {

template <class Body>
void for_lookahead_rules(Body body) {
  on_every_target([&] {
    for (const std::string form :
         {"Nesterov form=velocity", "Nesterov form=average", "ScheduleFreeAdamW"}) {
      INFO(form);
      body(parse_rule(form + " lr=0.1"));
    }
  });
}

Floats true_parameters(Model& model) {
  model.optimizer.eval();
  Floats values = model.params.values();
  model.optimizer.train();
  return values;
}

}  // namespace

TEST_CASE("validating never changes a run") {
  for_lookahead_rules([](const Rule& rule) {
    for_every_mix([&](const Mix& mix) {
      Model plain(rule, random_values(37, 1), mix);
      Model validated(rule, random_values(37, 1), mix);
      for (std::size_t step = 0; step < 6; ++step) {
        plain.step(random_values(37, step));
        validated.step(random_values(37, step));
        validated.optimizer.eval();
        validated.optimizer.eval();
        if (step > 1) CHECK(validated.params.values() != plain.params.values());
        // A scheduler that watches the validation loss acts in eval mode.
        if (step == 3) plain.optimizer.set_lr(0.05);
        if (step == 3) validated.optimizer.set_lr(0.05);
        validated.optimizer.train();
      }
      CHECK((validated.bytes() == plain.bytes()));
    });
  });
}

TEST_CASE("step is refused in eval mode") {
  Model model(Adam{}, Floats(3));
  model.optimizer.eval();
  CHECK_FALSE(model.optimizer.training());
  CHECK_REFUSED(model.step({1, 1, 1}), "eval mode");
  model.optimizer.train();
  model.step({1, 1, 1});
  CHECK(model.optimizer.step_count("w") == 1);
}

TEST_CASE("a guarded element keeps its true parameter while lr changes") {
  for_lookahead_rules([](const Rule& rule) {
    Model model(rule, Floats(17));
    for (int step = 0; step < 4; ++step) model.step(Floats(17, 1));
    const Floats before = true_parameters(model);
    model.optimizer.set_lr(0.7);
    CHECK(model.step(Floats(17, inf)).nonfinite == 17);
    CHECK(largest_difference(true_parameters(model), before) < 1e-7);
  });
}

TEST_CASE("a weight written in eval mode wins, and its neighbours are exact") {
  for_lookahead_rules([](const Rule& rule) {
    for (const Format format : {Format::f32, Format::fp16}) {
      Model model(rule, random_values(20, 1), {.params = format});
      for (int step = 0; step < 4; ++step) model.step(Floats(20, 1));
      Floats expected = model.params.values();
      model.optimizer.eval();
      model.params.set(7, 5);
      model.optimizer.train();
      expected[7] = model.params.values()[7];
      CHECK(model.params.values() == expected);
      CHECK(true_parameters(model)[7] == within(1e-6, 5));
    }
  });
}

TEST_CASE("the 16-bit copy follows eval and train") {
  std::vector<bf16> copy(20);
  Model model(Nesterov{.lr = 1, .momentum = 0.5, .form = MomentumForm::velocity}, Floats(20), {},
              {.copy = copy});
  model.step(Floats(20, 1));
  model.optimizer.eval();
  CHECK(static_cast<float>(copy[19]) == -1);
  model.optimizer.train();
  CHECK(static_cast<float>(copy[19]) == -1.5);
}

TEST_CASE("bounds hold for the true parameters, which reach the constrained optimum") {
  for_lookahead_rules([](const Rule& rule) {
    // (x - 3)^2/2 + (y - x)^2/2 with x <= 1. A gradient taken past the wall would pull y past 1.
    const Floats upper{1, inf};
    Model model(rule, Floats(2), {}, {.upper = upper});
    for (int step = 0; step < 3000; ++step) {
      const Floats at = model.params.values();
      model.step({2 * at[0] - at[1] - 3, at[1] - at[0]});
      if (step < 100) REQUIRE(true_parameters(model)[0] <= 1);
    }
    CHECK(largest_difference(true_parameters(model), Floats{1, 1}) < 5e-3);
  });
}

TEST_CASE("the look-ahead point stays within the bounds, where the gradient exists") {
  for_lookahead_rules([](const Rule& rule) {
    Model model(rule, Floats(17, 1), {}, {.lower = 0});
    for (int step = 0; step < 2000; ++step) {
      if (step == 3) model.optimizer.set_lr(0.9);
      REQUIRE(model.step(Floats(17, 0.9F + std::sqrt(model.params.values()[0]))).nonfinite == 0);
    }
    CHECK(largest_difference(true_parameters(model), Floats(17)) < 1e-3);
  });
}
