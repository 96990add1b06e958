// The functions behind a target's Kernels.
#pragma once

#include "kernels/conversions.hpp"
#include "kernels/dense_rows.hpp"
#include "kernels/links.hpp"
#include "kernels/passes.hpp"
#include "kernels/reduce.hpp"
#include "kernels/sparse_rows.hpp"
#include "kernels/table.hpp"

namespace schuss::detail {
namespace {

inline double sum_range_of_squares(const void* data, Format format, std::size_t begin,
                                   std::size_t end) {
  return with_format<double>(format, [&](auto stored) {
    return sum_of_squares(element<Item<stored>>(data, begin), end - begin);
  });
}

inline ClampedSquares sum_range_of_clamped(const Operands& operands, const Recipe& recipe,
                                           std::size_t begin, std::size_t end) {
  const auto in = [&]<class T>(T) {
    return with_format<T>(operands.grad_format, [&](auto stored) {
      return clamped_squares<T>(element<Item<stored>>(operands.grads, begin), end - begin, recipe);
    });
  };
  return operands.param_format == Format::f64 ? in(double()) : in(float());
}

inline void encode_q8(const float* values, std::size_t size, Storage storage, Q8Block* blocks) {
  encode_state(values, 0, 0, {nullptr, storage},
               {.size = size, .state = {blocks}, .state_format = Format::q8});
}

inline void forward(const LinearShape& shape, const SampleBlock& block, const SampleBlock& next,
                    const float* weights, float* logits) {
  (shape.sparse ? forward_sparse : forward_dense)(shape, block, next, weights, logits);
}

inline bool backward(const LinearShape& shape, const SampleBlock& block, const SampleBlock& next,
                     const float* errors, float* grad, bool overwrite) {
  if (shape.sparse) return backward_sparse(shape, block, errors, grad);
  backward_dense(shape, block, next, errors, grad, overwrite);
  return true;
}

constexpr Kernels make_kernels(const char* name) {
  return {name,
          update_range,
          measure_range,
          sum_range_of_squares,
          sum_range_of_clamped,
          write_copy,
          decode_params,
          decode_state,
          encode_q8,
          add,
          add_scaled,
          {forward, link_block, predict_block, backward}};
}

}  // namespace
}  // namespace schuss::detail
