#include "ranks.hpp"

using namespace schuss;
using namespace test;
using mpi::Data;

namespace {

/// Uneven: where rank `rank`'s share of `count` samples begins.
std::size_t share_start(std::size_t count, std::size_t rank) {
  return count * rank * rank / (rank_count() * rank_count());
}

void check_like(const Floats& theta, const Report& report, const Floats& expected,
                const Report& alone) {
  CHECK(largest_difference(theta, expected) < 2e-4);
  CHECK(largest_difference(report.losses, alone.losses) < 2e-4);
  CHECK((report.steps == alone.steps && report.samples == alone.samples &&
         report.reason == alone.reason));
  CHECK(same_on_all_ranks(bytes_of(theta) + bytes_of(report.losses)));
}

}  // namespace

TEST_CASE("every rule follows one process, on replicated and on partitioned samples") {
  const LinearSystem problem(53, 3);
  const std::size_t first = share_start(53, my_rank());
  const auto own = [&](auto theta, std::size_t sample, std::span<float> grad) {
    const std::size_t global = first + sample;
    return problem(theta, {&global, 1}, grad);
  };
  std::size_t turn = 0;
  for (const Rule& rule : all_rules()) {
    INFO(std::string(rule_name(rule)));
    const MinimizeOptions options{.epochs = 2,
                                  .batch = 17,
                                  .seed = 3,
                                  .order = static_cast<Order>(turn++ % 4),
                                  .schedule = schedule::linear(20),
                                  .max_norm = 0.5,
                                  .upper = 0.6,
                                  .threads = turn == 1 ? 2 : 1};
    Floats expected(3, 0.5);
    const Report alone = minimize(problem, 53, expected, rule, options);
    Floats theta(3, my_rank() == 0 ? 0.5 : 9);
    check_like(theta, mpi::minimize(MPI_COMM_WORLD, problem, 53, theta, rule, options), expected,
               alone);
    theta.assign(3, 0.5);
    check_like(theta,
               mpi::minimize(MPI_COMM_WORLD, own, share_start(53, my_rank() + 1) - first, theta,
                             rule, options, Data::partitioned),
               expected, alone);
  }
}

TEST_CASE("each sample comes once an epoch, even with fewer samples than ranks") {
  for (const std::size_t count : {1U, 3U, 10U}) {
    for (const Data data : {Data::replicated, Data::partitioned}) {
      const std::size_t first = data == Data::partitioned ? share_start(count, my_rank()) : 0;
      const std::size_t own =
          data == Data::partitioned ? share_start(count, my_rank() + 1) - first : count;
      const auto tick = [&](auto, std::size_t sample, std::span<double> grad) {
        grad[first + sample] -= 1;
        return 0.0;
      };
      std::vector<double> visits(count);
      mpi::minimize(MPI_COMM_WORLD, tick, own, visits, SGD{.lr = 1},
                    {.epochs = 2, .batch = 4, .reduction = Reduction::sum}, data);
      CHECK(visits == std::vector<double>(count, 2));
    }
  }
}

TEST_CASE("built-in models follow one process, over dense and sparse rows") {
  const DataSet data(75, 9, 3, [](std::size_t) { return 0.2F; });
  const std::size_t first = share_start(75, my_rank());
  const std::size_t count = share_start(75, my_rank() + 1) - first;
  std::vector<double> chances(data.weights.begin(), data.weights.end());
  for (const std::string rule :
       {"SGD lr=0.3", "Adagrad lr=0.3", "SparseAdam lr=0.05", "Adam lr=0.05"}) {
    for (const bool sparse : {true, false}) {
      INFO(rule, ", sparse ", sparse);
      const LinearModel model = data.model(LinearModel::Link::identity, sparse, {.l2 = 0.01});
      MinimizeOptions options{
          .epochs = 2, .batch = 8, .order = Order::with_replacement, .weights = chances};
      Floats expected(model.parameter_count()), theta = expected;
      const Report alone = minimize(model, expected, parse_rule(rule), options);
      check_like(theta, mpi::minimize(MPI_COMM_WORLD, model, theta, parse_rule(rule), options),
                 expected, alone);
      if (sparse) continue;
      const LeastSquares own(std::span(data.x).subspan(first * 9, count * 9), 9,
                             std::span(data.targets).subspan(first * 3, count * 3), 3,
                             {.l2 = 0.01});
      options.weights = std::span(chances).subspan(first, count);
      theta.assign(theta.size(), 0);
      check_like(
          theta,
          mpi::minimize(MPI_COMM_WORLD, own, theta, parse_rule(rule), options, Data::partitioned),
          expected, alone);
    }
  }
}

TEST_CASE("what stops one rank stops all") {
  const LinearSystem problem(20, 3);
  const auto fit = [&](const MinimizeOptions& options) {
    Floats theta(3);
    const Report report = mpi::minimize(MPI_COMM_WORLD, problem, 20, theta, Adam{}, options);
    CHECK(same_on_all_ranks(bytes_of(theta)));
    return report;
  };
  CHECK(fit({.epochs = 1 << 30, .max_seconds = is_last_rank() ? 1e-3 : 0}).reason ==
        StopReason::time);
  CHECK(fit({.epochs = 9, .interrupt = is_last_rank}).reason == StopReason::interrupted);
  CHECK(fit({.stop_when = [](const Report& report) {
          return is_last_rank() && report.epochs == 2;
        }}).epochs == 2);
  const Report report =
      fit({.validation = [] { return static_cast<double>(my_rank()); }, .patience = 1});
  CHECK(report.validation_losses ==
        std::vector<double>(2, static_cast<double>(rank_count() - 1) / 2));

  Floats theta(1);
  const auto spoiled = [](auto, std::size_t sample, std::span<float>) {
    return sample == 7 ? not_a_number : 0;
  };
  CHECK(mpi::minimize(MPI_COMM_WORLD, spoiled, 20, theta, SGD{}).reason ==
        StopReason::nonfinite_loss);
}

TEST_CASE("a failure on one rank is an error on all, and the next call works") {
  const LinearSystem problem(20, 3);
  Floats theta(3);
  const auto throwing = [&](auto parameters, auto samples, std::span<float> grad) {
    if (is_last_rank()) throw std::domain_error("no gradient here");
    return problem(parameters, samples, grad);
  };
  const std::string message =
      (is_last_rank() ? "" : "rank " + std::to_string(rank_count() - 1) + " failed: ") +
      "no gradient here";
  CHECK_THROWS_WITH(mpi::minimize(MPI_COMM_WORLD, throwing, 20, theta, SGD{}), message.c_str());
  const auto late = [](const Report&) {
    if (is_last_rank()) throw std::domain_error("no gradient here");
  };
  CHECK_THROWS_WITH(mpi::minimize(MPI_COMM_WORLD, problem, 20, theta, SGD{}, {.on_epoch = late}),
                    message.c_str());
  CHECK_REFUSED(
      mpi::minimize(MPI_COMM_WORLD, problem, 20, theta, SGD{}, {.batch = is_last_rank() ? 0 : 5}),
      "batch is 0");
  CHECK_REFUSED(mpi::minimize(MPI_COMM_NULL, problem, 20, theta, SGD{}), "comm must be");
  CHECK(mpi::minimize(MPI_COMM_WORLD, problem, 20, theta, SGD{}).steps == 1);
}

TEST_CASE("ranks that disagree are told on what") {
  if (rank_count() == 1) return;
  const LinearSystem problem(20, 3);
  const int odd = is_last_rank() ? 1 : 0;
  Floats theta(3, 1), longer(is_last_rank() ? 4 : 3);
  CHECK_REFUSED(mpi::minimize(MPI_COMM_WORLD, problem, is_last_rank() ? 19 : 20, theta, SGD{}),
                "rank 0 has Data::replicated with 20 samples");
  CHECK_REFUSED(mpi::minimize(MPI_COMM_WORLD, problem, 20, longer, SGD{}), "params/theta F32[4]");
  CHECK_REFUSED(mpi::minimize(MPI_COMM_WORLD, problem, 20, theta, SGD{.lr = 1.0 + odd}),
                "SGD lr=2");
  CHECK_REFUSED(mpi::minimize(MPI_COMM_WORLD, problem, 20, theta, SGD{}, {.epochs = 1 + odd}),
                "has epochs 2");
  CHECK_REFUSED(mpi::minimize(MPI_COMM_WORLD, problem, 20, theta, SGD{}, {.seed = odd}),
                "has run/seed 1");
  CHECK_REFUSED(mpi::minimize(MPI_COMM_WORLD, problem, 20, theta, SGD{},
                              {.schedule = schedule::warmup(1 + odd)}),
                "at step 1 lr is");
  const Floats x = random_values(20, my_rank()), y(10);
  CHECK_REFUSED(mpi::minimize(MPI_COMM_WORLD, LeastSquares(x, 2, y), theta, SGD{}),
                "Data::replicated whose first rows");
  CHECK(theta == Floats(3, 1));
  const auto prune = [&](const Report&) { theta[0] = static_cast<float>(odd); };
  CHECK_REFUSED(mpi::minimize(MPI_COMM_WORLD, problem, 20, theta, SGD{}, {.on_epoch = prune}),
                "after the callbacks");
}

TEST_CASE("a run passes between the ranks and one process through its checkpoint") {
  const SparseFit fit;
  for (const Rule& rule : {Rule(SGD{.lr = 0.3}), Rule(ScheduleFreeAdamW{.lr = 0.05})}) {
    const SharedFolder folder;
    Floats expected = fit.theta, theta = fit.theta;
    MinimizeOptions options{.epochs = 3, .batch = 10};
    const Report alone = minimize(fit.model, expected, rule, options);
    options.checkpoint = folder / "run";
    options.max_steps = 7;
    mpi::minimize(MPI_COMM_WORLD, fit.model, theta, rule, options);
    options.max_steps = 16;
    if (my_rank() == 0) minimize(fit.model, theta, rule, options);
    options.max_steps = 0;
    theta.assign(theta.size(), 9);
    check_like(theta, mpi::minimize(MPI_COMM_WORLD, fit.model, theta, rule, options), expected,
               alone);
  }
}
