// The library inside a host: its memory, floating-point mode, threads and forks.

#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <thread>

#include "allocations.hpp"
#include "support.hpp"

using namespace schuss;
using namespace test;

namespace {

constexpr std::size_t parallel_size = 100000;

/// Three steps that are worth two threads, with subnormals and a NaN on the way.
std::string run(const Floats& start, const Floats& gradient, std::int64_t threads) {
  Floats params = start;
  Optimizer optimizer(Adam{.lr = 0.1}, {.threads = threads});
  optimizer.add("w", params, gradient);
  for (int step = 0; step < 3; ++step) optimizer.step();
  return bytes_of(params) + state_bytes(optimizer);
}

struct Problem {
  Floats start = random_values(parallel_size, 1);
  Floats gradient = random_values(parallel_size, 2);
  std::string expected;

  Problem() {
    for (const std::size_t i : {std::size_t{3}, parallel_size - 30}) {
      start[i] = 1e-40F;
      gradient[i] = 0;
      gradient[i + 1] = not_a_number;
    }
    expected = run(start, gradient, 1);
  }
  bool solved_on(std::int64_t threads) const { return run(start, gradient, threads) == expected; }
};

/// Rounding, flushing and trapping, as the control register has them.
std::uint64_t float_mode() {
#if defined(__x86_64__)
  return __builtin_ia32_stmxcsr();
#else
  std::uint64_t fpcr = 0;
  asm volatile("mrs %0, fpcr" : "=r"(fpcr));
  return fpcr;
#endif
}

void set_float_mode(std::uint64_t mode) {
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode));
#else
  asm volatile("msr fpcr, %0" : : "r"(mode));
#endif
}

#if defined(__x86_64__)
constexpr std::uint64_t hostile_mode = 0xDF40;  // Flushes, rounds up, and traps on NaN.
#else
constexpr std::uint64_t hostile_mode = 0x1400000;  // Flushes and rounds up.
#endif

}  // namespace

TEST_CASE("update and a steady-state step allocate nothing") {
  for (const std::string& form : rule_forms()) {
    INFO(form);
    Model model(parse_rule(form), Floats(parallel_size, 1), {.state = StateFormat::q8}, {},
                {.threads = 2});
    Floats other(parallel_size, 1);
    model.optimizer.step();
    const Allocations used = allocations_in([&] {
      model.optimizer.set_lr(0.01);
      model.optimizer.set_gradient("w", other);
      model.optimizer.step({.max_norm = 1, .zero_grad = true});
      model.optimizer.set_gradient("w", {});
      model.optimizer.step();
    });
    CHECK(used.calls == 0);
  }
  Floats p(100), g(100), m(100), v(100);
  CHECK(allocations_in([&] { update(NAdam{}, 7, {p, g, {m, v}}); }).calls == 0);
  CHECK(allocations_in([&] { p.resize(1000); }).calls == 1);
}

TEST_CASE("the host's floating-point mode neither matters nor changes") {
  const Problem problem;
  on_every_target([&] {
    const std::uint64_t original = float_mode();
    std::array<std::uint64_t, 2> after{hostile_mode, hostile_mode};
    // Also outside the regions: LLVM's runtime hands the caller's mode to each region's threads.
    set_float_mode(hostile_mode);
#pragma omp parallel num_threads(2)
    set_float_mode(hostile_mode);
    const bool solved = problem.solved_on(2);
#pragma omp parallel num_threads(2)
    {
      after.at(static_cast<std::size_t>(omp_get_thread_num())) = float_mode();
      set_float_mode(original);
    }
    set_float_mode(original);
    CHECK(solved);
    CHECK(after[0] == hostile_mode);
    CHECK(after[1] == hostile_mode);
  });
}

TEST_CASE("OpenMP's settings stay as the host made them") {
  const int before = omp_get_max_threads();
  omp_set_num_threads(5);
  CHECK(Problem().solved_on(3));
  CHECK(omp_get_max_threads() == 5);
  omp_set_num_threads(1);
  CHECK(default_threads() == 1);
  omp_set_num_threads(before);
}

TEST_CASE("a step works inside the host's parallel region, and on the host's threads") {
  const Problem problem;
  bool solved = true;
#pragma omp parallel num_threads(2) reduction(&& : solved)
  solved = problem.solved_on(2);
  CHECK(solved);

  bool other_solved = false;
  std::thread other([&] { other_solved = problem.solved_on(2); });
  CHECK(problem.solved_on(2));
  other.join();
  CHECK(other_solved);
}

TEST_CASE("a step works after fork") {
  const Problem problem;
  REQUIRE(problem.solved_on(2));
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // A hang becomes a failure.
    _exit(problem.solved_on(2) ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}
