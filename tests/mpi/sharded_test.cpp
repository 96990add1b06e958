#include <sys/resource.h>

#include <csignal>
#include <deque>
#include <thread>

#include "ranks.hpp"

using namespace schuss;
using namespace test;

namespace {

const std::vector<std::size_t> sizes{1200, 3, 0, 651};

/// Multiples of 1/8, whose sums are exact in any order and every format.
Floats gradient_of(std::size_t rank, std::size_t step, std::size_t tensor) {
  Floats values = random_values(sizes[tensor], 100 * step + 10 * rank + tensor, 8);
  for (float& value : values) value = std::round(value) / 8;
  return values;
}

/// A model under either optimizer. Five ranks' gradients are dealt out among those that there are.
template <class AnyOptimizer>
struct Net {
  Net(AnyOptimizer own, const Mix& mix, std::size_t my_rank = 0, std::size_t ranks = 1)
      : optimizer(std::move(own)), rank(my_rank), rank_count(ranks) {
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      optimizer.add(std::to_string(i),
                    params.emplace_back(mix.params, random_values(sizes[i], i)).view(),
                    grads.emplace_back(mix.grads, Floats(sizes[i])).view(),
                    {.state = mix.state,
                     .rounding = mix.rounding,
                     .lower = -0.95,
                     .average_decay = i == 0 ? 0.5 : 0,
                     .row_size = 3});
    }
  }

  void set_gradients(std::size_t step) {
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      Floats sum(sizes[i]);
      for (std::size_t part = rank; part < 5; part += rank_count)
        std::ranges::transform(sum, gradient_of(part, step, i), sum.begin(), std::plus());
      grads[i].assign(sum);
    }
  }
  StepResult step(std::size_t number, const StepOptions& options = {}) {
    set_gradients(number);
    return optimizer.step(options);
  }
  Floats values() const {
    Floats all;
    for (const AnyArray& array : params) std::ranges::copy(array.values(), std::back_inserter(all));
    return all;
  }

  AnyOptimizer optimizer;
  std::size_t rank;
  std::size_t rank_count;
  std::deque<AnyArray> params;
  std::deque<AnyArray> grads;
};

Net<mpi::ShardedOptimizer> sharded(const Rule& rule, const Mix& mix = {},
                                   MPI_Comm comm = MPI_COMM_WORLD) {
  return {mpi::ShardedOptimizer(comm, rule, {.reduction = Reduction::sum, .bucket = 100}), mix,
          my_rank(comm), rank_count(comm)};
}

}  // namespace

TEST_CASE("every rule and format has the bits of one process") {
  const std::vector<Mix> mixes = format_mixes();
  std::size_t turn = 0;
  for (const std::string& form : rule_forms()) {
    for (std::size_t i = turn++ % 3; i < mixes.size(); i += 3) {
      INFO(form, " ", mixes[i].name);
      const Rule rule = parse_rule(form + " lr=0.01 weight_decay=0.125");
      auto together = sharded(rule, mixes[i]);
      Net alone(Optimizer(rule), mixes[i]);
      for (std::size_t step = 0; step < 3; ++step) {
        const StepOptions options{.max_norm = step == 1 ? 20.0 : 0,
                                  .max_value = step % 3 == 0 ? 0 : 0.5};
        const StepResult result = together.step(step, options);
        const StepResult expected = alone.step(step, options);
        CHECK((step != 1 || result.grad_norm == expected.grad_norm));
        together.optimizer.set_lr_factor(0.5);
        alone.optimizer.set_lr_factor(0.5);
      }
      together.optimizer.eval();
      alone.optimizer.eval();
      // Norms of the parameters differ in the last bits of a double, which floats nearly never see.
      const Floats values = together.values();
      CHECK(largest_difference(values, alone.values()) <=
            (mixes[i].params == Format::f64 ? 1e-7 : 0));
      CHECK(same_on_all_ranks(bytes_of(values)));
    }
  }
}

TEST_CASE("each rank holds its share of the state, and the step follows the mean") {
  constexpr std::size_t size = 300001;
  Floats params(size), grads(size, static_cast<float>(my_rank())), one(1), one_grad(1, 1);
  std::vector<bf16> copy(size);
  mpi::ShardedOptimizer optimizer(MPI_COMM_WORLD, Momentum{.lr = 2}, {.threads = 2});
  optimizer.add("w", params, grads, {.copy = copy});
  optimizer.add("idle", one, one_grad);
  optimizer.set_gradient("idle", {});
  optimizer.step({.zero_grad = true});
  const auto expected = -static_cast<float>(rank_count() - 1);
  CHECK(largest_difference(params, Floats(size, expected)) < 1e-6);
  CHECK((static_cast<float>(copy.front()) == expected &&
         static_cast<float>(copy.back()) == expected));
  CHECK((grads == Floats(size) && one[0] == 0 && optimizer.step_count("idle") == 0));
  const mpi::Shard shard = optimizer.shard("w");
  CHECK(optimizer.state_view("w", "momentum_buffer").size() == shard.end - shard.begin);
  CHECK(shard.end - shard.begin <= size / rank_count() + 128);
  CHECK(shard.begin % 128 == 0);

  mpi::ShardedOptimizer tiny(MPI_COMM_WORLD, LAMB{.lr = 1});
  tiny.add("one", one, one_grad);
  tiny.step();
  CHECK(one[0] == within(1e-5, -1));
}

TEST_CASE("a bad gradient on one rank is skipped or held back on all") {
  auto net = sharded(Adam{});
  const Floats before = net.values();
  LossScaler scaler;
  const auto spoil = [&] {
    net.set_gradients(0);
    if (is_last_rank()) {
      net.grads[0].set(0, inf);
      net.grads[3].set(650, not_a_number);
    }
  };
  for (const StepOptions& options : {StepOptions{.zero_grad = true, .scaler = &scaler},
                                     StepOptions{.zero_grad = true, .global_norm = inf}}) {
    spoil();
    const StepResult result = net.optimizer.step(options);
    CHECK((result.skipped && result.nonfinite == 2 && net.optimizer.step_count(0) == 0));
    CHECK((net.values() == before && net.grads[3].values() == Floats(651)));
  }
  CHECK(scaler.scale() == 32768);
  spoil();
  CHECK(net.optimizer.step().nonfinite == 2);
  CHECK((net.values().back() == before.back() && net.values() != before));
}

TEST_CASE("a checkpoint of all ranks resumes on fewer and in one process") {
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, static_cast<int>(my_rank() % 2), 0, &half);
  const Mix mix{"", Format::bf16, Format::bf16, Format::q8};
  for (const Rule& rule : {Rule(NAdam{}), Rule(RowWiseAdagrad{}), Rule(ScheduleFreeAdamW{})}) {
    const SharedFolder folder;
    auto all = sharded(rule, mix);
    Net alone(Optimizer(rule), mix);
    for (std::size_t step = 0; step < 3; ++step) {
      all.step(step);
      alone.step(step);
    }
    all.optimizer.eval();
    alone.optimizer.eval();
    all.optimizer.save(folder / "run", {.note = "3"});
    CHECK(read_file(folder / "run") == saved(alone.optimizer, {.note = "3"}));

    auto fewer = sharded(rule, mix, half);
    CHECK(fewer.optimizer.load(folder / "run") == "3");
    alone.optimizer.train();
    fewer.step(3);
    alone.step(3);
    CHECK(fewer.values() == alone.values());
  }
  MPI_Comm_free(&half);
}

TEST_CASE("a save that fails halfway leaves the last one whole") {
  const SharedFolder folder;
  Floats params(1 << 20), grads(1 << 20, 1);
  mpi::ShardedOptimizer optimizer(MPI_COMM_WORLD, Adam{});
  optimizer.add("w", params, grads);
  optimizer.save(folder / "run");
  optimizer.step();
  rlimit before{};
  REQUIRE((getrlimit(RLIMIT_FSIZE, &before) == 0 && std::signal(SIGXFSZ, SIG_IGN) != SIG_ERR));
  const rlimit room{7 << 20, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &room);
  CHECK_REFUSED(optimizer.save(folder / "run"), "File too large");
  setrlimit(RLIMIT_FSIZE, &before);
  CHECK_REFUSED(optimizer.load(folder / (is_last_rank() ? "absent" : "run")), "No such file");
  CHECK(optimizer.step_count("w") == 1);
  optimizer.load(folder / "run");
  CHECK((optimizer.step_count("w") == 0 && params == Floats(1 << 20)));
}

TEST_CASE("ranks that disagree, or one that is refused, give all an error and change nothing") {
  auto net = sharded(Adam{});
  Floats more(4), more_grads(4);
  CHECK_REFUSED(net.optimizer.add("more", more, more_grads, {.state = StateFormat::f64}),
                "state is f64");
  CHECK_REFUSED(net.optimizer.set_rule(Adam{.lr = is_last_rank() ? -1.0 : 1}), "lr is -1");
  CHECK_REFUSED(
      net.optimizer.add("more", more, std::span(more_grads).first(is_last_rank() ? 3 : 4)),
      "grads has size 3");
  CHECK_REFUSED(net.optimizer.load(Folder() / "absent"), "No such file");
  net.optimizer.add("more", more, more_grads);
  net.step(0);
  const Floats before = net.values();
  CHECK_REFUSED(net.optimizer.add("more", more, more_grads), "add must come before");
  if (rank_count() == 1) return;
  const double odd = is_last_rank() ? 2 : 1;
  CHECK_REFUSED(sharded(Adam{.lr = odd}), "has Adam lr=2");
  CHECK_REFUSED(
      sharded(Adam{}).optimizer.add("more", std::span(more).first(is_last_rank() ? 3 : 4), {}),
      "has tensor \"more\" of 3");
  auto unlike = sharded(Adam{});
  unlike.params[1].set(0, static_cast<float>(odd));
  CHECK_REFUSED(unlike.step(0), "\"1\" with values that hash to");
  CHECK_REFUSED(net.optimizer.set_lr(odd), "has set_lr to 2");
  CHECK_REFUSED(net.step(1, {.max_norm = odd}), "has max_norm 2");
  net.optimizer.set_gradient("1", is_last_rank() ? MutableArray() : net.grads[1].view());
  CHECK_REFUSED(net.step(1), "has gradient of \"1\" absent");
  CHECK(net.values() == before);
}

TEST_CASE("a thread that may not call MPI is refused") {
  mpi::ShardedOptimizer optimizer(MPI_COMM_WORLD, SGD{});
  int level = 0;
  MPI_Query_thread(&level);
  if (level > MPI_THREAD_FUNNELED) return;
  std::thread([&] { CHECK_REFUSED(optimizer.step(), "needs MPI_THREAD_SERIALIZED"); }).join();
}
