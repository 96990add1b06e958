// Tensors, groups and threads.

#include <span>

#include "optimizer/plan.hpp"
#include "support.hpp"

using namespace schuss;
using namespace test;

namespace {

// clang-format off
template <class Params, class Grads>
concept Addable = requires(Optimizer optimizer) { optimizer.add("w", std::declval<Params>(), std::declval<Grads>()); };
// clang-format on
static_assert(Addable<Floats&, Floats&> && Addable<std::span<float>, const Floats&>);
static_assert(Addable<std::array<float, 3>&, std::array<bf16, 3>&>);
static_assert(!Addable<Floats, Floats&> && !Addable<Floats&, Floats>, "temporaries would dangle");
static_assert(!Addable<const Floats&, Floats&> && !Addable<std::vector<int>&, Floats&>);

}  // namespace

TEST_CASE("groups have their own rules and options") {
  Floats a{0}, b{0}, c{0}, grads{2, 2, 2};
  Optimizer optimizer(SGD{.lr = 1});
  const std::int64_t signs = optimizer.add_group(SignSGD{.lr = 10});
  optimizer.add("a", a, std::span(grads).subspan(0, 1));
  optimizer.add("b", b, std::span(grads).subspan(1, 1), {.group = signs});
  optimizer.add("c", c, std::span(grads).subspan(2, 1));
  optimizer.step();
  CHECK(Floats{a[0], b[0], c[0]} == Floats{-2, -10, -2});
  optimizer.set_lr(100, signs);
  optimizer.step();
  CHECK(Floats{a[0], b[0], c[0]} == Floats{-4, -110, -4});
  optimizer.set_lr(0.5);
  optimizer.step();
  CHECK(Floats{a[0], b[0], c[0]} == Floats{-5, -110.5, -5});
  CHECK(std::get<SignSGD>(optimizer.rule(signs)).lr == 0.5);
}

TEST_CASE("a tensor without a gradient keeps its own step count") {
  for_every_rule("lr=0.01", [](const Rule& rule) {
    if (std::holds_alternative<NormalizedSGD>(rule)) return;  // Its tensors are not independent.
    Model alone(rule, random_values(20, 1));
    Floats always(5), always_grads(5, 1), sometimes = random_values(20, 1),
                                          grads = random_values(20, 2);
    Optimizer optimizer(rule);
    optimizer.add("always", always, always_grads);
    optimizer.add("sometimes", sometimes, {});
    for (int step = 0; step < 12; ++step) {
      optimizer.set_gradient("sometimes", step % 3 == 2 ? ArrayView(grads) : ArrayView());
      optimizer.step();
      if (step % 3 == 2) alone.step(grads);
    }
    CHECK(optimizer.step_count("always") == 12);
    CHECK(optimizer.step_count("sometimes") == 4);
    CHECK(sometimes == alone.params.values());
  });
}

TEST_CASE("two tensors can swap gradient arrays, but not share one") {
  Floats a{0}, b{0}, first{1}, second{2};
  Optimizer optimizer(SGD{.lr = 1});
  const std::int64_t index = optimizer.add("a", a, first);
  optimizer.add("b", b, second);
  optimizer.set_gradient(index, second);
  CHECK_REFUSED(optimizer.step(), "tensor \"a\": grads overlaps the grads of \"b\"");
  optimizer.set_gradient("b", first);
  optimizer.step();
  CHECK(Floats{a[0], b[0]} == Floats{-2, -1});
}

TEST_CASE("state is readable by name") {
  Model model(Adam{}, Floats(3));
  model.step({1, 2, 3});
  CHECK(model.optimizer.state_names("w") == std::vector<std::string_view>{"exp_avg", "exp_avg_sq"});
  CHECK(largest_difference(model.optimizer.state("w", "exp_avg"), Floats{0.1F, 0.2F, 0.3F}) < 1e-7);
  CHECK(model.optimizer.state_view("w", "exp_avg_sq").as<float>()[2] == within(1e-6, 0.009));
  CHECK_REFUSED(model.optimizer.state("w", "m"), "this tensor has exp_avg, exp_avg_sq");
  CHECK_REFUSED(model.optimizer.state_view("w", "exp_avg").as<double>(), "element type");
}

TEST_CASE("an optimizer with nothing to step does nothing") {
  Floats none;
  Optimizer optimizer(LAMB{});
  CHECK(optimizer.step({.max_norm = 1}).grad_norm == 0);
  optimizer.add("empty", none, none);
  optimizer.add("also empty", none, none, {.state = StateFormat::q8});
  CHECK_FALSE(optimizer.step({.zero_grad = true}).skipped);
  CHECK(optimizer.state("also empty", "exp_avg").empty());
}

TEST_CASE("a refused call changes nothing") {
  Floats p(8, 1), g(8, 1), q(8), h(8), shorter(7);
  Model twin(Adam{}, p);
  Optimizer optimizer(Adam{});
  optimizer.add("w", p, g);
  optimizer.step();
  twin.step(g);

  CHECK_REFUSED(optimizer.add("w", q, h), "\"w\" is a duplicate");
  CHECK_REFUSED(optimizer.add("x", q, shorter), "tensor \"x\": grads has size 7");
  CHECK_REFUSED(optimizer.add("x", q, q), "grads overlaps params");
  CHECK_REFUSED(optimizer.add("x", std::span(p).last(1), std::span(h).last(1)),
                "params overlaps the params of \"w\"");
  CHECK_REFUSED(optimizer.add("x", q, g), "grads overlaps the grads of \"w\"");
  CHECK_REFUSED(optimizer.add("x", g, h), "params overlaps the grads of \"w\"");
  CHECK_REFUSED(optimizer.add("x", q, h, {.group = 1}), "group is 1; it must be at most 0");
  CHECK_REFUSED(optimizer.set_gradient("w", shorter), "grads has size 7");
  CHECK_REFUSED(optimizer.set_gradient("w", p), "grads overlaps the params of \"w\"");
  CHECK_REFUSED(optimizer.set_gradient("x", h), "the tensor name is \"x\"");
  CHECK_REFUSED(optimizer.set_gradient(1, h), "the tensor index is 1");
  CHECK_REFUSED(optimizer.set_lr(not_a_number), "lr is nan");
  CHECK_REFUSED(optimizer.set_rule(Lion{}), "it must stay Adam");
  CHECK_REFUSED(optimizer.set_rule(Adam{.amsgrad = true}), "max_exp_avg_sq");
  CHECK_REFUSED(optimizer.add_group(Adam{.beta1 = 2}), "beta1 is 2");
  CHECK_REFUSED(Optimizer(Adam{}, {.threads = -1}), "threads is -1");

  CHECK(optimizer.add("x", q, h) == 1);
  optimizer.step();
  twin.step(g);
  CHECK(p == twin.params.values());
}

TEST_CASE("shares of a plan cover every element once, past 32 bits too") {
  std::mt19937_64 engine(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<std::size_t> sizes(1 + engine() % 6);
    for (std::size_t& size : sizes) size = engine() % (std::size_t{1} << engine() % 20);
    if (trial % 4 == 0) sizes.back() = (std::size_t{1} << 32) + 17;
    std::vector<detail::Plan::Entry> room(sizes.size());
    detail::Plan plan(room.data(), nullptr);
    for (std::size_t i = 0; i < sizes.size(); ++i) plan.append(i, 0, sizes[i], 0, false);

    const std::size_t parts = 1 + engine() % 9;
    const std::size_t granule = trial % 2 == 0 ? 128 : 4096;
    const std::size_t total = std::accumulate(sizes.begin(), sizes.end(), std::size_t{0});
    std::vector<std::size_t> reached(sizes.size());
    for (std::size_t part = 0; part < parts; ++part) {
      std::size_t share = 0;
      plan.for_share(part, parts, granule,
                     [&](const detail::Plan::Entry& entry, std::size_t begin, std::size_t end) {
                       REQUIRE(begin == reached[entry.tensor]);
                       REQUIRE(begin % granule == 0);
                       reached[entry.tensor] = end;
                       share += end - begin;
                     });
      CHECK(share <= total / parts + granule + 1024);
    }
    CHECK(reached == sizes);
  }
}
