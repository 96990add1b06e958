// NumPy's arrays, or any others on the CPU, as schuss's. Nothing here copies or converts one.
#pragma once

#include "module.hpp"

namespace schuss::python {

using Array = nb::ndarray<nb::numpy, nb::ro>;
using BoundArgument = std::variant<double, Array>;

/// None for a type that schuss does not compute in.
std::optional<Format> float_format(nb::dlpack::dtype type);

/// Of contiguous floats, in C's order or in Fortran's. It is writable if the array is.
ArrayView view_of(const char* name, const Array& array);
MutableArray writable(const char* name, const Array& array);
/// The same for an array that goes with `params` element by element.
ArrayView view_beside(const char* name, const Array& array, const Array& params);
Bound bound_beside(const char* name, const BoundArgument& bound, const Array& params);

bool is_c_contiguous(const Array& array);
Indices indices_of(const char* name, const Array& array);

template <class T>
std::span<const T> span_of(const char* name, const Array& array, const char* type_name) {
  if (array.dtype() != nb::dtype<T>() || !is_c_contiguous(array)) {
    throw Error(std::string(name) + " must be a C-contiguous array of " + type_name +
                ", since it is not copied; numpy.ascontiguousarray(..., numpy." + type_name +
                ") makes one");
  }
  return {static_cast<const T*>(array.data()), array.size()};
}

/// A new NumPy array, which takes the vector over.
template <class T>
nb::ndarray<nb::numpy, T> to_numpy(std::vector<T> values, const std::vector<std::size_t>& shape) {
  auto* owned = new std::vector<T>(std::move(values));
  const nb::capsule owner(
      owned, [](void* vector) noexcept { delete static_cast<std::vector<T>*>(vector); });
  return {owned->data(), shape.size(), shape.data(), owner};
}

inline std::vector<std::size_t> shape_of(const Array& array) {
  return {array.shape_ptr(), array.shape_ptr() + array.ndim()};
}

}  // namespace schuss::python
