// Checks a tensor's arrays against each other and its rule, for `update` and Optimizer alike.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/table.hpp"
#include "rules/definition.hpp"
#include "schuss/update.hpp"

namespace schuss::detail {

/// The addresses that an array covers.
struct Extent {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  bool empty() const { return begin == end; }
  bool overlaps(const Extent& other) const {
    return !empty() && !other.empty() && begin < other.end && other.begin < end;
  }
};

Extent extent_of(const ArrayView& array);
/// Of its bytes, to compare it between processes.
std::size_t hash_of(const ArrayView& array);

/// Refuses an array that cannot hold parameters or gradients.
void check_floats(const char* name, const ArrayView& array);
/// The same, but at any address: weights are often mapped straight from a file.
void check_params(const ArrayView& params);
void check_grads(const ArrayView& grads, std::size_t size, Format param_format,
                 const char* size_of = "params");

/// Reads options.rounding, offset, seed, tensor and average_decay. `arrays.grads` may be absent.
Operands make_operands(const StateLayout& layout, const Arrays& arrays,
                       const UpdateOptions& options, std::size_t row_size = 1);

/// Element `index` of an array in a float format.
double value_at(const void* array, Format format, std::size_t index);

}  // namespace schuss::detail
