// Fused kernels, staged tiles and tails against one another. The portable target has only stages.

#include <bit>
#include <optional>
#include <set>

#include "support.hpp"

using namespace schuss;
using namespace test;

namespace {

/// Formats, options and a size.
struct Draw {
  explicit Draw(std::uint32_t number) : seed(number) {
    std::mt19937 random(number);
    const auto one_in = [&](std::uint32_t count) { return random() % count == 0; };
    const auto half = [&] { return one_in(2) ? Format::bf16 : Format::fp16; };
    if (one_in(2)) mix = format_mixes()[random() % format_mixes().size()];
    if (one_in(3)) mix.grads = half();
    if (mix.params == Format::f32 && one_in(2)) copy = half();
    bounded = one_in(4);
    average_decay = one_in(4) ? 0.9 : 0;
    options = {.zero_grad = one_in(3), .max_value = one_in(4) ? 0.5 : 0};
    if (one_in(4)) options.loss_scale = 2;
    if (one_in(16)) options.max_norm = 1e-32;  // The scale then takes two factors.
    size = one_in(4) ? 1024 + random() % 1500 : 1 + random() % 300;
  }

  std::uint32_t seed;
  Mix mix;
  std::optional<Format> copy;
  bool bounded;
  double average_decay;
  StepOptions options;
  std::size_t size;
};

/// All that three steps write. In the last, a few gradients have any bits at all.
std::string outcome(const Rule& rule, const Draw& draw, bool bounds_as_arrays) {
  AnyArray copy(draw.copy.value_or(Format::bf16), Floats(draw.size));
  AnyArray lower(draw.mix.params, Floats(draw.size, -0.5));
  TensorOptions options{.average_decay = draw.average_decay};
  if (draw.copy) options.copy = copy.view();
  if (draw.bounded) {
    options.lower = bounds_as_arrays ? Bound(lower.view()) : Bound(-0.5);
    options.upper = 0.75;
  }
  Model model(rule, random_values(draw.size, draw.seed), draw.mix, options);
  std::mt19937 random(draw.seed);
  std::string bytes;
  for (std::size_t step = 0; step < 3; ++step) {
    Floats gradient = random_values(draw.size, random());
    for (std::size_t i = 0; step == 2 && i < draw.size; i += 1 + random() % 40)
      gradient[i] = std::bit_cast<float>(static_cast<std::uint32_t>(random()));
    bytes += std::to_string(model.step(gradient, draw.options).nonfinite);
  }
  return bytes + model.bytes() + bytes_of(model.grads.view()) + bytes_of(copy.view());
}

}  // namespace

TEST_CASE("any mix of formats and options gives the same bits, whichever kernels it takes") {
  std::uint32_t seed = 0;
  for (const std::string& form : rule_forms()) {
    const Rule rule = parse_rule(form + " lr=0.01 weight_decay=0.01");
    for (int turn = 0; turn < 48; ++turn) {
      const Draw draw(++seed);
      INFO(form, ", seed ", seed);
      const std::string expected = outcome(rule, draw, true);
      on_every_target([&] { CHECK((outcome(rule, draw, false) == expected)); });
    }
  }
}

TEST_CASE("state that is finite as a float but too large for its format is held back") {
  on_every_target([] {
    for (const StateFormat state : {StateFormat::bf16, StateFormat::q8}) {
      for (const double average_decay : {0.0, 0.5}) {
        Model model(Momentum{.lr = 1e-30}, Floats(147), {.state = state},
                    {.average_decay = average_decay});
        CHECK(model.step(Floats(147, -0x1.FFp127F)).nonfinite == 147);
        CHECK(model.step(Floats(147, -0x1.FEp127F)).nonfinite == 0);
      }
    }
  });
}

TEST_CASE("a host's state that is NaN ends with the same bits in every kernel") {
  std::set<std::string> outcomes;
  on_every_target([&] {
    Floats params(147);
    const Floats grads(147, 1);
    std::vector<bf16> halves(147, std::bit_cast<bf16>(std::uint16_t{0x7F81}));
    CHECK(update(Momentum{}, 2, {.params = params, .grads = grads, .state = {halves}}) == 147);
    CHECK(std::ranges::count(halves, 0x7F81, &bf16::bits) == 147);

    std::vector<Q8Block> blocks(2, {.scale = not_a_number, .codes = {}});
    CHECK(update(Momentum{}, 2, {.params = params, .grads = grads, .state = {blocks}}) == 147);
    outcomes.insert(bytes_of(blocks));
  });
  CHECK(outcomes.size() == 1);
}

TEST_CASE("a clamp does not hide an infinite gradient from the guard") {
  on_every_target([] {
    Floats params(19, 1);
    const Floats grads(19, inf);
    CHECK(update(SGD{}, 1, {.params = params, .grads = grads}, {.max_value = 1}) == 19);
    CHECK(params == Floats(19, 1));
  });
}

TEST_CASE("the copy of a NaN parameter is NaN, whatever its payload") {
  on_every_target([] {
    for (const Format half : {Format::bf16, Format::fp16}) {
      for (const std::uint32_t bits : {0x7FFFFFFFU, 0xFFFFFFFFU, 0x7F800001U}) {
        AnyArray copy(half, Floats(19));
        Model model(SGD{}, Floats(19), {}, {.copy = copy.view()});
        model.params.assign(Floats(19, std::bit_cast<float>(bits)));
        CHECK(model.step(Floats(19, 1)).nonfinite == 19);
        CHECK(std::ranges::all_of(copy.values(), [](float value) { return std::isnan(value); }));
      }
    }
  });
}
