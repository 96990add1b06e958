// Which instructions and how many threads schuss uses. Neither changes a result.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "schuss/export.h"

namespace schuss {

/// Of the library that is linked, such as "0.1.0". version.h has that of the headers.
SCHUSS_API std::string_view version();

/// "portable", "avx2", "avx512" or "neon": the best that this CPU runs, unless the environment
/// variable SCHUSS_TARGET or set_target has chosen another.
SCHUSS_API std::string_view active_target();

/// The targets that this CPU runs, slowest first.
SCHUSS_API std::vector<std::string_view> supported_targets();

/// Chooses the target for the whole process, from the next call on.
SCHUSS_API void set_target(std::string_view name);

/// The threads used where none are asked for: OpenMP's setting, held to the CPU affinity and the
/// container's quota unless it comes from OMP_NUM_THREADS.
SCHUSS_API std::int64_t default_threads();

/// A host's thread pool. It calls task(0) to task(count - 1) once each, in any order and on any
/// threads, and returns when all have finished. Tasks do not throw or wait for each other.
using ParallelFor =
    std::function<void(std::int64_t count, const std::function<void(std::int64_t)>& task)>;

}  // namespace schuss
