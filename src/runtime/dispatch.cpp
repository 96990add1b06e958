#include "runtime/dispatch.hpp"

#include <array>
#include <atomic>
#include <cstdlib>

#include "schuss/runtime.hpp"
#include "support/check.hpp"

namespace schuss {
namespace detail {
namespace {

struct Target {
  const Kernels* kernels;
  bool (*runs_here)();
};

bool always() { return true; }

#ifdef SCHUSS_WITH_avx2
// The builtin also checks that the operating system saves the wide registers.
bool has_avx2() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("f16c");
}
#endif

#ifdef SCHUSS_WITH_avx512
bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512vl");
}
#endif

constexpr std::array targets{
    Target{&portable_kernels, always},
#ifdef SCHUSS_WITH_avx2
    Target{&avx2_kernels, has_avx2},
#endif
#ifdef SCHUSS_WITH_avx512
    Target{&avx512_kernels, has_avx512},
#endif
#ifdef SCHUSS_WITH_neon
    Target{&neon_kernels, always},
#endif
};

constinit std::atomic<const Kernels*> active{nullptr};

const Kernels* named_target(const char* argument, std::string_view name) {
  for (const Target& target : targets) {
    if (name == target.kernels->name && target.runs_here()) return target.kernels;
  }
  fail(argument, " is \"", name, "\"; this CPU runs ", listed(supported_targets()));
}

const Kernels* first_choice() {
  const char* forced = std::getenv("SCHUSS_TARGET");  // NOLINT(concurrency-mt-unsafe): only read
  if (forced != nullptr && *forced != '\0') return named_target("SCHUSS_TARGET", forced);
  const Kernels* best = &portable_kernels;
  for (const Target& target : targets) best = target.runs_here() ? target.kernels : best;
  return best;
}

}  // namespace

const Kernels& kernels() {
  const Kernels* current = active.load(std::memory_order_relaxed);
  if (current != nullptr) return *current;
  const Kernels* chosen = first_choice();
  // A set_target that got in between wins.
  return active.compare_exchange_strong(current, chosen) ? *chosen : *current;
}

}  // namespace detail

std::string_view version() { return SCHUSS_VERSION_TEXT; }

std::string_view active_target() { return detail::kernels().name; }

std::vector<std::string_view> supported_targets() {
  std::vector<std::string_view> names;
  for (const detail::Target& target : detail::targets) {
    if (target.runs_here()) names.emplace_back(target.kernels->name);
  }
  return names;
}

void set_target(std::string_view name) {
  detail::active = detail::named_target("the target", name);
}

}  // namespace schuss
