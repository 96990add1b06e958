// Scaling, clipping, skipping, zeroing, bounds and averaging within a step.

#include "reference.hpp"
#include "support.hpp"

using namespace schuss;
using namespace test;

TEST_CASE("the fused step equals its parts done one by one") {
  for_every_rule("lr=0.02 weight_decay=0.1", [](const Rule& rule) {
    for (const StepOptions& options :
         {StepOptions{.max_norm = 2, .zero_grad = true, .loss_scale = 1000},
          StepOptions{.max_value = 0.3}, StepOptions{.max_norm = 2, .max_value = 0.3},
          StepOptions{.max_norm = 100}}) {
      Model model(rule, random_values(37, 1));
      Reference reference(random_values(37, 1));
      for (std::size_t step = 0; step < 8; ++step) {
        const Floats scaled =
            random_values(37, 10 + step, static_cast<float>(options.loss_scale.value_or(1)));
        std::vector<double> grads(scaled.begin(), scaled.end());
        for (double& g : grads) g /= options.loss_scale.value_or(1);
        const double norm =
            std::sqrt(std::inner_product(grads.begin(), grads.end(), grads.begin(), 0.0));
        for (double& g : grads) {
          if (options.max_norm != 0) g *= std::min(1.0, options.max_norm / norm);
          if (options.max_value != 0) g = std::clamp(g, -options.max_value, options.max_value);
        }
        reference.step(rule, grads);
        REQUIRE(model.step(scaled, options).grad_norm == within(1e-12, norm));
        REQUIRE(model.grads.values() == (options.zero_grad ? Floats(37) : scaled));
      }
      CHECK(largest_difference(model.params.values(), reference.point(rule)) < 1e-5);
    }
  });
}

TEST_CASE("the norm is right for tiny and for huge gradients") {
  on_every_target([] {
    for (const float size : {1e-25F, 1e25F}) {
      Model model(SGD{.lr = 1 / static_cast<double>(size)}, Floats(10000));
      const StepResult result = model.step(Floats(10000, size), {.max_norm = size});
      CHECK(result.grad_norm == within(1e-12, 100.0 * size));
      CHECK(largest_difference(model.params.values(), Floats(10000, -0.01F)) < 1e-8);
    }
    for (const float size : {1e-37F, 1e-25F, 1e25F, 3e38F}) {
      Model normalized(NormalizedSGD{.lr = 1, .eps = 0}, Floats(10000));
      normalized.step(Floats(10000, size));
      CHECK(largest_difference(normalized.params.values(), Floats(10000, -0.01F)) < 1e-8);
    }
  });
}

TEST_CASE("a step that needs no norm reports none") {
  Model model(SGD{}, Floats(4));
  CHECK(std::isnan(model.step(Floats(4, 1)).grad_norm));
  CHECK(model.step(Floats(4, 1), {.max_norm = inf}).grad_norm == 2);
}

TEST_CASE("a skipped step leaks nothing") {
  on_every_target([] {
    for_every_mix([](const Mix& mix) {
      LossScaler scaler({.initial = 4});
      for (StepOptions options :
           {StepOptions{.max_norm = 1}, StepOptions{.max_value = 1}, StepOptions{.loss_scale = 1},
            StepOptions{.scaler = &scaler}, StepOptions{.skip_nonfinite = true}}) {
        Model model(NAdam{}, random_values(20, 1), mix);
        Floats last(5000, 1), last_grads(5000, 1);
        model.optimizer.add("last", last, last_grads);
        const std::string before = model.bytes();
        last_grads.back() = inf;
        options.zero_grad = true;
        const StepResult result = model.step(Floats(20, 1), options);
        CHECK(result.skipped);
        CHECK(result.nonfinite == 1);
        CHECK((model.bytes() == before));
        CHECK(last == Floats(5000, 1));
        CHECK(last_grads == Floats(5000));
        CHECK(model.grads.values() == Floats(20));

        Model fresh(NAdam{}, random_values(20, 1), mix);
        CHECK_FALSE(model.step(Floats(20, 1), options).skipped);
        fresh.step(Floats(20, 1), options);
        CHECK(model.optimizer.step_count("w") == 1);
        CHECK(model.params.values() == fresh.params.values());
      }
      CHECK(scaler.scale() == 2);
    });
  });
}

TEST_CASE("a dynamic loss scale finds the range of fp16 and probes above it") {
  LossScaler scaler({.interval = 3});
  Model model(SGD{.lr = 1}, Floats(1), {.grads = Format::fp16});
  std::string skips;
  for (int step = 0; step < 10; ++step) {
    skips += model.step({static_cast<float>(2 * scaler.scale())}, {.scaler = &scaler}).skipped
                 ? 'x'
                 : '.';
  }
  CHECK(skips == "xx...x...x");
  CHECK(model.params.values()[0] == -12);

  for (int step = 0; step < 2000; ++step) scaler.record(true);
  CHECK(scaler.scale() == LossScaler::min_scale);
  CHECK_REFUSED(LossScaler({.initial = -1}), "initial is -1");
  CHECK_REFUSED(LossScaler({.backoff = 1}), "backoff is 1");
}

TEST_CASE("optimizers that share a model clip by its global norm") {
  Model first(SGD{.lr = 1}, Floats(1));
  Model second(SGD{.lr = 1}, Floats(1));
  first.grads.assign({30});
  second.grads.assign({40});
  const double norm =
      std::sqrt(first.optimizer.sum_of_squares() + second.optimizer.sum_of_squares());
  CHECK(first.optimizer.step({.max_norm = 1, .loss_scale = 10, .global_norm = norm}).grad_norm ==
        5);
  CHECK(first.params.values()[0] == within(1e-6, -0.6));

  // Another part's gradient was bad.
  const StepResult result = second.optimizer.step({.zero_grad = true, .global_norm = not_a_number});
  CHECK(result.skipped);
  CHECK(result.nonfinite == 0);
  CHECK(second.params.values()[0] == 0);
  CHECK(second.grads.values()[0] == 0);
}

TEST_CASE("bounds hold exactly, in the format that the caller sees") {
  on_every_target([] {
    for_every_mix([](const Mix& mix) {
      AnyArray lower(mix.params, random_values(37, 5, 0.05F));
      Model model(SGD{.lr = 1}, Floats(37), mix, {.lower = lower.view(), .upper = 0.1});
      model.step(Floats(37, 1));
      CHECK(model.params.values() == lower.values());
      model.step(Floats(37, -1));
      for (const float p : model.params.values())
        CHECK((p > 0.099 && (p <= 0.1 || mix.params == Format::f64)));
    });
  });
}

TEST_CASE("the average follows the weights from their values at step 1") {
  on_every_target([] {
    for_every_mix([](const Mix& mix) {
      Model model(SGD{.lr = 1}, Floats(19, 3), mix, {.average_decay = 0.75});
      CHECK(mean(model.optimizer.state("w", "average")) == 3);
      model.params.assign(Floats(19, 8));
      model.step(Floats(19, 4));
      CHECK(mean(model.optimizer.state("w", "average")) == 7);
      model.step(Floats(19, not_a_number));
      model.step(Floats(19, 1));
      CHECK(mean(model.optimizer.state("w", "average")) == 6);
    });
  });
}

TEST_CASE("bad step options and bounds are refused") {
  Floats p(2, 1), g(2, 1);
  const Floats fixed(2, 1), crossing{0, 3};
  LossScaler scaler;
  Optimizer optimizer(SGD{});
  CHECK_REFUSED(optimizer.add("w", p, g, {.lower = 1, .upper = 0}), "lower is 1 and upper is 0");
  CHECK_REFUSED(optimizer.add("w", p, g, {.lower = not_a_number}), "lower is nan");
  CHECK_REFUSED(optimizer.add("w", p, g, {.lower = crossing, .upper = 2}), "at element 1");
  CHECK_REFUSED(optimizer.add("w", p, g, {.upper = p}), "upper overlaps params");
  CHECK_REFUSED(optimizer.add("w", p, g, {.average_decay = 1}), "average_decay is 1");
  optimizer.add("w", p, fixed);
  CHECK_REFUSED(optimizer.step({.max_norm = -1}), "max_norm is -1; it must be at least 0");
  CHECK_REFUSED(optimizer.step({.max_value = not_a_number}), "max_value is nan");
  CHECK_REFUSED(optimizer.step({.loss_scale = -2}), "loss_scale is -2");
  CHECK_REFUSED(optimizer.step({.loss_scale = 0}), "loss_scale is 0");
  CHECK_REFUSED(optimizer.step({.loss_scale = 2, .scaler = &scaler}), "with a scaler");
  CHECK_REFUSED(optimizer.step({.global_norm = -1}), "global_norm is -1");
  CHECK_REFUSED(optimizer.step({.zero_grad = true}), "grads is const");
  CHECK(p == fixed);
  CHECK(optimizer.step_count("w") == 0);
}

TEST_CASE("clipping by a factor below the range of float still steps") {
  on_every_target([] {
    Model model(SGD{.lr = 1}, Floats(10000));
    model.step(Floats(10000, 3e38F), {.max_norm = 1e-6});
    CHECK(mean(model.params.values()) == within(1e-6, -1e-8));
  });
}

TEST_CASE("bounds can be shared, but not written or left without a value") {
  Floats a(2), b(2), grad_a(2), grad_b(2), bound(2);
  std::vector<fp16> half(2);
  Optimizer optimizer(SGD{});
  optimizer.add("a", a, grad_a, {.lower = bound});
  CHECK_REFUSED(optimizer.add("b", bound, grad_b), "params overlaps a bound of \"a\"");
  CHECK_REFUSED(optimizer.set_gradient("a", bound), "grads overlaps a bound");
  CHECK_REFUSED(optimizer.add("b", half, grad_b, {.lower = 1e5}), "a value of fp16 between");
  CHECK_REFUSED(optimizer.add("b", half, grad_b, {.lower = 1.0001, .upper = 1.0002}),
                "a value of fp16 between");
  optimizer.set_gradient("a", grad_b);
  CHECK_REFUSED(optimizer.add("b", grad_b, grad_a), "params overlaps the grads");
  CHECK(optimizer.add("b", b, grad_a, {.lower = bound}) == 1);
}
