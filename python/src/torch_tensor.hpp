// Looks at PyTorch's tensors without linking PyTorch, through DLPack's C exchange table. A look
// costs under 100 ns, so each step can afford to check that no tensor has moved.
#pragma once

#include <bit>

#include "arrays.hpp"

namespace schuss::python {

struct TensorView {
  void* data = nullptr;
  std::size_t size = 0;
  nb::dlpack::dtype type{};
  /// A hash of the shape and the strides, which is equal where elements lie in the same order.
  std::uint64_t layout = 0;

  bool operator==(const TensorView&) const = default;

  /// Not so where it is misaligned, or is a stand-in with no memory.
  bool addressable() const {
    return data != nullptr &&
           reinterpret_cast<std::uintptr_t>(data) % std::max(type.bits / 8U, 1U) == 0;
  }

  /// A complex element is two floats, and bytes are q8 blocks. None for any other type.
  std::optional<MutableArray> array() const {
    using Code = nb::dlpack::dtype_code;
    if (const std::optional<Format> format = float_format(type))
      return MutableArray(data, size, *format);
    if (static_cast<Code>(type.code) == Code::Complex && type.bits >= 64)
      return MutableArray(data, 2 * size, type.bits == 64 ? Format::f32 : Format::f64);
    if (type == nb::dtype<std::int16_t>()) return MutableArray(data, size, Format::low_bits);
    if (type == nb::dtype<std::uint8_t>())
      return MutableArray(data, size / sizeof(Q8Block), Format::q8);
    return std::nullopt;
  }
};

class TensorReader {
 public:
  explicit TensorReader(nb::handle tensor_type)
      : table_(static_cast<const Table*>(PyCapsule_GetPointer(
            nb::getattr(tensor_type, "__dlpack_c_exchange_api__").ptr(), "dlpack_exchange_api"))) {
    if (table_ == nullptr) throw nb::python_error();
    if (table_->major != 1 || table_->view == nullptr)
      throw Error("this PyTorch lacks version 1 of DLPack's exchange table");
  }

  /// None unless it is a strided tensor with memory on the CPU.
  std::optional<TensorView> operator()(nb::handle object) const {
    nb::dlpack::dltensor tensor;
    if (table_->view(object.ptr(), &tensor) != 0) {
      PyErr_Clear();
      return std::nullopt;
    }
    if (tensor.device.device_type != nb::device::cpu::value) return std::nullopt;
    TensorView view{static_cast<char*>(tensor.data) + tensor.byte_offset, 1, tensor.dtype};
    const auto mix = [&](std::int64_t value) {
      view.layout =
          std::rotl(view.layout + static_cast<std::uint64_t>(value), 29) * 0x9E3779B97F4A7C15;
    };
    for (std::int32_t axis = 0; axis < tensor.ndim; ++axis) {
      view.size *= static_cast<std::size_t>(tensor.shape[axis]);
      mix(tensor.shape[axis]);
      if (tensor.shape[axis] > 1) mix(tensor.strides[axis]);
    }
    if (view.size == 0) view.layout = 0;
    return view;
  }

 private:
  /// The start of DLPackExchangeAPI.
  struct Table {
    std::uint32_t major;
    std::uint32_t minor;
    void* unused[4];
    int (*view)(void* object, nb::dlpack::dltensor* tensor);
  };

  const Table* table_;
};

/// A dict's keys and values, to tell later whether it still has the very same objects.
class DictSnapshot {
 public:
  using Item = std::pair<nb::object, nb::object>;

  DictSnapshot() = default;
  explicit DictSnapshot(const nb::dict& dict) {
    for (const auto& [key, value] : dict) items_.emplace_back(nb::borrow(key), nb::borrow(value));
  }

  std::span<const Item> items() const { return items_; }

  void for_each(auto visit) const {
    for (const auto& [key, value] : items_) {
      visit(key);
      visit(value);
    }
  }

  bool matches(const nb::dict& dict) const {
    // Walks and does not look up, because a tensor's hash is Python code.
    Py_ssize_t position = 0;
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    return dict.size() == items_.size() && std::ranges::all_of(items_, [&](const auto& item) {
             return PyDict_Next(dict.ptr(), &position, &key, &value) != 0 &&
                    item.first.ptr() == key && item.second.ptr() == value;
           });
  }

 private:
  std::vector<Item> items_;
};

}  // namespace schuss::python
