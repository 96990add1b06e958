#include "runtime/team.hpp"

#include <omp.h>
#include <pthread.h>
#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "runtime/cpu_quota.hpp"
#include "schuss/runtime.hpp"
#include "simd/float_mode.hpp"
#include "support/check.hpp"

namespace schuss {
namespace detail {
namespace {

constexpr int max_threads = 4096;

// A forked child has none of its parent's threads, but GNU OpenMP would wait for them for ever.
// Both flags are written only around a fork.
constinit thread_local bool forked_with_threads = false;
constinit bool workers_lost = false;

void before_fork() {
#if __has_include(<sys/single_threaded.h>)
  forked_with_threads = __libc_single_threaded == 0;
#else
  forked_with_threads = true;
#endif
}

void in_child() { workers_lost = workers_lost || forked_with_threads; }

// At load time, because the host may use OpenMP and fork before it first calls schuss.
[[gnu::constructor]] void watch_for_forks() { pthread_atfork(before_fork, nullptr, in_child); }

int usable_cpus() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): only read
  if (const char* set = std::getenv("OMP_NUM_THREADS"); set != nullptr && *set != '\0')
    return max_threads;
  static const int quota = cpu_quota().value_or(max_threads);
  return std::min(quota, omp_get_num_procs());
}

}  // namespace

void Team::barrier() const {
  if (size > 1) {
#pragma omp barrier
  }
}

ThreadBudget::ThreadBudget(std::int64_t requested) : requested_(static_cast<int>(requested)) {
  check_count("threads", requested, 0, max_threads);
  if (requested == 0) usable_cpus_ = usable_cpus();
}

std::size_t ThreadBudget::now() const {
  if (workers_lost || omp_in_parallel() != 0) return 1;
  const int wanted = requested_ != 0 ? requested_ : std::min(usable_cpus_, omp_get_max_threads());
  return static_cast<std::size_t>(std::min(wanted, omp_get_thread_limit()));
}

void run_parallel(std::size_t threads, void (*call)(void*, Team), void* body) {
#pragma omp parallel num_threads(static_cast <int>(threads))
  {
    const DefaultFloatMode mode;
    call(body, {static_cast<std::size_t>(omp_get_thread_num()),
                static_cast<std::size_t>(omp_get_num_threads())});
  }
}

}  // namespace detail

std::int64_t default_threads() { return static_cast<std::int64_t>(detail::ThreadBudget(0).now()); }

}  // namespace schuss
