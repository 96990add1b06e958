// The memory that the check of each parameter reads, to ask for it ahead of time. A backward pass
// leaves little of it in the cache, and each look at a tensor is then a chain of misses.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "arrays.hpp"
#include "simd/prefetch.hpp"

namespace schuss::python {

/// Holds only hints: a stale address or a wrong size costs time and nothing else.
class Footprints {
 public:
  template <class T>
  void add(std::span<T> items) {
    ranges_.push_back({items.data(), items.size_bytes()});
  }

  void add_dict(const nb::dict& dict) {
    ranges_.push_back({dict.ptr(), sizeof(PyDictObject)});
    ranges_.push_back({reinterpret_cast<const PyDictObject*>(dict.ptr())->ma_keys,
                       keys_header_bytes + 2 * sizeof(PyObject*) * dict.size()});
  }

  void add_tensor(nb::handle tensor) {
    add_wrapped(tensor, tensor_impl_bytes);
    add_wrapped(tensor.attr("untyped_storage")(), storage_impl_bytes);
    ranges_.push_back({tensor.ptr(), sizeof(PyObject) + sizeof(void*)});
  }

  void end_parameter() { starts_.push_back(ranges_.size()); }

  void prefetch_after(std::size_t parameter) const {
    const std::size_t ahead = parameter + 2;
    if (ahead + 1 >= starts_.size()) return;
    for (std::size_t i = starts_[ahead]; i != starts_[ahead + 1]; ++i)
      detail::prefetch_bytes(ranges_[i].start, ranges_[i].bytes);
  }

 private:
  struct Range {
    const void* start;
    std::size_t bytes;
  };

  static constexpr std::size_t keys_header_bytes = 64;
  static constexpr std::size_t tensor_impl_bytes = 184;
  static constexpr std::size_t storage_impl_bytes = 64;

  /// The C++ object behind one of PyTorch's.
  void add_wrapped(nb::handle object, std::size_t bytes) {
    ranges_.push_back({PyLong_AsVoidPtr(nb::int_(object.attr("_cdata")).ptr()), bytes});
  }

  std::vector<Range> ranges_;
  std::vector<std::size_t> starts_{0};
};

}  // namespace schuss::python
