// minimize and Trainer, broken off and taken up again.
#include "checkpoints.hpp"
#include "support.hpp"

using namespace schuss;
using namespace test;

namespace {

std::string outcome(const Floats& theta, const Report& report) {
  return bytes_of(theta) + bytes_of(report.losses) + bytes_of(report.validation_losses) +
         std::to_string(report.samples) + " " + std::to_string(report.best_epoch) +
         std::string(to_string(report.reason));
}

}  // namespace

TEST_CASE("resuming after each batch in turn keeps the order of the samples") {
  for (const Order order : {Order::shuffled, Order::with_replacement, Order::window}) {
    const Folder folder;
    std::vector<std::size_t> seen;
    const auto note = [&](auto, auto samples, std::span<double>) {
      seen.insert(seen.end(), samples.begin(), samples.end());
      return 1.0;
    };
    std::vector<double> theta(1);
    MinimizeOptions options{.epochs = 2, .batch = 10, .seed = 4, .order = order, .threads = 1};
    minimize(note, 103, theta, SGD{}, options);
    const std::vector<std::size_t> unbroken = std::exchange(seen, {});
    options.checkpoint = folder / "run";
    for (options.max_steps = 1; options.max_steps <= 23; ++options.max_steps)
      minimize(note, 103, theta, SGD{}, options);
    CHECK(seen == unbroken);
    CHECK(seen.size() == 206);
  }
}

TEST_CASE(
    "a fit that is broken off at every step, on changing targets and threads, keeps its bits") {
  const DataSet data(43, 9, 3, [](std::size_t) { return 0.2F; });
  const std::vector<std::string_view> targets = supported_targets();
  const std::string_view best = active_target();
  for (const std::string form : {"SGD lr=0.3", "Adagrad lr=0.5", "SparseAdam lr=0.1",
                                 "NAdam lr=0.3", "Nesterov form=average lr=1"}) {
    for (const bool sparse : {false, true}) {
      INFO(form, ", sparse ", sparse);
      const Folder folder;
      const LinearModel model = data.model(LinearModel::Link::softmax, sparse, {.l2 = 0.01});
      Floats theta(model.parameter_count());
      MinimizeOptions options{
          .epochs = 5,
          .batch = 10,
          .schedule = schedule::one_cycle(30),
          .plateau = PlateauOptions{.factor = 0.5, .patience = 1, .threshold = 0.3},
          .validation = [&] { return std::abs(model.loss(theta) - 1.0); },
          .shards = 2};
      const Report unbroken = minimize(model, theta, parse_rule(form), options);
      const std::string expected = outcome(theta, unbroken);
      options.checkpoint = folder / "run";
      Report report;
      for (options.max_steps = 1; options.max_steps <= unbroken.steps + 1; ++options.max_steps) {
        std::ranges::fill(theta, options.max_steps == 1 ? 0 : 9);
        set_target(targets[static_cast<std::size_t>(options.max_steps) % targets.size()]);
        options.threads = 1 + options.max_steps % 3;
        report = minimize(model, theta, parse_rule(form), options);
      }
      set_target(best);
      CHECK(outcome(theta, report) == expected);
    }
  }
}

TEST_CASE("a run that has ended stays ended, until its limits are raised") {
  const LinearSystem problem(40, 5);
  bool wanted = true;
  for (MinimizeOptions options :
       {MinimizeOptions{.epochs = 2}, MinimizeOptions{.max_steps = 3},
        MinimizeOptions{.max_steps = 4}, MinimizeOptions{.tolerance = 9, .patience = 2},
        MinimizeOptions{.stop_when = [&](const Report&) { return wanted; }}}) {
    const Folder folder;
    options.checkpoint = folder / "run";
    const auto fit = [&](const MinimizeOptions& given) {
      Floats theta(5);
      const Report report =
          minimize(problem, problem.count, theta, ScheduleFreeAdamW{.lr = 0.1}, given);
      return outcome(theta, report);
    };
    wanted = true;
    const std::string first = fit(options);
    CHECK(fit(options) == first);
    wanted = false;
    options.epochs = 6;
    options.max_steps = 0;
    options.patience = 50;
    CHECK(fit(options) == fit({.epochs = 6}));
  }
}

TEST_CASE("an interrupted run is saved where it stopped") {
  const Folder folder;
  const LinearSystem problem(1000, 5);
  Floats theta(5), unbroken(5);
  MinimizeOptions options{.checkpoint = folder / "run", .interrupt = [] { return true; }};
  const Report first = minimize(problem, problem.count, theta, Adam{}, options);
  CHECK((first.reason == StopReason::interrupted && first.epochs == 0));
  options.interrupt = {};
  minimize(problem, problem.count, theta, Adam{}, options);
  minimize(problem, problem.count, unbroken, Adam{});
  CHECK(theta == unbroken);
}

TEST_CASE("a run is saved by the clock, and not once it has met a NaN") {
  const Folder folder;
  int calls = 0;
  const auto spoiled = [&](auto, auto, std::span<float> grad) {
    grad[0] = 1;
    return ++calls == 3 ? not_a_number : 1.0;
  };
  Floats theta(1);
  const MinimizeOptions options{
      .epochs = 3, .batch = 1, .checkpoint = folder / "run", .checkpoint_seconds = 1e-9};
  CHECK(minimize(spoiled, 1, theta, SGD{.lr = 1}, options).reason == StopReason::nonfinite_loss);
  CHECK(minimize(spoiled, 1, theta, SGD{.lr = 1}, options).reason == StopReason::epochs);
  CHECK(calls == 4);
  CHECK(theta[0] == -3);
}

TEST_CASE("the checkpoint of another run is refused, and it and theta stay as they were") {
  const Folder folder;
  const LinearSystem problem(40, 5);
  const auto path = folder / "run";
  Floats theta(5);
  minimize(problem, 40, theta, Adam{}, {.checkpoint = path});
  const std::string file = read_file(path);
  theta.assign(5, 7);
  CHECK_REFUSED(minimize(problem, 39, theta, Adam{}, {.checkpoint = path}),
                "\"run/sample_count\" is 40 there and 39 here");
  CHECK_REFUSED(minimize(problem, 40, theta, Adam{.lr = 1}, {.checkpoint = path}), "run/rule");
  CHECK_REFUSED(minimize(problem, 40, theta, Adam{}, {.batch = 8, .checkpoint = path}),
                "run/batch");
  CHECK_REFUSED(minimize(problem, 40, theta, Adam{}, {.seed = 1, .checkpoint = path}), "run/seed");
  CHECK_REFUSED(minimize(problem, 40, theta, Adam{}, {.upper = 1, .checkpoint = path}),
                "run/upper");
  CHECK_REFUSED(minimize(problem, 40, theta, Adam{}, {.checkpoint = path, .checkpoint_steps = -1}),
                "checkpoint_steps is -1");
  CHECK_THROWS_AS(
      minimize(problem, 40, theta, Adam{}, {.upper = 1, .checkpoint = folder / "absent/run"}),
      FileError);
  CHECK(read_file(path) == file);
  write_file(path, "notes of my own");
  CHECK_REFUSED(minimize(problem, 40, theta, Adam{}, {.checkpoint = path}), "safetensors");
  CHECK(read_file(path) == "notes of my own");
  CHECK(theta == Floats(5, 7));
}

TEST_CASE("a version 1 run resumes") {
  const Folder folder;
  // As if the rule had gained an option since.
  write_file(folder / "run",
             forged(read_file(SCHUSS_FIXTURES "/minimize_v1.safetensors"),
                    R"("run/rule":"Adagrad lr=0.5 eps=1e-10)", R"("run/rule":"Adagrad lr=0.5)"));
  SparseFit unbroken;
  SparseFit resumed;
  resumed.theta.assign(resumed.theta.size(), 9);
  const Report expected = unbroken.run({}, 0);
  const Report report = resumed.run(folder / "run", 0);
  CHECK(outcome(resumed.theta, report) == outcome(unbroken.theta, expected));
}

TEST_CASE("a trainer goes back to its checkpoint, penalty owed included") {
  const Folder folder;
  SparseFit fit;
  Trainer trainer(fit.theta, Adagrad{.lr = 0.5}, {.schedule = schedule::linear(20)});
  const auto take_steps = [&](std::size_t first) {
    for (std::size_t sample = first; sample < first + 8; ++sample)
      trainer.step(fit.model, std::span(&sample, 1));
    return fit.theta;
  };
  take_steps(0);
  trainer.save(folder / "run", "8 seen");
  const Floats expected = take_steps(8);
  CHECK(trainer.load(folder / "run") == "8 seen");
  CHECK(trainer.steps() == 8);
  CHECK(take_steps(8) == expected);
}
