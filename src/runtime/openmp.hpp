// All that schuss asks of OpenMP. A build links either openmp.cpp or no_openmp.cpp.
#pragma once

#include <cstddef>

namespace schuss::detail {

/// One thread's view of a parallel region.
struct Team {
  std::size_t rank = 0;
  std::size_t size = 1;

  void barrier() const;
};

/// The CPUs in this process's affinity mask.
int openmp_cpus();

/// The size of a team that starts now: `requested`, or if that is 0 OpenMP's setting held to
/// `cpus`. Is 1 inside the host's parallel region, and in a forked child that cannot use OpenMP.
std::size_t openmp_team_size(int requested, int cpus);

void run_parallel(std::size_t threads, void (*call)(void*, Team), void* body);

}  // namespace schuss::detail
