// The only use of OpenMP.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace schuss::detail {

/// One thread's view of a parallel region.
struct Team {
  std::size_t rank = 0;
  std::size_t size = 1;

  void barrier() const;
};

/// Where part `part` of `parts` even parts of `total` begins. Does not overflow.
constexpr std::size_t share_begin(std::size_t total, std::size_t part, std::size_t parts) {
  return total / parts * part + total % parts * part / parts;
}

/// How many threads to use: as many as were asked for, or the default.
class ThreadBudget {
 public:
  /// 0 asks for the default.
  explicit ThreadBudget(std::int64_t requested);

  /// Is 1 inside the host's parallel region, and in a forked child that cannot use OpenMP.
  std::size_t now() const;

 private:
  int requested_;
  int usable_cpus_ = 0;
};

void run_parallel(std::size_t threads, void (*call)(void*, Team), void* body);

/// Runs body(team) on up to `threads` threads; OpenMP may grant fewer. The body must not throw.
/// Workers run in the default floating-point mode, which the caller must already be in.
template <class Body>
void run_team(std::size_t threads, Body&& body) {
  if (threads <= 1) return body(Team{});
  run_parallel(
      threads,
      [](void* erased, Team team) { (*static_cast<std::remove_reference_t<Body>*>(erased))(team); },
      &body);
}

}  // namespace schuss::detail
