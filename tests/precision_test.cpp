// 16-bit parameters and compact state.

#include "support.hpp"

using namespace schuss;
using namespace test;

namespace {

constexpr std::array halves{Format::bf16, Format::fp16};

std::uint16_t bf16_bits(std::uint32_t float_bits) {
  return bf16(std::bit_cast<float>(float_bits)).bits;
}

template <class Half>
void check_copy_rounds_like_the_type() {
  std::mt19937 engine(1);
  Floats values{0.0F, -0.0F, inf, 65519.9F, 65520.0F, 0x1p-25F, 0x1.01p-25F, 0x1.8p-24F};
  for (const std::uint32_t bits : {0x7F800001U, 0xFFFFFFFFU, 0x3F808000U, 0x3F818000U})
    values.push_back(std::bit_cast<float>(bits));
  while (values.size() < 20001)
    values.push_back(std::bit_cast<float>(
        static_cast<std::uint32_t>(engine() & (values.size() % 2 == 0 ? ~0U : ~0xFFFU))));
  std::vector<Half> expected(values.begin(), values.end());
  on_every_target([&] {
    std::vector<Half> copy(values.size());
    Optimizer(SGD{}).add("w", values, {}, {.copy = copy});
    CHECK((bytes_of(copy) == bytes_of(expected)));
  });
}

/// The mean and the deviation of v, relative to its exact value, after 1,000 gradients of 1 and
/// 2,000 of 0.01. With `pinned`, one element of each block keeps a gradient of 1.5 and its scale
/// up.
std::pair<double, double> stalled_second_moment(StateFormat state, bool pinned) {
  Model model(Adam{}, Floats(1024), {.state = state});
  for (const auto& [size, steps] : {std::pair(1.0F, 1000), std::pair(0.01F, 2000)}) {
    model.grads.assign(Floats(1024, size));
    for (std::size_t i = 0; i < 1024 && pinned; i += 128) model.grads.set(i, 1.5);
    for (int step = 0; step < steps; ++step) model.optimizer.step();
  }
  std::vector<double> v = model.optimizer.state("w", "exp_avg_sq");
  std::erase_if(v, [](double value) { return value > 2; });
  REQUIRE(v.size() == (pinned ? 1016 : 1024));
  return {mean(v) / 0.0856, deviation(v) / 0.0856};
}

}  // namespace

TEST_CASE("bf16 rounds to nearest even and keeps NaN") {
  CHECK(std::isnan(static_cast<float>(bf16(std::bit_cast<float>(0x7F800001U)))));
  CHECK(bf16_bits(0x3F808000) == 0x3F80);
  CHECK(bf16_bits(0x3F818000) == 0x3F82);
  CHECK(bf16_bits(0x3F808001) == 0x3F81);
  check_copy_rounds_like_the_type<bf16>();
}

TEST_CASE("fp16 converts as the hardware does") {
  for (std::uint16_t bits = 0; bits <= 0x7C00; ++bits) {
    REQUIRE(fp16(static_cast<float>(std::bit_cast<fp16>(bits))).bits == bits);
  }
  CHECK(static_cast<float>(std::bit_cast<fp16>(std::uint16_t{0x8001})) == -0x1p-24F);
  CHECK(static_cast<float>(fp16(65519.0F)) == 65504);
  check_copy_rounds_like_the_type<fp16>();
}

TEST_CASE("a master follows float32 training bit for bit") {
  for_every_rule("lr=0.003 weight_decay=0.1", [](const Rule& rule) {
    for (const Format half : halves) {
      Model model(rule, random_values(50, 1), {"", half, half});
      Model wide(rule, model.params.values());
      for (std::size_t step = 0; step < 20; ++step) {
        model.step(random_values(50, 10 + step), {.max_norm = 1});
        wide.step(model.grads.values(), {.max_norm = 1});
      }
      CHECK(largest_difference(model.optimizer.state("w", "master"), wide.params.values()) == 0);
      CHECK(model.params.values() == AnyArray(half, wide.params.values()).values());
    }
  });
}

TEST_CASE("a bf16 master shows ties away from zero") {
  on_every_target([] {
    Model model(SGD{.lr = 1}, Floats(17, -1), {.params = Format::bf16});
    model.step(Floats(17, 0x1p-8F));
    CHECK(model.params.values() == Floats(17, -1 - 0x1p-7F));
    CHECK(mean(model.optimizer.state("w", "master")) == -1 - 0x1p-8);
  });
}

TEST_CASE("a float parameter writes its 16-bit copy in every step") {
  on_every_target([] {
    for (const Format half : halves) {
      AnyArray copy(half, Floats(37));
      Model model(AdamW{.lr = 0.1}, random_values(37, 1), {.grads = half}, {.copy = copy.view()});
      model.step(random_values(37, 2));
      CHECK(copy.values() == AnyArray(half, model.params.values()).values());
    }
  });
}

TEST_CASE("weight decay is not rounded away") {
  on_every_target([] {
    for_every_mix([](const Mix& mix) {
      Model model(AdamW{.lr = 1e-3, .weight_decay = 0.1}, Floats(256, 1), mix);
      for (int step = 0; step < 1000; ++step) model.optimizer.step();
      CHECK(mean(model.params.values()) == within(3e-3, 0.905));
      CHECK(deviation(model.params.values()) < 0.01);
    });
  });
}

TEST_CASE("stochastic rounding is unbiased, down to subnormals") {
  on_every_target([] {
    for (const Format half : halves) {
      for (const float value : {1.0001F, -0.3333F, 1999.9F, 3.3e-6F, -1e-8F}) {
        Model model(SGD{.lr = 1}, Floats(4096),
                    {"", half, Format::f32, Format::f32, Rounding::stochastic});
        double total = 0;
        for (int step = 0; step < 8; ++step) {
          model.params.assign(Floats(4096));
          model.step(Floats(4096, -value));
          total += mean(model.params.values()) / 8;
        }
        const Floats rounded = model.params.values();
        const auto [low, high] = std::ranges::minmax(rounded);
        REQUIRE((low < value && value < high));
        CHECK(std::ranges::count(rounded, low) + std::ranges::count(rounded, high) == 4096);
        CHECK(std::abs(total - value) < 0.005 * (high - low));
      }
    }
  });
}

TEST_CASE("the seed and the tensor each change the rounding") {
  const auto rounded = [](std::int64_t seed, int tensor) {
    std::array<std::vector<bf16>, 2> params{std::vector<bf16>(64, bf16(1)),
                                            std::vector<bf16>(64, bf16(1))};
    std::array<Floats, 2> grads{Floats(64, 2), Floats(64, 2)};
    Optimizer optimizer(SGD{}, {.seed = seed});
    optimizer.add("a", params[0], grads[0], {.rounding = Rounding::stochastic});
    optimizer.add("b", params[1], grads[1], {.rounding = Rounding::stochastic});
    optimizer.step();
    return bytes_of(params.at(static_cast<std::size_t>(tensor)));
  };
  CHECK((rounded(0, 0) == rounded(0, 0)));
  CHECK((rounded(0, 0) != rounded(1, 0)));
  CHECK((rounded(0, 0) != rounded(0, 1)));
  CHECK((rounded(0, 1) != rounded(1, 0)));
}

TEST_CASE("a slow second moment does not stall") {
  on_every_target([] {
    const auto [half_mean, half_spread] = stalled_second_moment(StateFormat::bf16, false);
    CHECK(half_mean == within(0.01, 1));
    CHECK(half_spread < 0.03);
    const auto [block_mean, block_spread] = stalled_second_moment(StateFormat::q8, false);
    CHECK(block_mean == within(0.01, 1));
    CHECK(block_spread < 0.01);
    // The worst case: the scale cannot follow, and independent noise would spread v by 47%.
    const auto [pinned_mean, pinned_spread] = stalled_second_moment(StateFormat::q8, true);
    CHECK(pinned_mean == within(0.1, 1));
    CHECK(pinned_spread < 0.32);
  });
}

TEST_CASE("an outlier in a block does not make its neighbours leap") {
  on_every_target([] {
    for (const std::string name :
         {"Adam", "NAdam", "Adamax", "RMSprop rho=0.9", "AdEMAMix", "AdaBelief"}) {
      for (const float outlier : {1e4F, 1e8F}) {
        INFO(name, " ", outlier);
        Model model(parse_rule(name + " lr=1"), Floats(128), {.state = StateFormat::q8});
        for (std::size_t step = 0; step < 100; ++step) {
          Floats gradient = random_values(128, step, step < 50 ? 1e-3F : 0);
          gradient[0] = outlier * 1e-3F;
          model.params.assign(Floats(128));
          model.step(gradient);
          model.params.set(0, 0);  // Only the neighbours count.
          REQUIRE(largest_difference(model.params.values(), Floats(128)) < 4);
        }
        CHECK(std::ranges::min(model.optimizer.state(
                  "w", model.optimizer.state_names("w").at(name[0] == 'R' ? 0 : 1))) > 0);
      }
    }
  });
}

TEST_CASE("q8 keeps each value to within a code, and without bias") {
  on_every_target([] {
    for (const float scale : {1e-12F, 1.0F, 1e15F}) {
      const Floats gradient = random_values(20000, 1, scale);
      Model model(Adam{.beta1 = 0, .beta2 = 0}, Floats(20000), {.state = StateFormat::q8});
      model.step(gradient);
      const std::vector<double> m = model.optimizer.state("w", "exp_avg");
      const std::vector<double> v = model.optimizer.state("w", "exp_avg_sq");
      double m_bias = 0, v_bias = 0, worst = 0;
      for (std::size_t i = 0; i < gradient.size(); ++i) {
        const double g = gradient[i];
        worst = std::max({worst, std::abs(m[i] - g) / (std::abs(g) + scale * 0x1p-15),
                          std::abs(v[i] - g * g) / (g * g + scale * scale * 0x1p-28)});
        m_bias += (std::abs(m[i]) - std::abs(g)) / scale / 20000;
        v_bias += (v[i] - g * g) / scale / scale / 20000;
      }
      CHECK(worst < 0.13);
      CHECK(std::abs(m_bias) < 5e-4);
      CHECK(std::abs(v_bias) < 5e-4);
    }
  });
}

TEST_CASE("every rule trains with compact state much as with float32") {
  for_every_rule("lr=0.01", [](const Rule& rule) {
    const auto train = [&](StateFormat state) {
      Model model(rule, random_values(256, 1), {.state = state});
      for (std::size_t step = 0; step < 60; ++step) {
        Floats gradient = random_values(256, 10 + step, 0.3F);
        std::ranges::transform(gradient, model.params.values(), gradient.begin(), std::plus());
        model.step(gradient);
      }
      return deviation(model.params.values());
    };
    const double progress = deviation(random_values(256, 1)) - train(StateFormat::f32);
    for (const StateFormat state : {StateFormat::bf16, StateFormat::q8}) {
      CHECK(deviation(random_values(256, 1)) - train(state) == within(0.05, progress));
    }
  });
}

TEST_CASE("the host's write wins over a master") {
  on_every_target([] {
    for (const Format half : halves) {
      for (const float written : {0.0F, -0.0F, 5.0F}) {
        Model model(SGD{.lr = 0.25}, random_values(37, 1), {"", half, half});
        model.step(random_values(37, 2));
        model.params.assign(Floats(37, written));
        CHECK(model.step(Floats(37, 0.5)).nonfinite == 0);
        CHECK(model.params.values() == Floats(37, written - 0.125F));
      }
    }
  });
}

TEST_CASE("state takes the bytes that its format promises") {
  const auto bytes_each = [](const Rule& rule, const Mix& mix) {
    return static_cast<double>(state_bytes(Model(rule, Floats(10000), mix).optimizer).size()) /
           10000;
  };
  CHECK(bytes_each(Adam{}, {}) == 8);
  CHECK(bytes_each(Adam{}, {.params = Format::bf16}) == 10);
  CHECK(bytes_each(Adam{}, {.params = Format::fp16}) == 12);
  CHECK(bytes_each(Adam{}, {.params = Format::f64}) == 16);
  CHECK(bytes_each(Adam{}, {.state = Format::bf16}) == 4);
  CHECK(bytes_each(Adam{}, {.params = Format::bf16,
                            .state = Format::q8,
                            .rounding = Rounding::stochastic}) <= 2 * 1.07);
  CHECK(bytes_each(Adagrad{}, {.state = Format::q8}) == 4);
}

TEST_CASE("unsupported pairings of formats are refused") {
  Floats floats(4), more(4);
  std::vector<double> doubles(4);
  std::vector<bf16> half(4), copy(4, bf16(7));
  std::vector<std::int16_t> integers(4);
  Optimizer optimizer(Adam{});
  CHECK_REFUSED(optimizer.add("w", floats, doubles), "grads is f64; with f32 params");
  CHECK_REFUSED(optimizer.add("w", integers, floats), "params is low_bits");
  CHECK_REFUSED(optimizer.add("w", doubles, floats, {.state = StateFormat::q8}),
                "state is q8; with f64 params");
  CHECK_REFUSED(optimizer.add("w", floats, more, {.state = StateFormat::f64}),
                "state is f64; with f32 params");
  CHECK_REFUSED(optimizer.add("w", floats, more, {.state = StateFormat::fp16}), "state is fp16");
  CHECK_REFUSED(optimizer.add("w", half, floats, {.copy = copy}),
                "a copy must be bf16 or fp16, of f32 params");
  CHECK_REFUSED(optimizer.add("w", half, floats, {.lower = more}), "lower is f32; it must be bf16");
  CHECK_REFUSED(optimizer.add("w", floats, more, {.copy = copy, .lower = 1, .upper = 0}),
                "lower is 1");
  CHECK(static_cast<float>(copy[0]) == 7);
  CHECK(optimizer.tensor_count() == 0);
}
