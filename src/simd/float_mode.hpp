#pragma once

#include <cfenv>
#include <cstdint>

namespace schuss::detail {

/// Holds this thread in IEEE's default mode (round to nearest, subnormals kept, no traps) and
/// then gives the host back its own mode and flags. Results must not depend on the host's mode,
/// and the non-finite guard must not trap.
class DefaultFloatMode {
 public:
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

#if defined(__x86_64__)
  // <cfenv> also saves the x87 unit, which takes longer than a small step.
  DefaultFloatMode() : host_(read()) {
    if ((host_ & ~flags) != all_masked) write(all_masked);
  }
  ~DefaultFloatMode() {
    if (read() != host_) write(host_);
  }

 private:
  static constexpr std::uint32_t flags = 0x3F;
  static constexpr std::uint32_t all_masked = 0x1F80;

  // The clobbers keep the compiler from moving work across a change of mode.
  static std::uint32_t read() {
    std::uint32_t mxcsr = 0;
    asm volatile("stmxcsr %0" : "=m"(mxcsr) : : "memory");
    return mxcsr;
  }
  static void write(std::uint32_t mxcsr) { asm volatile("ldmxcsr %0" : : "m"(mxcsr) : "memory"); }

  std::uint32_t host_;
#else
  DefaultFloatMode() {
    std::fegetenv(&host_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&host_); }

 private:
  std::fenv_t host_{};
#endif
};

}  // namespace schuss::detail
