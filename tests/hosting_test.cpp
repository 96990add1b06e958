// Steps on the host's own threads, and tensor by tensor.
#include <cfenv>
#include <thread>

#include "allocations.hpp"
#include "support.hpp"

using namespace schuss;
using namespace test;

namespace {

using Task = std::function<void(std::int64_t)>;

void backwards(std::int64_t count, const Task& task) {
  while (count-- > 0) task(count);
}

void on_new_threads(std::int64_t count, const Task& task) {
  std::vector<std::jthread> threads;
  for (std::int64_t index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      std::fesetround(FE_UPWARD);
      task(index);
    });
  }
}

/// Tensors in several formats that are worth a few threads, one with a sparse gradient.
struct Network {
  Network(const Rule& rule, const OptimizerOptions& options) : optimizer(rule, options) {
    optimizer.add("large", large, large_grads);
    optimizer.add("compact", compact, compact_grads, {.state = StateFormat::q8});
    optimizer.add("table", table, {}, {.row_size = 10});
    optimizer.set_sparse_gradient("table", rows, row_grads);
  }

  std::string bytes() const {
    return bytes_of(large) + bytes_of(compact) + bytes_of(table) + bytes_of(large_grads) +
           state_bytes(optimizer);
  }

  Floats large = random_values(150001, 1), large_grads = random_values(150001, 2);
  std::vector<bf16> compact = random_values<bf16>(9001, 3),
                    compact_grads = random_values<bf16>(9001, 4);
  Floats table = random_values(1000, 5), row_grads = random_values(40, 6);
  std::vector<std::int32_t> rows{7, 99, 7, 0};
  Optimizer optimizer;
};

std::string whole_steps(const Rule& rule, const OptimizerOptions& options) {
  Network network(rule, options);
  Optimizer& optimizer = network.optimizer;
  optimizer.step();
  std::vector<double> results{optimizer.sum_of_squares(),
                              optimizer.step({.max_norm = 1, .max_value = 0.003}).grad_norm};
  network.large_grads.back() = inf;
  results.push_back(static_cast<double>(optimizer.step().nonfinite));
  CHECK(optimizer.step({.max_norm = 1, .zero_grad = true}).skipped);
  return network.bytes() + bytes_of(results);
}

}  // namespace

TEST_CASE("a host's pool gives the same bits, however it runs the tasks") {
  for (const Rule& rule : all_rules()) {
    INFO(std::string(rule_name(rule)));
    const std::string expected = whole_steps(rule, {.threads = 1});
    std::int64_t most_tasks = 0;
    const auto counting = [&](std::int64_t count, const Task& task) {
      most_tasks = std::max(most_tasks, count);
      backwards(count, task);
    };
    CHECK(whole_steps(rule, {.threads = 3, .parallel_for = counting}) == expected);
    CHECK(most_tasks == 3);
    CHECK(whole_steps(rule, {.threads = 2, .parallel_for = on_new_threads}) == expected);
  }
}

TEST_CASE("steps on a pool and of one tensor allocate nothing") {
  Network network(LAMB{}, {.threads = 4, .parallel_for = backwards});
  network.optimizer.step();
  const Allocations used = allocations_in([&] {
    network.optimizer.step({.max_norm = 1});
    for (int tensor = 0; tensor < 3; ++tensor) network.optimizer.step_tensor(tensor);
  });
  CHECK(used.calls == 0);
}

TEST_CASE("a pool that is of no size, or drops its tasks, is refused") {
  CHECK_REFUSED(Optimizer(SGD{}, {.parallel_for = backwards}), "it must be the size of the pool");
  Network network(Adam{}, {.threads = 2, .parallel_for = [](std::int64_t, const Task&) {}});
  CHECK_REFUSED(network.optimizer.step(), "parallel_for ran 0 of 2 tasks");
  CHECK(network.optimizer.step_count("large") == 0);
}

TEST_CASE("tensors stepped one by one, even at the same time, get the bits of a whole step") {
  for (const Rule& rule : all_rules()) {
    if (std::holds_alternative<NormalizedSGD>(rule)) continue;
    INFO(std::string(rule_name(rule)));
    Network whole(rule, {});
    Network in_turn(rule, {.threads = 2});
    Network at_once(rule, {.threads = 1});
    for (const StepOptions& options :
         {StepOptions{}, StepOptions{.zero_grad = true, .max_value = 0.5}}) {
      whole.optimizer.step(options);
      backwards(3, [&](std::int64_t tensor) { in_turn.optimizer.step_tensor(tensor, options); });
      on_new_threads(3,
                     [&](std::int64_t tensor) { at_once.optimizer.step_tensor(tensor, options); });
    }
    CHECK(in_turn.bytes() == whole.bytes());
    CHECK(at_once.bytes() == whole.bytes());
    CHECK(at_once.optimizer.step_count("table") == 2);
  }
}

TEST_CASE("a step of one tensor refuses what needs every gradient") {
  Network network(Adam{}, {});
  Optimizer& optimizer = network.optimizer;
  const std::string before = network.bytes();
  LossScaler scaler;
  for (const StepOptions& options :
       {StepOptions{.max_norm = 1}, StepOptions{.loss_scale = 2}, StepOptions{.scaler = &scaler},
        StepOptions{.skip_nonfinite = true}, StepOptions{.global_norm = 1}}) {
    CHECK_REFUSED(optimizer.step_tensor("large", options), "needs every gradient first");
  }
  optimizer.set_gradient("table", std::span(network.large_grads).first(1000));
  CHECK_REFUSED(optimizer.step_tensor("table"), "overlaps the grads of \"large\"");
  optimizer.set_gradient("table", {});
  CHECK_REFUSED(optimizer.step_tensor("table"), "grads is missing");
  CHECK(network.bytes() == before);
  CHECK_REFUSED(Network(NormalizedSGD{}, {}).optimizer.step_tensor(0),
                "NormalizedSGD needs every gradient");
}

TEST_CASE("state in the host's arrays moves from one optimizer to the next with the same bits") {
  const Rule rule = NAdam{.lr = 0.1};
  Model own(rule, Floats(300, 1), {"", Format::bf16, Format::f32, Format::q8});
  std::vector<bf16> params(300, bf16(1));
  std::vector<Q8Block> m(3), v(3);
  std::vector<std::int16_t> master(300);
  const TensorOptions options{.host_state = HostState{{m, v}, master}};
  History history{};
  for (std::int64_t step = 0; step < 5; ++step) {
    const Floats grads = random_values(300, static_cast<std::size_t>(step));
    Optimizer optimizer(rule);
    Floats other(300);
    optimizer.add("w", params, grads, options);
    CHECK_REFUSED(optimizer.add("x", other, {}, {.host_state = HostState{{m, v}}}),
                  "state overlaps the state of \"w\"");
    CHECK_REFUSED(optimizer.set_step_count("w", -1), "the step count is -1");
    optimizer.set_step_count("w", step, history);
    optimizer.step();
    history = optimizer.history("w");
    own.step(grads);
  }
  CHECK(bytes_of(params) + bytes_of(m) + bytes_of(v) + bytes_of(master) == own.bytes());
}

TEST_CASE("const gradients may overlap each other, and nothing that is written") {
  Floats a(4), b(4), shared(4, 1);
  Optimizer optimizer(SGD{.lr = 1});
  optimizer.add("a", a, std::as_const(shared));
  optimizer.add("b", b, std::as_const(shared));
  optimizer.step();
  CHECK((a == Floats(4, -1) && b == a));
  optimizer.set_gradient("b", shared);
  CHECK_REFUSED(optimizer.step(), "tensor \"a\": grads overlaps the grads of \"b\"");
  optimizer.set_gradient("b", {});
  optimizer.add("c", shared, {});
  CHECK_REFUSED(optimizer.step(), "tensor \"a\": grads overlaps the params of \"c\"");
}

TEST_CASE("q8 arrays convert from and to floats") {
  on_every_target([] {
    for (const std::size_t array : {0U, 1U}) {
      Floats values = random_values(1000, 1), back(1000), again(1000);
      for (float& value : values) value = array == 0 ? value : value * value;
      std::vector<Q8Block> blocks(8);
      encode_q8(Adam{}, array, values, blocks);
      decode_q8(Adam{}, array, blocks, back);
      CHECK(largest_difference(values, back) < 0.07);
      CHECK(std::abs(mean(values) - mean(back)) < 2e-3);
      encode_q8(Adam{}, array, back, blocks);
      decode_q8(Adam{}, array, blocks, again);
      CHECK(largest_difference(back, again) < 1e-6);
    }
  });
  std::vector<Q8Block> block(1);
  CHECK_REFUSED(encode_q8(Adam{}, 1, Floats{-1}, block), "exp_avg_sq is -1");
  CHECK_REFUSED(encode_q8(Adam{}, 0, Floats(129), block), "blocks has size 1");
  CHECK_REFUSED(encode_q8(Adagrad{}, 0, Floats(1), block), "array is 0");
}

TEST_CASE("parameters may lie at any address, as in a mapped file") {
  on_every_target([] {
    for_every_mix([](const Mix& mix) {
      const TensorOptions options{
          .state = mix.state, .rounding = mix.rounding, .average_decay = 0.5};
      Model aligned(LAMB{.lr = 0.1}, random_values(301, 1), mix, options);
      std::string file = "#" + bytes_of(aligned.params.view());
      Optimizer optimizer(LAMB{.lr = 0.1});
      optimizer.add("w", {&file[1], 301, mix.params}, aligned.grads.view(), options);
      aligned.step(random_values(301, 2));
      optimizer.step();
      CHECK(file.substr(1) + state_bytes(optimizer) == aligned.bytes());
    });
  });
  std::vector<double> room(4);
  Floats params(4);
  const ArrayView odd(reinterpret_cast<char*>(room.data()) + 1, 4, Format::f32);
  CHECK_REFUSED(update(SGD{}, 1, {params, odd}), "grads is misaligned");
}
