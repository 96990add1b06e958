// The lowest layer: edges of arrays, slices of tensors, and bad arguments.

#include <sys/mman.h>
#include <unistd.h>

#include <span>

#include "support.hpp"

using namespace schuss;
using namespace test;

namespace {

/// Zeroed arrays that each end a chosen distance before a page that faults.
class FencedMemory {
 public:
  FencedMemory() = default;
  FencedMemory(const FencedMemory&) = delete;
  FencedMemory& operator=(const FencedMemory&) = delete;
  ~FencedMemory() {
    for (const Block& block : blocks_) munmap(block.start, block.usable + page_);
  }

  MutableArray array(Format format, std::size_t elements, std::size_t items_before_fence) {
    const std::size_t items = format == Format::q8 ? Q8Block::count(elements) : elements;
    const std::size_t bytes = items * item_bytes(format);
    const std::size_t gap = items_before_fence * item_bytes(format);
    const std::size_t usable = ((bytes + gap) / page_ + 2) * page_;
    auto* start = static_cast<char*>(
        mmap(nullptr, usable + page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    REQUIRE(mprotect(start + usable, page_, PROT_NONE) == 0);
    std::memset(start, filler, usable);
    char* data = start + usable - gap - bytes;
    std::memset(data, 0, bytes);
    blocks_.push_back({start, usable, data, bytes});
    return {data, items, format};
  }

  bool neighbours_untouched() const {
    return std::ranges::all_of(blocks_, [](const Block& block) {
      const auto is_filler = [](char byte) { return byte == filler; };
      return std::all_of(block.start, block.data, is_filler) &&
             std::all_of(block.data + block.bytes, block.start + block.usable, is_filler);
    });
  }

 private:
  struct Block {
    char* start;
    std::size_t usable;
    char* data;
    std::size_t bytes;
  };
  static constexpr char filler = 0x55;
  std::size_t page_ = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::vector<Block> blocks_;
};

void write(const MutableArray& array, const Floats& values) {
  AnyArray converted(array.format(), values);
  std::memcpy(array.data(), converted.view().data(), values.size() * item_bytes(array.format()));
}

Arrays make_arrays(FencedMemory& memory, const Rule& rule, const Mix& mix, std::size_t size,
                   std::size_t gap = 0) {
  Arrays arrays{.params = memory.array(mix.params, size, gap),
                .grads = memory.array(mix.grads, size, gap)};
  write(arrays.params, random_values(size, 1));
  std::size_t k = 0;
  for (const StateSpec& spec : state_specs(rule, mix.state)) {
    arrays.state.at(k) = memory.array(spec.format, size, gap);
    if (spec.initial != 0)
      write(arrays.state.at(k), Floats(size, static_cast<float>(spec.initial)));
    ++k;
  }
  if (item_bytes(mix.params) == 2 && mix.rounding == Rounding::master) {
    arrays.master =
        memory.array(mix.params == Format::bf16 ? Format::low_bits : Format::f32, size, gap);
  }
  return arrays;
}

void write_gradient(const Arrays& arrays, std::size_t seed) {
  write({const_cast<void*>(arrays.grads.data()), arrays.grads.size(), arrays.grads.format()},
        random_values(arrays.grads.size(), seed));
}

MutableArray slice(const ArrayView& array, std::size_t begin, std::size_t end) {
  if (!array.present()) return {};
  if (array.format() == Format::q8)
    std::tie(begin, end) = std::pair(begin / Q8Block::size, Q8Block::count(end));
  return {static_cast<char*>(const_cast<void*>(array.data())) + begin * item_bytes(array.format()),
          end - begin, array.format()};
}

Arrays slice(const Arrays& all, std::size_t begin, std::size_t end) {
  return {slice(all.params, begin, end),
          slice(all.grads, begin, end),
          {slice(all.state[0], begin, end), slice(all.state[1], begin, end),
           slice(all.state[2], begin, end)},
          slice(all.master, begin, end)};
}

std::string written_bytes(const Arrays& arrays) {
  std::string bytes = bytes_of(arrays.params);
  for (const MutableArray& array : arrays.state) bytes += bytes_of(array);
  return bytes + bytes_of(arrays.master);
}

std::optional<Norms> norms_for(const Rule& rule, std::int64_t step, const Arrays& arrays,
                               const UpdateOptions& options) {
  const std::string_view name = rule_name(rule);
  if (name == "NormalizedSGD") return Norms{std::sqrt(sum_of_squares(arrays.grads))};
  if (name != "LAMB" && name != "LARS") return std::nullopt;
  const SumsOfSquares sums = measure(rule, step, arrays, options);
  return Norms{std::sqrt(sums.direction), std::sqrt(sums.params)};
}

}  // namespace

TEST_CASE("body and tail are both updated, at every length") {
  std::vector<std::size_t> sizes(131);
  std::ranges::iota(sizes, 0);
  sizes.push_back(65537);
  on_every_target([&] {
    for_every_mix([&](const Mix& mix) {
      for (const std::size_t size : sizes) {
        Model model(Momentum{.lr = 0.25, .momentum = 0.5}, Floats(size, 1), mix);
        model.step(Floats(size, 0.5));
        REQUIRE(model.params.values() == Floats(size, 0.875));
        model.step(Floats(size, 0.5));
        REQUIRE(model.params.values() == Floats(size, 0.6875));
      }
    });
  });
}

TEST_CASE("nothing outside the arrays is touched, and alignment changes no bit") {
  for_every_mix([](const Mix& mix) {
    for (const std::size_t size : {1023U, 1024U, 1025U}) {
      std::string expected;
      on_every_target([&] {
        for (std::size_t gap = 0; gap < 32; gap += mix.name == "f32/f32" ? 1U : 13U) {
          FencedMemory memory;
          const Arrays arrays = make_arrays(memory, LAMB{}, mix, size, gap);
          write_gradient(arrays, 2);
          UpdateOptions options{.zero_grad = true, .rounding = mix.rounding};
          options.norms = norms_for(LAMB{}, 1, arrays, options);
          CHECK(sum_of_squares(arrays.grads) > 0);
          CHECK(update(LAMB{}, 1, arrays, options) == 0);
          CHECK(sum_of_squares(arrays.grads) == 0);
          CHECK(memory.neighbours_untouched());
          if (expected.empty()) expected = written_bytes(arrays);
          CHECK((written_bytes(arrays) == expected));
        }
      });
    }
  });
}

TEST_CASE("slices give the bits of the whole, through a change of options") {
  on_every_target([] {
    for_every_mix([](const Mix& mix) {
      const std::vector<std::size_t> cuts = mix.state == Format::q8
                                                ? std::vector<std::size_t>{0, 128, 640, 1000}
                                                : std::vector<std::size_t>{0, 1, 333, 1000};
      FencedMemory memory;
      const Arrays whole = make_arrays(memory, Adam{}, mix, 1000);
      const Arrays sliced = make_arrays(memory, Adam{}, mix, 1000);
      for (std::int64_t step = 1; step <= 100; ++step) {
        const Adam rule{.beta2 = step < 50 ? 0.999 : 0.9};
        write_gradient(whole, static_cast<std::size_t>(step));
        write_gradient(sliced, static_cast<std::size_t>(step));
        update(rule, step, whole, {.rounding = mix.rounding});
        for (std::size_t i = 0; i < 3; ++i) {
          update(rule, step, slice(sliced, cuts[i], cuts[i + 1]),
                 {.offset = static_cast<std::int64_t>(cuts[i]), .rounding = mix.rounding});
        }
      }
      CHECK((written_bytes(whole) == written_bytes(sliced)));
    });
  });
}

TEST_CASE("Optimizer finds the norm of clamped gradients that measure does") {
  const NormalizedSGD rule{.maximize = true};
  on_every_target([&] {
    for_every_mix([&](const Mix& mix) {
      for (const std::size_t size : {31U, 300U, 4096U + 256 + 33}) {
        for (const double loss_scale : {0.5, 1.0, 3.0}) {
          FencedMemory memory;
          const Arrays arrays = make_arrays(memory, rule, mix, size);
          write_gradient(arrays, 2);
          UpdateOptions options{
              .grad_scale = 1 / loss_scale, .max_value = 0.2, .rounding = mix.rounding};
          options.norms = Norms{std::sqrt(measure(rule, 1, arrays, options).direction)};
          update(rule, 1, arrays, options);

          Model model(rule, random_values(size, 1), mix);
          const StepResult result =
              model.step(random_values(size, 2), {.max_value = 0.2, .loss_scale = loss_scale});
          CHECK(result.grad_norm == std::sqrt(sum_of_squares(arrays.grads)) * options.grad_scale);
          CHECK((bytes_of(model.params.view()) == bytes_of(arrays.params)));
        }
      }
    });
  });
}

TEST_CASE("update and Optimizer give the same bits") {
  for_every_rule("lr=0.01", [](const Rule& rule) {
    for (const Mix& mix :
         {Mix{}, Mix{"lean", Format::bf16, Format::bf16, Format::q8, Rounding::stochastic}}) {
      FencedMemory memory;
      const Arrays arrays = make_arrays(memory, rule, mix, 150);
      Model model(rule, random_values(150, 1), mix, {}, {.seed = 5});
      for (std::int64_t step = 1; step <= 70; ++step) {
        write_gradient(arrays, static_cast<std::size_t>(step));
        UpdateOptions options{.rounding = mix.rounding, .seed = 5};
        options.norms = norms_for(rule, step, arrays, options);
        update(rule, step, arrays, options);
        model.step(random_values(150, static_cast<std::size_t>(step)));
      }
      CHECK((written_bytes(arrays) == model.bytes()));
    }
  });
}

TEST_CASE("a history carries changed options through update") {
  FencedMemory memory;
  const Arrays arrays = make_arrays(memory, NAdam{}, {}, 20);
  Model model(NAdam{}, random_values(20, 1));
  History history{};
  for (std::int64_t step = 1; step <= 8; ++step) {
    const NAdam rule{.beta1 = step < 3 ? 0.5 : 0.95};
    history = advance(rule, step, history);
    write_gradient(arrays, 3);
    update(rule, step, arrays, {.history = history});
    model.optimizer.set_rule(rule);
    model.step(random_values(20, 3));
  }
  CHECK((written_bytes(arrays) == model.bytes()));
}

TEST_CASE("update refuses bad arguments and changes nothing") {
  Floats p(256, 1), g(256, 1), m(256), v(256), shorter(255);
  const Floats constant(256, 1);
  std::vector<bf16> half(256);
  std::vector<Q8Block> blocks(2);
  CHECK_REFUSED(update(SGD{.lr = -1}, 1, {p, g}), "lr is -1");
  CHECK_REFUSED(update(SGD{}, 0, {p, g}), "step is 0; it must be at least 1");
  CHECK_REFUSED(update(SGD{}, 1, {p}), "grads is missing");
  CHECK_REFUSED(update(SGD{}, 1, {p, shorter}),
                "grads has size 255; it must have the size of params, 256");
  CHECK_REFUSED(update(SGD{}, 1, {p, p}), "grads overlaps params");
  CHECK_REFUSED(update(SGD{}, 1, {std::span(p).first(100), std::span(p).subspan(99, 100)}),
                "overlaps");
  CHECK_REFUSED(update(SGD{}, 1, {p, g, {m}}), "the rule has no such array");
  CHECK_REFUSED(update(SGD{}, 1, {p, constant}, {.zero_grad = true}), "grads is const");
  CHECK_REFUSED(update(SGD{}, 1, {p, g}, {.offset = -1}), "offset is -1");
  CHECK_REFUSED(update(SGD{}, 1, {p, g}, {.grad_scale = -1}), "grad_scale is -1");
  CHECK_REFUSED(update(SGD{}, 1, {half, g}), "master is missing");
  CHECK_REFUSED(update(SGD{}, 1, {{nullptr, 256, Format::f32}, g}), "params is null");
  CHECK_REFUSED(update(Adam{}, 1, {p, g, {m}}), "exp_avg_sq is missing");
  CHECK_REFUSED(update(Adam{}, 1, {p, g, {m, m}}), "exp_avg_sq overlaps exp_avg");
  CHECK_REFUSED(update(Adam{}, 1, {p, g, {m, shorter}}), "exp_avg_sq has size 255");
  CHECK_REFUSED(update(Adagrad{}, 1, {p, g, {half}}), "sum is bf16; it must be f32");
  CHECK_REFUSED(update(Lion{}, 1, {p, g, {blocks}}, {.offset = 64}), "multiple of 128");
  CHECK_REFUSED(update(LAMB{}, 1, {p, g, {m, v}}), "norms is missing");
  CHECK_REFUSED(measure(SGD{}, 1, {p, g}), "one with a norm");
  CHECK(p == constant);
  CHECK(g == constant);
  CHECK(m == Floats(256));
}
