#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "allocations.hpp"
#include "problems.hpp"
#include "support.hpp"

using namespace schuss;
using namespace test;

namespace {

using Theta = std::span<const float>;
using Samples = std::span<const std::size_t>;
using Gradient = std::span<float>;

}  // namespace

TEST_CASE("minimize identifies a linear system") {
  const LinearSystem problem(500, 12);
  for (const Order order :
       {Order::shuffled, Order::sequential, Order::with_replacement, Order::window}) {
    Floats theta(12);
    const Report report =
        minimize(problem, 500, theta, Adam{.lr = 0.02}, {.epochs = 30, .order = order});
    CHECK(largest_difference(theta, problem.answer) < 1e-3);
    CHECK(report.reason == StopReason::epochs);
    CHECK(report.epochs == 30);
    CHECK(report.steps == 30 * 16);
    CHECK(report.samples == 30 * 500);
    CHECK(report.losses.size() == 30);
    CHECK(report.loss < report.losses[0] / 1000);
  }
}

TEST_CASE("minimize is a Sampler and an Optimizer in a loop, and returns the true parameters") {
  const LinearSystem problem(103, 20);
  for_every_rule("lr=0.003", [&](const Rule& rule) {
    for (const Reduction reduction : {Reduction::mean, Reduction::sum}) {
      Floats theta(20, 0.1F), looped(20, 0.1F), grad(20), shown;
      const Report report = minimize(problem, 103, theta, rule,
                                     {.epochs = 2,
                                      .batch = 10,
                                      .seed = 3,
                                      .reduction = reduction,
                                      .on_epoch = [&](const Report&) { shown = theta; }});
      const Sampler sampler(103, {.batch = 10, .seed = 3});
      Optimizer optimizer(rule);
      optimizer.add("theta", looped, grad);
      double loss = 0;
      for (std::int64_t step = 0; step < 22; ++step) {
        const std::vector<std::size_t> batch = sampler.batch(step / 11, step % 11);
        loss += problem(looped, batch, grad) * (step >= 11 ? 1.0 / 103 : 0);
        for (float& g : grad)
          g /= reduction == Reduction::mean ? static_cast<float>(batch.size()) : 1;
        optimizer.step({.zero_grad = true});
      }
      optimizer.eval();
      CHECK(largest_difference(theta, looped) < 1e-5);
      CHECK(shown == theta);
      CHECK(report.loss == within(1e-5, loss));
    }
  });
}

TEST_CASE("any team sums any shards to the same bits") {
  const LinearSystem problem(600, 1100);
  for (const std::int64_t shards : {0, 1, 2, 16, 256}) {
    Floats expected;
    for (const std::int64_t threads : {1, 2, 3, 5, 7}) {
      Floats theta(1100);
      minimize(problem, 600, theta, SGD{}, {.batch = 290, .threads = threads, .shards = shards});
      if (threads == 1) expected = theta;
      CHECK((bytes_of(theta) == bytes_of(expected)));
    }
  }
}

TEST_CASE("each sample comes once an epoch, on several threads") {
  std::mutex mutex;
  std::vector<int> visits(5003);
  std::set<std::thread::id> threads;
  const auto objective = [&, owned = std::make_unique<int>()](Theta, Samples samples, Gradient) {
    const std::scoped_lock lock(mutex);
    for (const std::size_t sample : samples) ++visits[sample];
    threads.insert(std::this_thread::get_id());
    return 0.0;
  };
  Floats theta(1);
  const Report report = minimize(objective, 5003, theta, SGD{},
                                 {.epochs = 2, .batch = 5000, .threads = 2, .shards = 2});
  CHECK(visits == std::vector<int>(5003, 2));
  CHECK(threads.size() == 2);
  CHECK(report.threads == 2);
}

TEST_CASE("memory does not grow with the batch or the sample count") {
  const auto bytes_for = [](std::int64_t batch) {
    Floats theta(4);
    const auto objective = [](Theta, Samples, Gradient) { return 0.0; };
    return allocations_in([&] {
             minimize(objective, static_cast<std::size_t>(batch) * 2, theta, Adam{},
                      {.batch = batch, .threads = 2});
           })
        .bytes;
  };
  CHECK(bytes_for(500000) == bytes_for(10000));
}

TEST_CASE("a non-finite loss or gradient stops the run with finite parameters") {
  const LinearSystem problem(100, 8);
  for (const Rule& rule :
       {Rule(Adam{}), Rule(NormalizedSGD{}), Rule(Nesterov{.form = MomentumForm::velocity})}) {
    for (const bool in_loss : {true, false}) {
      const auto objective = [&](Theta theta, Samples samples, Gradient grad) {
        const bool bad = std::ranges::count(samples, 37) != 0;
        if (bad && !in_loss) grad[2] = inf;
        return problem(theta, samples, grad) + (bad && in_loss ? not_a_number : 0);
      };
      Floats theta(8), three_steps(8);
      const Report report =
          minimize(objective, 100, theta, rule,
                   {.epochs = 5, .batch = 10, .order = Order::sequential, .threads = 2});
      minimize(problem, 30, three_steps, rule, {.batch = 10, .order = Order::sequential});
      CHECK(report.reason ==
            (in_loss ? StopReason::nonfinite_loss : StopReason::nonfinite_gradient));
      CHECK(to_string(report.reason).ends_with("not finite"));
      CHECK(report.epochs == 0);
      CHECK(theta[2] == three_steps[2]);
      CHECK(std::isfinite(mean(theta)));
      if (in_loss) CHECK(theta == three_steps);
    }
  }

  Floats theta(8);
  CHECK(minimize(problem, 100, theta, SGD{.lr = 1e6}, {.epochs = 100}).reason !=
        StopReason::epochs);
  CHECK(std::isfinite(mean(theta)));
}

TEST_CASE("an exception from the objective reaches the caller") {
  const LinearSystem problem(100, 8);
  const Nesterov rule{.lr = 0.1, .form = MomentumForm::velocity};
  const auto throwing = [&](Theta theta, Samples samples, Gradient grad) {
    if (std::ranges::count(samples, 37) != 0) throw std::out_of_range("sample 37");
    return problem(theta, samples, grad);
  };
  Floats theta(8), three_steps(8);
  const MinimizeOptions options{.batch = 10, .order = Order::sequential, .threads = 2};
  CHECK_THROWS_WITH_AS(minimize(throwing, 100, theta, rule, options), "sample 37",
                       std::out_of_range);
  CHECK(minimize(problem, 30, three_steps, rule, options).steps == 3);
  CHECK(theta == three_steps);
}

TEST_CASE("minimize refuses bad input before it starts") {
  const LinearSystem problem(10, 2);
  Floats theta{1, 2}, none, poisoned{1, not_a_number};
  CHECK_REFUSED(minimize(problem, 0, theta, SGD{}), "sample_count is 0");
  CHECK_REFUSED(minimize(problem, 10, theta, SGD{}, {.batch = 0}), "batch is 0");
  CHECK_REFUSED(minimize(problem, 10, theta, SGD{}, {.epochs = -1}), "epochs is -1");
  CHECK_REFUSED(minimize(problem, 10, theta, SGD{}, {.threads = -1}), "threads is -1");
  CHECK_REFUSED(minimize(problem, 10, theta, SGD{}, {.shards = 3}), "power of two");
  CHECK_REFUSED(minimize(problem, 10, theta, SGD{.lr = -1}), "lr is -1");
  CHECK_REFUSED(minimize(problem, 10, none, SGD{}), "theta is empty");
  CHECK_REFUSED(minimize(problem, 10, poisoned, SGD{}), "theta[1] is nan");
  CHECK(minimize(problem, 10, theta, SGD{}, {.epochs = 0}).steps == 0);
  CHECK(theta == Floats{1, 2});
}
