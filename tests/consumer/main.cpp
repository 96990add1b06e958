#include <bit>
#include <cstdint>
#include <cstdlib>
#include <schuss/schuss.hpp>
#include <vector>

#ifdef _OPENMP
#error "linking schuss must not turn OpenMP on in its parent's code"
#endif

int main() {
  std::vector<float> weights(100000, 1);
  std::vector<float> grads(weights.size(), 2);
  // The guard must survive a parent that builds with -ffast-math.
  grads.front() = std::bit_cast<float>(std::uint32_t{0x7FC00000});

  schuss::Optimizer optimizer(schuss::AdamW{.lr = 0.25, .weight_decay = 0});
  optimizer.add("weights", weights, grads);
  const bool skipped = optimizer.step({.max_norm = 1}).skipped;
  const bool guarded = optimizer.step().nonfinite == 1 && weights.front() == 1;
  const bool stepped = weights.back() > 0.749F && weights.back() < 0.751F;
  return skipped && guarded && stepped ? EXIT_SUCCESS : EXIT_FAILURE;
}
