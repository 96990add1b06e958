// Sizes past 32 bits. These need 9 GB, so they run only when asked for: ./run test-large.

#include "support.hpp"

using namespace schuss;
using namespace test;

TEST_CASE("bf16 SGD reaches every element of 2^31 + 17" * doctest::test_suite("large") *
          doctest::skip()) {
  constexpr std::size_t size = (std::size_t{1} << 31) + 17;
  std::vector<bf16> params(size, bf16(1)), grads(size, bf16(0.5));
  Optimizer optimizer(SGD{.lr = 0.25});
  optimizer.add("w", params, grads, {.rounding = Rounding::stochastic});
  optimizer.step();
  CHECK(std::ranges::all_of(params, [](bf16 p) { return p.bits == bf16(0.875).bits; }));
  update(SGD{.lr = 0.25}, 2, {params, grads}, {.rounding = Rounding::stochastic});
  for (const std::size_t i : {std::size_t{0}, std::size_t{1} << 31, size - 1})
    CHECK(static_cast<float>(params[i]) == 0.75);
}

TEST_CASE("the norm of 10^9 gradients is right" * doctest::test_suite("large") * doctest::skip()) {
  Floats params(1000000000), grads(params.size(), 0.1F);
  Optimizer optimizer(SGD{});
  optimizer.add("w", params, grads);
  CHECK(optimizer.step({.max_norm = 1}).grad_norm == within(1e-10, 0.1F * std::sqrt(1e9)));
}
