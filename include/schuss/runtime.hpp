// Which instructions and how many threads schuss uses. Neither changes a result.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace schuss {

/// "portable", "avx2", "avx512" or "neon": the best that this CPU runs, unless the environment
/// variable SCHUSS_TARGET or set_target has chosen another.
std::string_view active_target();

/// The targets that this CPU runs, slowest first.
std::vector<std::string_view> supported_targets();

/// Chooses the target for the whole process, from the next call on.
void set_target(std::string_view name);

/// The threads used where none are asked for: OpenMP's setting, held to the CPU affinity and the
/// container's quota unless it comes from OMP_NUM_THREADS.
std::int64_t default_threads();

}  // namespace schuss
