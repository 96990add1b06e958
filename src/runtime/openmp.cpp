#include "runtime/openmp.hpp"

#include <omp.h>
#include <pthread.h>
#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#endif

#include <algorithm>

#include "simd/float_mode.hpp"

namespace schuss::detail {
namespace {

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

}  // namespace

void Team::barrier() const {
  if (size > 1) {
#pragma omp barrier
  }
}

int openmp_cpus() { return omp_get_num_procs(); }

std::size_t openmp_team_size(int requested, int cpus) {
  if (workers_lost || omp_in_parallel() != 0) return 1;
  const int wanted = requested != 0 ? requested : std::min(cpus, omp_get_max_threads());
  return static_cast<std::size_t>(std::min(wanted, omp_get_thread_limit()));
}

void run_parallel(std::size_t threads, void (*call)(void*, Team), void* body) {
#pragma omp parallel num_threads(static_cast<int>(threads))
  {
    const DefaultFloatMode mode;
    call(body, {static_cast<std::size_t>(omp_get_thread_num()),
                static_cast<std::size_t>(omp_get_num_threads())});
  }
}

}  // namespace schuss::detail
