#include <map>
#include <set>

#include "support.hpp"

using namespace schuss;
using namespace test;

namespace {

using Batch = std::vector<std::size_t>;
constexpr std::array orders{Order::shuffled, Order::sequential, Order::with_replacement,
                            Order::window};

Batch whole_epoch(const Sampler& sampler, std::int64_t epoch) {
  Batch all;
  for (std::int64_t position = 0; position < sampler.batches_per_epoch(); ++position) {
    const Batch batch = sampler.batch(epoch, position);
    all.insert(all.end(), batch.begin(), batch.end());
  }
  return all;
}

Batch first_integers(std::size_t count) {
  Batch integers(count);
  std::ranges::iota(integers, 0);
  return integers;
}

/// Pearson's statistic for equally likely cells, in standard deviations from its mean.
double surprise(const std::vector<double>& counts) {
  const auto cells = static_cast<double>(counts.size());
  const double statistic = std::pow(deviation(counts), 2) * cells / mean(counts);
  return std::abs(statistic - cells + 1) / std::sqrt(2 * cells);
}

}  // namespace

TEST_CASE("a shuffled epoch has each sample once") {
  for (std::size_t count = 1; count < 70000; count += count < 300 ? 1 : count) {
    Batch epoch = whole_epoch(Sampler(count, {.batch = 37, .seed = 3}), 2);
    std::ranges::sort(epoch);
    REQUIRE(epoch == first_integers(count));
  }
  const Batch huge = Sampler(std::size_t{1} << 40).batch(0, 12345);
  CHECK(std::set(huge.begin(), huge.end()).size() == 32);
  CHECK(std::ranges::max(huge) > std::size_t{1} << 39);
  CHECK(std::ranges::max(huge) < std::size_t{1} << 40);
}

TEST_CASE("shuffles are uniform in pairs of places") {
  for (const std::size_t count : {3U, 10U, 65U, 130U}) {
    for (const std::size_t apart :
         {std::size_t{1}, count / 8 + 1, std::bit_floor(count) / 8 + (count < 8 ? 1 : 0)}) {
      const Sampler sampler(count, {.batch = static_cast<std::int64_t>(apart + 1)});
      std::vector<double> pairs(count * (count - 1));
      for (std::int64_t epoch = 0; epoch < 100000; ++epoch) {
        const Batch batch = sampler.batch(epoch, 0);
        ++pairs[batch[0] * (count - 1) + (batch[apart] + count - batch[0]) % count - 1];
      }
      INFO(count, " samples, ", apart, " apart");
      CHECK(surprise(pairs) < 4.5);
    }
  }
}

TEST_CASE("every seed and epoch has its own order") {
  std::set<Batch> seen;
  for (std::int64_t seed = -1; seed < 4; ++seed) {
    for (std::int64_t epoch = 0; epoch < 5; ++epoch)
      seen.insert(whole_epoch(Sampler(103, {.seed = seed}), epoch));
  }
  CHECK(seen.size() == 25);
}

TEST_CASE("any part of any batch can be had alone, as a resumed run needs") {
  for (const Order order : orders) {
    for (const std::size_t count : {43U, 103U}) {
      const Batch unbroken =
          whole_epoch(Sampler(count, {.batch = 10, .seed = 9, .order = order}), 1);
      REQUIRE(unbroken.size() == count);
      for (std::size_t i = 0; i < count; ++i) {
        Batch one(1);
        Sampler(count, {.batch = 10, .seed = 9, .order = order})
            .fill(1, static_cast<std::int64_t>(i / 10), i % 10, one);
        REQUIRE(one[0] == unbroken[i]);
      }
    }
  }
}

TEST_CASE("a short last batch is kept unless drop_last") {
  const Sampler kept(103, {.batch = 10, .order = Order::sequential});
  CHECK(whole_epoch(kept, 5) == first_integers(103));
  CHECK(kept.batch_size(10) == 3);
  CHECK(whole_epoch(Sampler(103, {.batch = 10, .order = Order::sequential, .drop_last = true}),
                    0) == first_integers(100));
  CHECK(Sampler(7, {.batch = std::numeric_limits<std::int64_t>::max()}).batch(0, 0).size() == 7);
}

TEST_CASE("windows are consecutive, wrap round, and start anywhere") {
  const Sampler sampler(20, {.batch = 8, .order = Order::window});
  std::vector<double> starts(20);
  for (std::int64_t epoch = 0; epoch < 2000; ++epoch) {
    const Batch window = sampler.batch(epoch, epoch % 2);
    for (std::size_t i = 0; i < 8; ++i) REQUIRE(window[i] == (window[0] + i) % 20);
    ++starts[window[0]];
  }
  CHECK(surprise(starts) < 4);
}

TEST_CASE("draws with replacement follow their weights") {
  const auto shares = [](const std::vector<double>& weights) {
    const Sampler sampler(5, {.order = Order::with_replacement, .weights = weights});
    std::vector<double> share(5);
    for (std::int64_t epoch = 0; epoch < 20000; ++epoch) {
      for (const std::size_t sample : sampler.batch(epoch, 0)) share[sample] += 1e-5;
    }
    return share;
  };
  CHECK(largest_difference(shares({}), Floats(5, 0.2F)) < 0.005);
  for (const double unit : {1.0, 2e307}) {
    const std::vector<double> weighted = shares({0, unit, 6 * unit, 0, 3 * unit});
    CHECK(largest_difference(weighted, Floats{0, 0.1F, 0.6F, 0, 0.3F}) < 0.005);
    CHECK(weighted[0] + weighted[3] == 0);
  }
}

TEST_CASE("the sample count can grow between epochs") {
  Sampler sampler(50, {.seed = 4});
  sampler.resize(120);
  CHECK(whole_epoch(sampler, 1) == whole_epoch(Sampler(120, {.seed = 4}), 1));
}

TEST_CASE("bad sampling is refused") {
  CHECK_REFUSED(Sampler(10, {.batch = 0}), "batch is 0; it must be at least 1");
  CHECK_REFUSED(Sampler(10, {.batch = -1}), "batch is -1");
  CHECK_REFUSED(Sampler(static_cast<std::size_t>(-1)), "sample_count");
  for (const std::size_t count : {0U, 1U, 7U})
    CHECK_REFUSED(Sampler(count, {.batch = 8, .drop_last = true}), "sample_count is");
  const std::vector<double> negative{1, -1}, zeros{0, 0}, good{1, 2};
  CHECK_REFUSED(Sampler(2, {.weights = good}), "with_replacement");
  CHECK_REFUSED(Sampler(2, {.order = Order::with_replacement, .weights = negative}),
                "weights[1] is -1");
  CHECK_REFUSED(Sampler(2, {.order = Order::with_replacement, .weights = zeros}), "all 0");
  Sampler sampler(2, {.order = Order::with_replacement, .weights = good});
  CHECK_REFUSED(sampler.resize(3), "weights has size 0");
  CHECK(sampler.sample_count() == 2);
  CHECK_REFUSED(sampler.batch(0, 1), "position is 1");
  CHECK_REFUSED(sampler.batch(-1, 0), "epoch is -1");
  Batch room(2);
  CHECK_REFUSED(sampler.fill(0, 0, 1, room), "must fit");
}
