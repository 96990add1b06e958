#include "optimizer/operands.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/check.hpp"
#include "support/format.hpp"
#include "support/hash.hpp"

namespace schuss::detail {
namespace {

/// More than any machine holds, and small enough that no count of bytes overflows.
constexpr std::size_t max_elements = 1UZ << 48;

void check_address(const char* name, const ArrayView& array) {
  if (array.size() > max_elements) fail(name, " has ", array.size(), " elements; the most is 2^48");
  if (array.data() == nullptr && array.size() != 0)
    fail(name, " is null; it must point to ", array.size(), " elements");
}

void check_memory(const char* name, const ArrayView& array) {
  check_address(name, array);
  const std::size_t alignment =
      array.format() == Format::q8 ? alignof(Q8Block) : item_bytes(array.format());
  if ((reinterpret_cast<std::uintptr_t>(array.data()) & (alignment - 1)) != 0) {
    fail(name, " is misaligned; its address must be a multiple of ", alignment);
  }
}

void check_beside_params(const char* name, const ArrayView& array, Format format,
                         std::size_t size) {
  if (!array.present()) fail(name, " is missing; it must be an array of ", name_of(format));
  if (array.format() != format)
    fail(name, " is ", name_of(array.format()), "; it must be ", name_of(format));
  if (array.size() != item_count(format, size)) {
    fail(name, " has size ", array.size(), "; for ", size, " params it must have size ",
         item_count(format, size));
  }
  check_memory(name, array);
}

void check_float_format(const char* name, const ArrayView& array) {
  if (!array.present()) fail(name, " is missing; it must be an array of f32, f64, bf16 or fp16");
  if (!is_float(array.format()))
    fail(name, " is ", name_of(array.format()), "; it must be f32, f64, bf16 or fp16");
}

void bind_state(Operands& operands, const StateLayout& layout, const Arrays& arrays,
                std::size_t row_size) {
  // The narrowest array tells which format was asked for, and the others must go with it.
  Format wanted = working_format(operands.param_format);
  for (const MutableArray& array : arrays.state) {
    const bool narrower = (wanted == Format::f32 && array.format() == Format::bf16) ||
                          (wanted != Format::f64 && array.format() == Format::q8);
    if (narrower) wanted = array.format();
  }
  for (std::size_t k = 0; k < max_state_arrays; ++k) {
    if (layout[k].name != nullptr) {
      check_beside_params(layout[k].name, arrays.state[k], layout[k].format(wanted),
                          operands.size / (layout[k].per_row ? row_size : 1));
      operands.state[k] = arrays.state[k].data();
    } else if (arrays.state[k].present()) {
      fail("state[", k, "] is given; the rule has no such array");
    }
  }
  if (wanted == Format::q8 && operands.offset % Q8Block::size != 0) {
    fail("offset is ", operands.offset, "; with q8 state it must be a multiple of 128");
  }
  operands.state_format = wanted;
}

void bind_master(Operands& operands, const MutableArray& master, Rounding rounding) {
  check_enum("rounding", rounding, std::array<std::string_view, 2>{"master", "stochastic"});
  if (is_16_bit(operands.param_format) && rounding == Rounding::master) {
    check_beside_params("master", master, master_format(operands.param_format), operands.size);
    operands.master = master.data();
  } else if (master.present()) {
    fail("master is given; only 16-bit params with Rounding::master have one");
  }
}

void bind_copy(Operands& operands, const MutableArray& copy) {
  if (!copy.present()) return;
  if (operands.param_format != Format::f32 || !is_16_bit(copy.format())) {
    fail("copy is ", name_of(copy.format()), " and params is ", name_of(operands.param_format),
         "; a copy must be bf16 or fp16, of f32 params");
  }
  check_beside_params("copy", copy, copy.format(), operands.size);
  operands.copy = copy.data();
  operands.copy_format = copy.format();
}

/// The nearest value of `format` on the side of `value` that `direction` (1 or -1) points to.
double round_toward(double value, Format format, double direction) {
  if (format == Format::f64 || std::isinf(value)) return value;
  const int digits = format == Format::f32 ? 24 : (format == Format::bf16 ? 8 : 11);
  const int least_exponent = format == Format::fp16 ? -14 : -126;
  const double unit = std::ldexp(1.0, std::max(std::ilogb(value), least_exponent) - digits + 1);
  return direction * std::ceil(direction * value / unit) * unit + 0.0;
}

void bind_bounds(Operands& operands, const Bound& lower, const Bound& upper) {
  const bool each = lower.values.present() || upper.values.present();
  if (!each && lower.value == -infinity && upper.value == infinity) return;
  if (lower.values.present())
    check_beside_params("lower", lower.values, operands.param_format, operands.size);
  if (upper.values.present())
    check_beside_params("upper", upper.values, operands.param_format, operands.size);

  const auto at = [&](const Bound& bound, std::size_t i) {
    return bound.values.present() ? value_at(bound.values.data(), operands.param_format, i)
                                  : bound.value;
  };
  for (std::size_t i = 0; i < (each ? operands.size : 1); ++i) {
    const double low = at(lower, i);
    const double high = at(upper, i);
    if (!(low <= high) || low == infinity || high == -infinity) {
      fail("lower is ", low, " and upper is ", high, each ? " at element " + std::to_string(i) : "",
           "; lower must be at most upper, with a finite value between them");
    }
  }

  // Bounds that the parameters can hold exactly still hold after any rounding.
  double low = round_toward(lower.value, operands.param_format, 1);
  double high = round_toward(upper.value, operands.param_format, -1);
  if (!each && lower.value == upper.value)
    low = high = (low - lower.value < upper.value - high ? low : high);
  const double reach = operands.param_format == Format::fp16
                           ? 65504
                           : (operands.param_format == Format::f64 ? largest : 0x1.FEp127);
  if ((!each && low > high) || low > reach || high < -reach) {
    fail("lower is ", lower.value, " and upper is ", upper.value, "; there must be a value of ",
         name_of(operands.param_format), " between them");
  }
  operands.bounds = {low, high};
  operands.bound_arrays = {lower.values.data(), upper.values.data()};
  operands.bounded = true;
}

void check_disjoint(const StateLayout& layout, const Arrays& arrays) {
  struct Named {
    const char* name;
    Extent extent;
  };
  std::array<Named, 10> seen;
  std::size_t count = 0;
  const auto check = [&](const char* name, const ArrayView& array, bool written) {
    if (array.size() == 0) return;
    const Extent extent = extent_of(array);
    for (std::size_t i = 0; i < count; ++i) {
      if (extent.overlaps(seen[i].extent))
        fail(name, " overlaps ", seen[i].name, "; they must be separate arrays");
    }
    if (written) seen[count++] = {name, extent};
  };
  check("params", arrays.params, true);
  check("grads", arrays.grads, true);
  for (std::size_t k = 0; k < max_state_arrays; ++k) check(layout[k].name, arrays.state[k], true);
  check("master", arrays.master, true);
  check("copy", arrays.copy, true);
  check("average", arrays.average, true);
  check("lower", arrays.lower.values, false);
  check("upper", arrays.upper.values, false);
}

}  // namespace

Extent extent_of(const ArrayView& array) {
  const auto begin = reinterpret_cast<std::uintptr_t>(array.data());
  return {begin, begin + array.size() * item_bytes(array.format())};
}

std::size_t hash_of(const ArrayView& array) {
  return std::hash<std::string_view>()(
      {static_cast<const char*>(array.data()), array.size() * item_bytes(array.format())});
}

double value_at(const void* array, Format format, std::size_t index) {
  const auto read = [&](auto value) {
    std::memcpy(&value, static_cast<const char*>(array) + index * sizeof value, sizeof value);
    return value;
  };
  if (format == Format::f32) return read(float());
  if (format == Format::bf16) return static_cast<float>(read(bf16()));
  if (format == Format::fp16) return static_cast<float>(read(fp16()));
  return read(double());
}

void check_floats(const char* name, const ArrayView& array) {
  check_float_format(name, array);
  check_memory(name, array);
}

void check_params(const ArrayView& params) {
  check_float_format("params", params);
  check_address("params", params);
}

void check_grads(const ArrayView& grads, std::size_t size, Format param_format,
                 const char* size_of) {
  check_floats("grads", grads);
  if (grads.format() == Format::f64 && param_format != Format::f64) {
    fail("grads is f64; with ", name_of(param_format), " params it must be f32, bf16 or fp16");
  }
  if (grads.size() != size)
    fail("grads has size ", grads.size(), "; it must have the size of ", size_of, ", ", size);
}

Operands make_operands(const StateLayout& layout, const Arrays& arrays,
                       const UpdateOptions& options, std::size_t row_size) {
  check_params(arrays.params);
  check_count("offset", options.offset, 0);
  const Format format = arrays.params.format();
  Operands operands{.size = arrays.params.size(),
                    .params = arrays.params.data(),
                    .grads = const_cast<void*>(arrays.grads.data()),
                    .param_format = format,
                    .grad_format = arrays.grads.format(),
                    .bounds = {-infinity, infinity},
                    .noise_key = stream_key(options.seed, options.tensor),
                    .offset = static_cast<std::size_t>(options.offset)};
  if (arrays.grads.present()) check_grads(arrays.grads, operands.size, format);
  bind_state(operands, layout, arrays, row_size);
  bind_master(operands, arrays.master, options.rounding);
  bind_copy(operands, arrays.copy);
  bind_bounds(operands, arrays.lower, arrays.upper);
  if (arrays.average.present()) {
    check("average_decay", options.average_decay, decay_rate);
    check_beside_params("average", arrays.average, working_format(format), operands.size);
    operands.average = arrays.average.data();
    operands.average_gain = 1 - options.average_decay;
  }
  check_disjoint(layout, arrays);
  return operands;
}

}  // namespace schuss::detail
