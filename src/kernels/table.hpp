// All that crosses between generic code and a target: plain structs and function pointers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/linear_table.hpp"
#include "rules/definition.hpp"
#include "rules/recipe.hpp"
#include "schuss/rules.hpp"
#include "schuss/update.hpp"

namespace schuss::detail {

/// A tensor's arrays, already checked. Absent ones are null.
struct Operands {
  std::size_t size = 0;
  void* params = nullptr;
  void* grads = nullptr;
  std::array<void*, max_state_arrays> state{};
  Format param_format = Format::f32;
  Format grad_format = Format::f32;
  /// As asked for. StateArray::format gives each array's own.
  Format state_format = Format::f32;
  Format copy_format = Format::bf16;
  bool bounded = false;

  /// Null for 16-bit parameters means stochastic rounding.
  void* master = nullptr;
  void* copy = nullptr;
  void* average = nullptr;
  double average_gain = 0;
  /// The lower and the upper bound: arrays in the parameters' format, or else numbers.
  std::array<const void*, 2> bound_arrays{};
  std::array<double, 2> bounds{};
  std::uint64_t noise_key = 0;
  /// The index of element 0 in its tensor.
  std::size_t offset = 0;
};

/// Sums of squares are taken in chunks of this many elements, which are then added in order.
inline constexpr std::size_t chunk_size = 4096;

[[gnu::always_inline]] inline void operator+=(SumsOfSquares& total, const SumsOfSquares& part) {
  total.direction += part.direction;
  total.params += part.params;
}

/// Of gradients as they are, and once they are scaled and clamped.
struct ClampedSquares {
  double raw, clamped;
};

/// Each kernel works on elements [begin, end). With q8 state, `begin` is at a block's border.
struct Kernels {
  const char* name;
  /// Returns the number of elements that the guard held back. `next` is what the caller will
  /// step after this, to prefetch.
  std::size_t (*update)(const Operands&, const Recipe&, std::size_t begin, std::size_t end,
                        const Operands& next);
  SumsOfSquares (*measure)(const Operands&, const Recipe&, std::size_t begin, std::size_t end);
  double (*sum_of_squares)(const void* data, Format, std::size_t begin, std::size_t end);
  /// Reads the gradients alone, and so leaves out coupled decay.
  ClampedSquares (*clamped_squares)(const Operands&, const Recipe&, std::size_t begin,
                                    std::size_t end);
  /// Writes the 16-bit copy of the parameters.
  void (*refresh_copy)(const Operands&);
  /// 16-bit parameters in full precision, which their master has.
  void (*decode_params)(const Operands&, float* values);
  void (*decode_state)(const Operands&, std::size_t array, const StateArray&, float* values);
  void (*encode_q8)(const float* values, std::size_t size, Storage, Q8Block* blocks);
  /// sum = a + b, where `sum` may be `a`. They are floats or doubles, and `b` may be narrower.
  void (*add)(void* sum, const void* a, Format, const void* b, Format b_format, std::size_t size);
  /// sum += scale * values
  void (*add_scaled)(float* sum, float scale, const float* values, std::size_t size);
  LinearKernels linear;
};

extern const Kernels portable_kernels;
extern const Kernels avx2_kernels;
extern const Kernels avx512_kernels;
extern const Kernels neon_kernels;

}  // namespace schuss::detail
