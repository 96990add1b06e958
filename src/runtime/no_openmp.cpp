// Stands in for openmp.cpp: every team is the calling thread.
#include "runtime/openmp.hpp"

namespace schuss::detail {

void Team::barrier() const {}

int openmp_cpus() { return 1; }

std::size_t openmp_team_size(int, int) { return 1; }

void run_parallel(std::size_t, void (*call)(void*, Team), void* body) { call(body, {}); }

}  // namespace schuss::detail
