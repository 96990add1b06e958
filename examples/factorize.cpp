// Factorises a ratings matrix into two embedding tables. A step touches only its batch's rows.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <print>
#include <random>
#include <schuss/schuss.hpp>

namespace {

constexpr std::size_t users = 5000, items = 1000, rank = 8;
constexpr float noise = 0.1F;

struct Factors {
  Factors(std::mt19937& engine, float scale) {
    for (auto* table : {&user, &item}) {
      std::ranges::generate(*table,
                            [&] { return std::normal_distribution<float>(0, scale)(engine); });
    }
  }
  float rating(std::size_t u, std::size_t i) const {
    return std::inner_product(&user[u * rank], &user[u * rank] + rank, &item[i * rank], 0.0F);
  }

  std::vector<float> user = std::vector<float>(users * rank);
  std::vector<float> item = std::vector<float>(items * rank);
};

struct Rating {
  std::size_t user, item;
  float value;
};

}  // namespace

int main() {
  std::mt19937 engine(1);
  const Factors truth(engine, 0.6F);
  std::vector<Rating> ratings(510000);
  for (auto& [user, item, value] : ratings) {
    user = engine() % users;
    item = engine() % items;
    value = truth.rating(user, item) + std::normal_distribution<float>(0, noise)(engine);
  }
  const std::span held_out = std::span(ratings).last(10000);

  constexpr std::size_t batch = 500;
  Factors model(engine, 0.1F);
  std::vector<std::size_t> user_rows(batch), item_rows(batch);
  std::vector<float> user_grads(batch * rank), item_grads(batch * rank);
  schuss::Optimizer optimizer(schuss::RowWiseAdagrad{.lr = 0.3});
  optimizer.add("users", model.user, {}, {.row_size = rank});
  optimizer.add("items", model.item, {}, {.row_size = rank});
  optimizer.set_sparse_gradient("users", user_rows, user_grads);
  optimizer.set_sparse_gradient("items", item_rows, item_grads);

  const schuss::Sampler sampler(ratings.size() - held_out.size(), {.batch = batch});
  for (std::int64_t step = 0; step < 10 * sampler.batches_per_epoch(); ++step) {
    std::size_t slot = 0;
    for (const std::size_t sample :
         sampler.batch(step / sampler.batches_per_epoch(), step % sampler.batches_per_epoch())) {
      const auto& [user, item, value] = ratings[sample];
      const float error = model.rating(user, item) - value;
      for (std::size_t k = 0; k < rank; ++k) {
        user_grads[slot * rank + k] = error * model.item[item * rank + k];
        item_grads[slot * rank + k] = error * model.user[user * rank + k];
      }
      user_rows[slot] = user;
      item_rows[slot++] = item;
    }
    optimizer.step();
  }

  double squares = 0;
  for (const auto& [user, item, value] : held_out)
    squares += std::pow(model.rating(user, item) - value, 2);
  const double error = std::sqrt(squares / static_cast<double>(held_out.size()));
  std::println("held-out error {:.3f}, of which noise {:.3f}", error, noise);
  return error < 1.2 * noise ? EXIT_SUCCESS : EXIT_FAILURE;
}
