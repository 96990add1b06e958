// The memory that the check of each parameter reads, to ask for it ahead of time. A backward pass
// leaves little of it in the cache, and each look at a tensor is then a chain of misses.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "arrays.hpp"

namespace schuss::python {

/// Holds only hints: a stale address or a wrong size costs time and nothing else.
class Footprints {
 public:
  template <class T>
  void add(std::span<T> items) {
    add_lines(items.data(), items.size_bytes());
  }

  void add_dict(const nb::dict& dict) {
    add_lines(dict.ptr(), sizeof(PyDictObject));
    add_lines(reinterpret_cast<const PyDictObject*>(dict.ptr())->ma_keys,
              line_bytes + 2 * sizeof(PyObject*) * dict.size());
  }

  void add_tensor(nb::handle tensor) {
    add_wrapped(tensor, tensor_impl_bytes);
    add_wrapped(tensor.attr("untyped_storage")(), line_bytes);
    add_lines(tensor.ptr(), sizeof(PyObject) + sizeof(void*));
  }

  void end_parameter() { starts_.push_back(lines_.size()); }

  /// Inlined, since GCC deletes calls to a function that does nothing but prefetch.
  [[gnu::always_inline]] void prefetch_after(std::size_t parameter) const {
    const std::size_t ahead = parameter + 2;
    if (ahead + 1 >= starts_.size()) return;
    for (std::size_t i = starts_[ahead]; i != starts_[ahead + 1]; ++i)
      __builtin_prefetch(lines_[i]);
  }

 private:
  static constexpr std::size_t line_bytes = 64;
  static constexpr std::size_t tensor_impl_bytes = 184;

  /// The C++ object behind one of PyTorch's.
  void add_wrapped(nb::handle object, std::size_t bytes) {
    add_lines(PyLong_AsVoidPtr(nb::int_(object.attr("_cdata")).ptr()), bytes);
  }

  void add_lines(const void* start, std::size_t bytes) {
    const auto first = reinterpret_cast<std::uintptr_t>(start);
    for (std::uintptr_t line = first - first % line_bytes; line < first + bytes; line += line_bytes)
      lines_.push_back(reinterpret_cast<const void*>(line));  // NOLINT(performance-no-int-to-ptr)
  }

  std::vector<const void*> lines_;
  std::vector<std::size_t> starts_{0};
};

}  // namespace schuss::python
