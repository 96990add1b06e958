// What the parts of the Python module share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <schuss/schuss.hpp>
#include <string>
#include <utility>

namespace schuss::python {

namespace nb = nanobind;
using nb::literals::operator""_a;

void bind_rules(nb::module_& module);
void bind_optimizer(nb::module_& module);
void bind_models(nb::module_& module);
void bind_fitting(nb::module_& module);
void bind_torch(nb::module_& module);

/// nanobind would turn a bare variant into one of its alternatives.
struct AnyRule {
  Rule value;
};

/// A built-in model, and the arrays that it borrows.
struct Model {
  nb::list arrays;
  std::vector<std::int32_t> labels;
  std::variant<std::monostate, LeastSquares, Logistic, Softmax> value;

  const LinearModel& linear() const;
};

// Enumerations are strings in Python. These are in the order of their enumerators.
inline constexpr std::array format_names{"f32", "f64", "bf16", "fp16", "q8", "low_bits"};
inline constexpr std::array rounding_names{"master", "stochastic"};

template <class Enum, std::size_t Count>
Enum choice(const char* argument, std::string_view given,
            const std::array<const char*, Count>& names) {
  std::string all;
  for (std::size_t i = 0; i < Count; ++i) {
    if (given == names[i]) return static_cast<Enum>(i);
    all += (i == 0 ? "" : ", ") + std::string(names[i]);
  }
  throw Error(std::string(argument) + " is \"" + std::string(given) + "\"; it must be one of " +
              all);
}

/// Held, with the GIL, for the length of a call that may release it.
class Exclusive {
 public:
  explicit Exclusive(bool& busy) : busy_(busy) {
    if (std::exchange(busy, true))
      throw Error("the optimizer is in use; calls on it must not overlap");
  }
  Exclusive(const Exclusive&) = delete;
  Exclusive& operator=(const Exclusive&) = delete;
  ~Exclusive() { busy_ = false; }

 private:
  bool& busy_;
};

template <class Action>
auto without_gil(Action action) {
  const nb::gil_scoped_release released;
  return action();
}

}  // namespace schuss::python
