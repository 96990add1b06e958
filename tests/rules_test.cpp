// What each rule computes.

#include "reference.hpp"
#include "support.hpp"

using namespace schuss;
using namespace test;

namespace {

/// Runs `rule` and the reference side by side on a noisy bowl, with lr changing on the way, and
/// returns how far apart their gradient points and true parameters come.
template <class T>
double distance_from_reference(const Rule& rule) {
  const Floats start = random_values(37, 1);
  std::vector<T> params(start.begin(), start.end());
  std::vector<T> grads(start.size());
  Optimizer optimizer(rule);
  optimizer.add("w", params, grads);
  Reference reference(start);
  double distance = 0;
  for (std::size_t t = 1; t <= 40; ++t) {
    if (t % 12 == 0) optimizer.set_lr(t == 24 ? 0.05 : 0.01);
    const Floats noise = random_values(start.size(), 100 + t);
    std::vector<double> exact = reference.point(optimizer.rule());
    distance = std::max(distance, largest_difference(params, exact));
    for (std::size_t i = 0; i < start.size(); ++i) {
      grads[i] = params[i] / 2 + noise[i];
      exact[i] = exact[i] / 2 + noise[i];
    }
    REQUIRE(optimizer.step().nonfinite == 0);
    reference.step(optimizer.rule(), exact);
  }
  optimizer.eval();
  REQUIRE(largest_difference(params, start) > 1e-4);
  // Relative to the parameters, which grow large under `maximize`.
  return std::max(distance, largest_difference(params, reference.params)) /
         std::max(1.0, deviation(params));
}

struct Anything {
  template <class T>
  operator T() const;
};

/// Of an aggregate: the most initialisers that it takes.
template <class Options, class... Given>
constexpr std::size_t member_count() {
  if constexpr (requires { Options{Given{}..., Anything{}}; }) {
    return member_count<Options, Given..., Anything>();
  } else {
    return sizeof...(Given);
  }
}

}  // namespace

TEST_CASE("a rule's `fields` lists every option") {
  for (const Rule& rule : all_rules()) {
    INFO(to_string(rule));
    const std::size_t members =
        std::visit([]<class O>(const O&) { return member_count<O>(); }, rule);
    CHECK(std::ranges::count(to_string(rule), '=') == members);
  }
}

TEST_CASE("every form follows the double-precision reference") {
  for (const char* options :
       {"lr=0.02", "lr=0.02 maximize=true", "lr=0.02 weight_decay=0.2 decoupled=false",
        "lr=0.02 weight_decay=0.2 decoupled=true"}) {
    for_every_rule(options, [](const Rule& rule) {
      CHECK(distance_from_reference<float>(rule) < 2e-5);
      CHECK(distance_from_reference<double>(rule) < 1e-12);
    });
  }
}

TEST_CASE("a zero gradient moves nothing, in any format") {
  for_every_rule("weight_decay=0", [](Rule rule) {
    if (auto* asgd = std::get_if<ASGD>(&rule)) asgd->lambd = 0;
    for_every_mix([&](const Mix& mix) {
      Model model(rule, Floats(19, 1), mix);
      for (int step = 0; step < 7; ++step) REQUIRE(model.step(Floats(19)).nonfinite == 0);
      CHECK(model.params.values() == Floats(19, 1));
    });
  });
}

TEST_CASE("centered RMSprop survives a constant gradient") {
  on_every_target([] {
    Model model(RMSprop{.lr = 1e-9, .centered = true}, Floats(20));
    model.grads.assign(random_values(20, 2));
    for (int step = 0; step < 3000; ++step) REQUIRE(model.optimizer.step().nonfinite == 0);
  });
}

TEST_CASE("RAdam first rectifies step 6") {
  on_every_target([] {
    Model model(RAdam{.lr = 1}, Floats(17));
    for (int step = 1; step <= 6; ++step) {
      model.params.assign(Floats(17));
      model.step(Floats(17, 3));
      CHECK(-model.params.values()[0] == within(1e-4, step < 6 ? 3 : 0.025821));
    }
  });
}

TEST_CASE("Lion decays outside the sign") {
  on_every_target([] {
    Model model(Lion{.lr = 0.1, .weight_decay = 0.5}, Floats(17, 10));
    model.step(Floats(17, -0.1F));
    CHECK(largest_difference(model.params.values(), Floats(17, 9.6F)) < 1e-6);
  });
}

TEST_CASE("ASGD averages its iterates after t0") {
  Model model(ASGD{.lr = 1, .lambd = 0, .t0 = 2}, Floats(1));
  for (int step = 0; step < 10; ++step) model.step({-1});
  CHECK(model.optimizer.state("w", "ax")[0] == within(1e-6, 7));  // The mean of 4 to 10.
}

TEST_CASE("NormalizedSGD takes one norm over all tensors, and LAMB one for each") {
  Floats a{0}, b{0}, grad_a{3}, grad_b{4};
  Optimizer normalized(NormalizedSGD{.lr = 1});
  normalized.add("a", a, grad_a);
  normalized.add("b", b, grad_b, {.group = normalized.add_group(NormalizedSGD{.lr = 10})});
  normalized.step();
  CHECK(a[0] == within(1e-6, -0.6));
  CHECK(b[0] == within(1e-6, -8));

  Optimizer lamb(LAMB{.lr = 0.5});
  lamb.add("a", a, grad_a);
  lamb.add("b", b, grad_b);
  lamb.step();
  CHECK(a[0] == within(1e-6, -0.9));
  CHECK(b[0] == within(1e-6, -12));
}

TEST_CASE("NormalizedSGD's norm is of every clamped gradient, whatever its rule or its weight") {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  for (const Rule& other : {Rule(NormalizedSGD{}), Rule(SGD{.maximize = true}), Rule(LAMB{})}) {
    for (const StepOptions& options :
         {StepOptions{.max_value = 4}, StepOptions{.max_value = 8, .loss_scale = 0.5},
          StepOptions{.max_norm = 1000, .max_value = 4}}) {
      Floats a{0}, b{nan}, grad_a{3}, grad_b{100};
      Optimizer optimizer(NormalizedSGD{.lr = 1});
      optimizer.add("a", a, grad_a);
      optimizer.add("b", b, grad_b, {.group = optimizer.add_group(other)});
      optimizer.step(options);
      CHECK(a[0] == within(1e-6, -0.6));
    }
  }
}

TEST_CASE("NormalizedSGD's norm has the decay of the groups that ask for it") {
  Floats a{0}, b{2}, grad_a{3}, grad_b{2};
  Optimizer optimizer(NormalizedSGD{.lr = 1});
  optimizer.add("a", a, grad_a);
  optimizer.add("b", b, grad_b, {.group = optimizer.add_group(NormalizedSGD{.weight_decay = 1})});
  optimizer.step();
  CHECK(a[0] == within(1e-6, -0.6));
}

TEST_CASE("subnormal state is flushed to zero") {
  on_every_target([] {
    for (const StateFormat state : {StateFormat::f32, StateFormat::bf16, StateFormat::q8}) {
      Model model(Adam{.beta1 = 0.7}, Floats(17), {.state = state});
      model.step(Floats(17, 1e-3F));
      for (int step = 0; step < 300; ++step) {
        model.step(Floats(17));
        for (const double m : model.optimizer.state("w", "exp_avg"))
          REQUIRE((m == 0 || m >= std::numeric_limits<float>::min()));
      }
      CHECK(mean(model.optimizer.state("w", "exp_avg")) == 0);
    }
  });
}

TEST_CASE("bad options are refused by name") {
  for (const Rule& rule : all_rules()) {
    const std::string name(rule_name(rule));
    CHECK_REFUSED(parse_rule(name + " lr=-1"), "lr is -1; it must be finite and at least 0");
    CHECK_REFUSED(parse_rule(name + " lr=nan"), "lr is nan");
    CHECK_REFUSED(parse_rule(name + " weight_decay=inf"), "weight_decay is inf");
  }
  CHECK_REFUSED(Optimizer(Adam{.beta1 = 1}), "Adam: beta1 is 1; it must be in [0, 1)");
  CHECK_REFUSED(Optimizer(Adam{.beta2 = -0.1}), "beta2 is -0.1");
  CHECK_REFUSED(Optimizer(Adam{.eps = -1}), "eps is -1");
  CHECK_REFUSED(Optimizer(Adam{.eps_at = static_cast<EpsAt>(7)}), "eps_at is 7");
  CHECK_REFUSED(Optimizer(Momentum{.form = MomentumForm::average, .dampening = 0.1}), "dampening");
  CHECK_REFUSED(Optimizer(Rprop{.min_step = 2, .max_step = 1}), "max_step is 1");
  CHECK_REFUSED(parse_rule("adam"), "it must be one of SGD, Momentum");
  CHECK_REFUSED(parse_rule("SGD beta1=0.9"), "SGD has no option \"beta1\"; it has lr");
  CHECK_REFUSED(parse_rule("SGD lr=0.1x"), "it must be a number");
  CHECK_REFUSED(parse_rule("SGD lr"), "key=value");
  CHECK_REFUSED(parse_rule("Momentum form=heavy"), "buffer, velocity, average");
}

TEST_CASE("Rprop starts from the lr of its first step") {
  Model model(Rprop{}, Floats(1));
  model.optimizer.set_lr(0.5);
  model.step({1});
  CHECK(model.params.values()[0] == -0.5);
}
