// Prints a hash of every rule's results in every format. Any two builds, targets, thread counts
// and machines must print the same: same_bits.cmake and `./run` compare them.
//
// Usage: schuss_fingerprint [threads]. The target's name goes to standard error.
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <limits>

#include "problems.hpp"

using namespace schuss;
using namespace test;

namespace {

void print_hash(const std::string& label, const std::string& bytes) {
  // libstdc++ hashes alike on every 64-bit little-endian machine.
  std::cout << label << ' ' << std::hash<std::string>()(bytes) << '\n';
}

/// A few steps with gradients of all sizes, plain and then with every option.
std::string exercise(const Rule& rule, const Mix& mix, std::size_t size, std::int64_t threads) {
  std::string bytes;
  for (const bool options : {false, true}) {
    Model model(rule, random_values(size, 1), mix,
                options ? TensorOptions{.lower = -0.9, .upper = 0.8, .average_decay = 0.9}
                        : TensorOptions{},
                {.threads = threads, .seed = 3});
    std::vector<float> extra = random_values(300, 2);
    std::vector<float> extra_grads = random_values(300, 3);
    model.optimizer.add("extra", extra, extra_grads);
    for (std::size_t step = 0; step < (size < 1000 ? 8 : 2); ++step) {
      std::vector<float> gradient = random_values(size, 10 + step);
      for (std::size_t i = 0; i < 40; ++i)
        gradient[i * 7] *= std::ldexp(1.0F, 12 - 3 * static_cast<int>(i));
      if (step == 4) gradient[17] = std::numeric_limits<float>::infinity();
      const StepResult result =
          model.step(gradient, {.max_norm = options ? 3.0 : 0, .max_value = options ? 0.5 : 0});
      bytes += std::to_string(result.nonfinite);
      if (options) bytes += bytes_of({&result.grad_norm, 1, Format::f64});
    }
    model.optimizer.eval();
    bytes += model.bytes() + bytes_of(extra);
  }
  return bytes;
}

/// Fits with each built-in model, over dense and sparse rows, with a schedule.
void print_fits(std::int64_t threads) {
  for (const std::size_t features : {5U, 83U}) {
    const DataSet data(300, features, 7, [](std::size_t) { return 0.4F; });
    for (const LinearModel::Link link : links) {
      for (const std::string rule : {"SGD lr=0.1", "Adagrad", "Adam"}) {
        std::string bytes;
        for (const bool sparse : {false, true}) {
          const LinearModel model =
              data.model(link, sparse, {.l2 = 0.01, .sample_weights = data.weights});
          std::vector<float> theta(model.parameter_count());
          const Report report = minimize(model, theta, parse_rule(rule),
                                         {.epochs = 2,
                                          .batch = 137,
                                          .schedule = schedule::one_cycle(7),
                                          .threads = threads,
                                          .shards = 4});
          bytes += bytes_of(theta) + bytes_of(report.losses);
        }
        print_hash("fit " + rule, bytes);
      }
    }
  }
}

/// Sparse steps that are worth several threads.
void print_row_steps(std::int64_t threads) {
  std::vector<std::size_t> rows(2000);
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = i * i % 1499;
  const std::vector<float> values = random_values(rows.size() * 37, 1);
  for (const Rule& rule : {Rule(SparseAdam{}), Rule(RowWiseAdagrad{}), Rule(Lion{})}) {
    Model model(rule, random_values(std::size_t{1500} * 37, 2),
                {"", Format::bf16, Format::bf16, Format::bf16, Rounding::stochastic},
                {.row_size = 37}, {.threads = threads});
    model.optimizer.set_sparse_gradient("w", rows, values);
    model.optimizer.step();
    model.optimizer.step({.max_norm = 1});
    print_hash("rows", model.bytes());
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::int64_t threads = argc > 1 ? std::stoi(argv[1]) : 1;
  std::cerr << "target " << active_target() << '\n';
  const std::vector<Mix> mixes = format_mixes();
  const LinearSystem problem(300, 40);
  std::size_t turn = 0;
  for (const std::string& form : rule_forms()) {
    const Rule rule = parse_rule(form + " lr=0.01 weight_decay=0.01");
    for (const Mix& mix : mixes)
      print_hash(form + " " + mix.name, exercise(rule, mix, 403, threads));
    // Enough work for several threads, in each mix by turns.
    print_hash(form + " large", exercise(rule, mixes[turn++ % mixes.size()], 100003, threads));

    std::vector<float> theta(40);
    const Report report = minimize(problem, problem.count, theta, rule,
                                   {.epochs = 2,
                                    .batch = 70,
                                    .seed = 5,
                                    .order = static_cast<Order>(turn % 4),
                                    .threads = threads});
    print_hash(form + " minimize", bytes_of(theta) + bytes_of(report.losses));
  }
  print_fits(threads);
  print_row_steps(threads);
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
