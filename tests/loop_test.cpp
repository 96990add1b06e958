// The forms of an objective, the ways to steer and stop a run, and the stepwise form.

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "problems.hpp"
#include "support.hpp"
#include "training/pacer.hpp"

using namespace schuss;
using namespace test;

namespace {

/// Its gradient is 1, so under SGD theta counts the steps, downwards.
double slope(std::span<const float> theta, std::size_t, std::span<float> grad) {
  grad[0] += 1;
  return theta[0];
}

/// Pulls theta[0] to 3.
double bowl(std::span<const double> theta, std::size_t, std::span<double> grad) {
  grad[0] += theta[0] - 3;
  return (theta[0] - 3) * (theta[0] - 3) / 2;
}

std::string progress_on(int read_end, int write_end) {
  std::FILE* stream = fdopen(write_end, "w");
  Floats theta(1);
  minimize(slope, 10, theta, SGD{.lr = 1}, {.epochs = 3, .progress = stream});
  std::fputs("end", stream);
  std::fflush(stream);
  std::string text;
  for (char next = 0; !text.ends_with("end") && read(read_end, &next, 1) == 1;) text += next;
  std::fclose(stream);
  close(read_end);
  return text;
}

}  // namespace

TEST_CASE("an objective can be per batch or per sample, with scratch space or without") {
  const LinearSystem problem(100, 8);
  const auto fit = [](const auto& objective) {
    Floats theta(8);
    minimize(objective, 100, theta, Adam{.lr = 0.1}, {.epochs = 2, .threads = 2, .scratch = 8});
    return theta;
  };
  using Theta = std::span<const float>;
  const auto through_scratch = [&](Theta theta, std::span<const std::size_t> samples,
                                   std::span<float> grad, std::span<float> scratch) {
    if (scratch.size() != 8) throw std::length_error("scratch");
    std::ranges::copy(theta, scratch.begin());
    return problem(scratch, samples, grad);
  };
  const Floats expected = fit(problem);
  CHECK(fit(through_scratch) == expected);
  CHECK(fit([&](Theta theta, std::size_t i, std::span<float> grad) {
          return problem(theta, {&i, 1}, grad);
        }) == expected);
  CHECK(fit([&](Theta theta, std::size_t i, std::span<float> grad, std::span<float> scratch) {
          return through_scratch(theta, {&i, 1}, grad, scratch);
        }) == expected);
}

TEST_CASE("double parameters train in double") {
  std::array<double, 1> theta{};
  minimize(bowl, 16, theta, Momentum{.lr = 0.3, .momentum = 0.3}, {.epochs = 100, .threads = 2});
  CHECK(std::abs(theta[0] - 3) < 1e-14);
}

TEST_CASE("the gradient check passes a right gradient and names a wrong coordinate") {
  const DataSet data(10, 6, 3, [](std::size_t) { return 1.0F; });
  const LinearModel model = data.model(LinearModel::Link::softmax, false, {.l2 = 0.1});
  const Floats theta = random_values(model.parameter_count(), 1);
  CHECK(check_gradient(model, 10, theta).error < 2e-3);
  CHECK(check_gradient(bowl, 1, std::array{1e3}).error < 1e-9);
  for (const float wrong : {0.3F, not_a_number}) {
    const GradientCheck found = check_gradient(
        [&](auto at, auto samples, std::span<float> grad) {
          grad[11] += wrong;
          return model(at, samples, grad);
        },
        10, theta);
    CHECK(found.worst == 11);
    CHECK(found.error > 0.05);
    if (wrong > 0) CHECK(found.analytic - found.numeric == within(0.01, wrong));
  }
}

TEST_CASE("a schedule sets each step's rate, on any team") {
  Floats counted(1);
  minimize(slope, 4, counted, SGD{.lr = 2},
           {.epochs = 2, .batch = 2, .schedule = [](std::int64_t taken) { return 1 << taken; }});
  CHECK(counted[0] == -30);

  const LinearSystem problem(400, 8);
  const auto fit = [&](std::int64_t threads) {
    Floats theta(8);
    minimize(problem, 400, theta, Nesterov{.lr = 0.1, .form = MomentumForm::average},
             {.epochs = 20, .schedule = schedule::cosine(260), .threads = threads});
    return theta;
  };
  CHECK(fit(1) == fit(2));

  Floats theta(1);
  const auto turns_bad = [](std::int64_t taken) { return taken < 3 ? 1.0 : -1.0; };
  CHECK_REFUSED(
      minimize(slope, 100, theta, SGD{.lr = 1}, {.batch = 10, .schedule = turns_bad, .threads = 2}),
      "the lr factor is -1");
  CHECK(theta[0] == -3);
}

TEST_CASE("a plateau in the watched loss lowers the rate") {
  Floats theta(1);
  std::vector<float> seen;
  minimize(
      slope, 1, theta, SGD{.lr = 8},
      {.epochs = 4, .plateau = PlateauOptions{.factor = 0.5, .patience = 0}, .validation = [&] {
         seen.push_back(theta[0]);
         return 1.0;
       }});
  CHECK(seen == Floats{-8, -16, -20, -22});
}

TEST_CASE("a run stops by steps, time, tolerance or callback, and says so") {
  Floats theta(1);
  Report report = minimize(slope, 10, theta, SGD{.lr = 1}, {.batch = 3, .max_steps = 9});
  CHECK(report.reason == StopReason::steps);
  CHECK(theta[0] == -9);
  CHECK(report.epochs == 2);
  CHECK(report.samples == 23);
  CHECK(report.losses == std::vector<double>{-1.2, -5.2, -8});

  CHECK(minimize(slope, 10, theta, SGD{}, {.epochs = 2, .max_steps = 9}).reason ==
        StopReason::epochs);
  CHECK(minimize(slope, std::size_t{1} << 50, theta, SGD{}, {.max_seconds = 0.01}).reason ==
        StopReason::time);

  report = minimize(slope, 10, theta, SGD{},
                    {.stop_when = [](const Report& now) { return now.epochs == 7; }});
  CHECK(report.reason == StopReason::callback);
  CHECK(report.epochs == 7);

  // The losses are 4.5 / 4^epoch, and the fifth is the last to gain more than 0.04.
  std::array<double, 1> wide{};
  report = minimize(bowl, 1, wide, SGD{.lr = 0.5}, {.tolerance = 0.04, .patience = 2});
  CHECK(report.reason == StopReason::tolerance);
  CHECK(report.epochs == 7);
}

TEST_CASE("validation returns the best true parameters") {
  for (const Rule& rule :
       {Rule(SGD{.lr = 1}), Rule(Nesterov{.lr = 0.1, .form = MomentumForm::velocity})}) {
    Floats theta(1), seen;
    const Report report = minimize(slope, 1, theta, rule,
                                   {.validation =
                                        [&] {
                                          seen.push_back(theta[0]);
                                          return std::abs(theta[0] + 4.2);
                                        },
                                    .patience = 3});
    CHECK(report.reason == StopReason::validation);
    CHECK(report.epochs == report.best_epoch + 4);
    CHECK(theta[0] == seen.at(static_cast<std::size_t>(report.best_epoch)));
    CHECK(std::abs(theta[0] + 4.2) == std::ranges::min(report.validation_losses));
  }
}

TEST_CASE("clipping acts on the mean gradient, and bounds hold from the first call") {
  Floats theta(1);
  minimize(slope, 10, theta, SGD{.lr = 1}, {.max_norm = 2});
  minimize(slope, 10, theta, SGD{.lr = 1}, {.max_norm = 0.25});
  minimize(slope, 10, theta, SGD{.lr = 1}, {.reduction = Reduction::sum, .max_value = 4});
  CHECK(theta[0] == -5.25);

  const Floats upper{-7};
  const Report report =
      minimize(slope, 1, theta, SGD{.lr = 1}, {.epochs = 4, .lower = -8.5, .upper = upper});
  CHECK(report.losses == std::vector<double>{-7, -8, -8.5, -8.5});
}

TEST_CASE("bad loop options are refused before theta moves into its bounds") {
  Floats theta{1};
  CHECK_REFUSED(minimize(slope, 1, theta, SGD{}, {.upper = 0, .max_steps = -1}), "max_steps is -1");
  CHECK_REFUSED(minimize(slope, 1, theta, SGD{}, {.upper = 0, .max_seconds = not_a_number}),
                "max_seconds is nan");
  CHECK_REFUSED(minimize(slope, 1, theta, SGD{}, {.upper = 0, .tolerance = -1}), "tolerance is -1");
  CHECK_REFUSED(minimize(slope, 1, theta, SGD{}, {.upper = 0, .patience = 0}), "patience is 0");
  CHECK_REFUSED(minimize(slope, 1, theta, SGD{}, {.max_norm = -1, .upper = 0}), "max_norm is -1");
  CHECK_REFUSED(minimize(slope, 1, theta, SGD{}, {.upper = 0, .scratch = -1}), "scratch is -1");
  CHECK_REFUSED(minimize(slope, 1, theta, SGD{}, {.lower = 3, .upper = 0}), "lower is 3");
  CHECK(theta[0] == 1);
}

TEST_CASE("progress is drawn on a terminal and nowhere else") {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  CHECK(progress_on(ends[0], ends[1]) == "end");

  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  std::array<char, 64> name{};
  REQUIRE((grantpt(terminal) == 0 && unlockpt(terminal) == 0 &&
           ptsname_r(terminal, name.data(), name.size()) == 0));
  const std::string drawn = progress_on(terminal, open(name.data(), O_WRONLY | O_NOCTTY));
  CHECK(drawn.find("[########################] 100%  epoch 3  loss -2 ") != std::string::npos);
}

TEST_CASE("a Trainer fed a sampler's batches gives the bits of minimize") {
  const DataSet data(150, 9, 3, [](std::size_t) { return 0.3F; });
  for (const bool sparse : {false, true}) {
    for (const std::string rule : {"Adagrad", "Nesterov form=average"}) {
      const LinearModel model = data.model(LinearModel::Link::softmax, sparse, {.l2 = 0.1});
      Floats whole(model.parameter_count()), stepped(whole.size());
      minimize(model, whole, parse_rule(rule), {.schedule = schedule::linear(9)});
      Trainer trainer(stepped, parse_rule(rule), {.schedule = schedule::linear(9)});
      for (std::int64_t position = 0; position < 5; ++position)
        trainer.step(model, Sampler(150).batch(0, position));
      trainer.eval();
      CHECK(stepped == whole);
      CHECK(trainer.steps() == 5);
      CHECK_REFUSED(trainer.step(model), "eval mode");
    }
  }
}

TEST_CASE("a Trainer takes batches of any size as they arrive, and outlives a bad one") {
  Floats theta(1);
  Trainer trainer(theta, SGD{.lr = 1}, {.threads = 2});
  CHECK(trainer.step(slope, 1).loss == 0);
  CHECK(trainer.step([](auto, auto, auto) { return not_a_number; }, 4).trouble ==
        StopReason::nonfinite_loss);
  CHECK_THROWS_AS(
      trainer.step([](auto, auto, auto) -> double { throw std::domain_error("no"); }, 4),
      std::domain_error);
  CHECK_REFUSED(trainer.step(slope, 0), "the number of samples is 0");
  const BatchResult result = trainer.step(slope, 4096);
  CHECK(result.loss == -1);
  CHECK_FALSE(result.trouble);

  const Floats x{2}, y{0};
  trainer.step(LeastSquares(x, 1, y, 1, {.intercept = false}));
  CHECK(theta[0] == 6);
}

TEST_CASE("the pacer settles on whichever is faster, and follows a change") {
  detail::Pacer pacer;
  for (const double team_seconds : {3e-6, 0.6e-6, 4e-3}) {
    double parallel = 0, total = 0;
    while (total < 20) {
      detail::Pacer::Stretch stretch = pacer.next(2, true);
      const double each = stretch.parallel ? team_seconds : 1e-6;
      if (each > 1e-3)
        stretch.batches = std::min(stretch.batches, detail::Pacer::batches_between_looks);
      pacer.record(each, stretch.batches);
      total += each * static_cast<double>(stretch.batches);
      parallel += stretch.parallel ? each * static_cast<double>(stretch.batches) : 0;
    }
    CHECK(std::abs(parallel / total - (team_seconds < 1e-6 ? 1 : 0)) < 0.1);
  }
}

TEST_CASE("divergence is not taken for convergence") {
  std::array<double, 1> theta{};
  CHECK(minimize(bowl, 1, theta, SGD{.lr = 2.5}, {.tolerance = 1e-4}).reason ==
        StopReason::diverged);
  CHECK(minimize(bowl, 1, theta, SGD{}, {.validation = [] { return not_a_number; }}).reason ==
        StopReason::diverged);
}

TEST_CASE("the gradient check holds at an optimum") {
  const Floats x{1, 2, 3, 4}, y{2, 4, 6, 8};
  CHECK(check_gradient(LeastSquares(x, 1, y), 4, Floats{2, 1e-6F}).error < 2e-3);
}

TEST_CASE("an objective that takes scratch space must be given some") {
  Floats theta(1);
  const auto objective = [](auto, auto, auto, std::span<float> scratch) { return scratch[0]; };
  CHECK_REFUSED(minimize(objective, 1, theta, SGD{}), "scratch is 0");
  CHECK_REFUSED(check_gradient(objective, 1, theta), "scratch is 0");
}
