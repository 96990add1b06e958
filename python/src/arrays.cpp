#include "arrays.hpp"

namespace schuss::python {
namespace {

bool is_contiguous(const Array& array, bool fortran) {
  std::int64_t expected = 1;
  bool packed = array.device_type() == nb::device::cpu::value;
  for (std::size_t i = 0; i < array.ndim() && array.size() != 0; ++i) {
    const std::size_t axis = fortran ? i : array.ndim() - 1 - i;
    packed = packed && (array.shape(axis) == 1 || array.stride(axis) == expected);
    expected *= static_cast<std::int64_t>(array.shape(axis));
  }
  return packed;
}

bool is_writable(const Array& array) {
  nb::ndarray<nb::numpy> mutable_array;
  return nb::try_cast(nb::cast(array), mutable_array, false);
}

}  // namespace

bool is_c_contiguous(const Array& array) { return is_contiguous(array, false); }

std::optional<Format> float_format(nb::dlpack::dtype type) {
  const auto code = static_cast<nb::dlpack::dtype_code>(type.code);
  if (code == nb::dlpack::dtype_code::Bfloat && type.bits == 16) return Format::bf16;
  if (code != nb::dlpack::dtype_code::Float) return std::nullopt;
  if (type.bits == 16) return Format::fp16;
  if (type.bits == 32) return Format::f32;
  return type.bits == 64 ? std::optional(Format::f64) : std::nullopt;
}

ArrayView view_of(const char* name, const Array& array) {
  const std::optional<Format> format = float_format(array.dtype());
  if (!format) throw Error(std::string(name) + " must hold float16, float32 or float64");
  if (!is_contiguous(array, false) && !is_contiguous(array, true))
    throw Error(std::string(name) + " must be contiguous and on the CPU, since it is not copied");
  if (is_writable(array)) return {const_cast<void*>(array.data()), array.size(), *format};
  return {array.data(), array.size(), *format};
}

MutableArray writable(const char* name, const Array& array) {
  const ArrayView view = view_of(name, array);
  if (!view.writable()) throw Error(std::string(name) + " is read-only; it must be writable");
  return {const_cast<void*>(view.data()), view.size(), view.format()};
}

ArrayView view_beside(const char* name, const Array& array, const Array& params) {
  const ArrayView view = view_of(name, array);
  if (shape_of(array) != shape_of(params) || is_c_contiguous(array) != is_c_contiguous(params))
    throw Error(std::string(name) + " must have the shape and the memory order of the parameters");
  return view;
}

Bound bound_beside(const char* name, const BoundArgument& bound, const Array& params) {
  if (const auto* number = std::get_if<double>(&bound)) return *number;
  // NumPy's scalars arrive as arrays.
  if (std::get<Array>(bound).ndim() == 0)
    return static_cast<double>(nb::float_(nb::cast(std::get<Array>(bound))));
  return view_beside(name, std::get<Array>(bound), params);
}

Indices indices_of(const char* name, const Array& array) {
  if (array.dtype() == nb::dtype<std::int32_t>())
    return span_of<std::int32_t>(name, array, "int32");
  return span_of<std::int64_t>(name, array, "int64");
}

}  // namespace schuss::python
