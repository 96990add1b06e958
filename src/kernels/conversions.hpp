// Whole arrays to and from the format of the arithmetic.
#pragma once

#include "kernels/access.hpp"
#include "kernels/q8_tile.hpp"

namespace schuss::detail {
namespace {

template <class T>
[[gnu::flatten, gnu::noinline]] void widen(const void* array, Format format, std::size_t size,
                                           T* values) {
  with_format<T>(format, [=](auto stored) {
    const Upcoming upcoming(array, stored, tile_size);
    for_lanes<T>(size, [=]<class V>(V, std::size_t i) {
      upcoming.prefetch(i);
      load_floats<stored, V>(array, i).store(values + i);
    });
  });
}

/// Calls action(format, has_master) with both as constants, for 16-bit parameters.
[[gnu::always_inline]] inline void with_half_params(const Operands& operands, auto action) {
  const auto with = [&](auto format) {
    operands.master != nullptr ? action(format, std::true_type())
                               : action(format, std::false_type());
  };
  operands.param_format == Format::bf16 ? with(FormatTag<Format::bf16>())
                                        : with(FormatTag<Format::fp16>());
}

/// For 16-bit parameters.
[[gnu::flatten, gnu::noinline]] inline void decode_params(const Operands& operands, float* values) {
  with_half_params(operands, [arrays = operands, values](auto format, auto master) {
    const Upcoming upcoming_params(arrays.params, format, tile_size);
    const Upcoming upcoming_master(arrays.master, master_format(format), tile_size);
    for_lanes<float>(arrays.size, [&]<class V>(V, std::size_t i) {
      upcoming_params.prefetch(i);
      if constexpr (master) upcoming_master.prefetch(i);
      load_params<format, master, V>(arrays, i).store(values + i);
    });
  });
}

/// `for_lanes` with the draws of one stream.
[[gnu::always_inline]] inline void for_draws(const Operands& operands, std::size_t stream,
                                             std::int64_t step, auto body) {
  const std::size_t size = operands.size;
  const auto run = [&]<class V>(V, std::size_t begin, std::size_t end) {
    Noise<V> noise(operands, stream, step, begin);
    for (std::size_t i = begin; i != end; i += V::width) body(noise, i);
  };
  const std::size_t middle = size - size % Vector<float>::width;
  run(Vector<float>(), 0, middle);
  if (middle != size) run(Scalar<float>(), middle, size);
}

[[gnu::flatten, gnu::noinline]] inline void encode_params(const float* values, std::int64_t step,
                                                          const Operands& operands) {
  with_half_params(operands, [arrays = operands, values, step](auto format, auto master) {
    for_draws(arrays, params_stream, step, [&]<class V>(Noise<V>& noise, std::size_t i) {
      store_params<format, master>(arrays, i, V::load(values + i), noise);
    });
  });
}

[[gnu::flatten, gnu::noinline]] inline void write_copy(const Operands& operands) {
  const auto write = [size = operands.size,
                      params = element<float>(operands.params, 0)]<class Half>(Half* copy) {
    const Upcoming upcoming(copy, Format::bf16, tile_size);
    for_lanes<float>(size, [&]<class V>(V, std::size_t i) {
      upcoming.prefetch(i);
      store_nearest(copy + i, with_roundable_nan<Half>(V::load(params + i)));
    });
  };
  if (operands.copy_format == Format::bf16) return write(element<bf16>(operands.copy, 0));
  write(element<fp16>(operands.copy, 0));
}

/// For state that is not in double.
[[gnu::flatten, gnu::noinline]] inline void decode_state(const Operands& operands, std::size_t k,
                                                         const StateArray& array, float* values) {
  const Format format = array.format(operands.state_format);
  if (format != Format::q8) return widen(operands.state[k], format, operands.size, values);
  using Tile = Q8Tile<Vector<float>>;
  const auto* blocks = element<Q8Block>(operands.state[k], 0);
  const std::size_t left = operands.size % Q8Block::size;
  const std::size_t whole = operands.size - left;
  with_code(array.storage, [&]<class Code>(Code) {
    Tile::decode<Code>(blocks, whole, values);
    if (left == 0) return;
    float last[Q8Block::size];
    Tile::decode<Code>(blocks + whole / Q8Block::size, Q8Block::size, last);
    __builtin_memcpy(values + whole, last, left * sizeof(float));
  });
}

/// For bf16 and q8 state. A last block is filled with zeros.
[[gnu::flatten, gnu::noinline]] inline void encode_state(const float* values, std::int64_t step,
                                                         std::size_t k, const StateArray& array,
                                                         const Operands& operands) {
  if (array.format(operands.state_format) == Format::bf16) {
    return for_draws(operands, k, step,
                     [values, state = operands.state[k]]<class V>(Noise<V>& noise, std::size_t i) {
                       store_floats<Format::bf16>(state, i, V::load(values + i), noise);
                     });
  }
  const std::size_t left = operands.size % Q8Block::size;
  const std::size_t whole = operands.size - left;
  with_code(array.storage, [&]<class Code>(Code) {
    const auto encode = [&](const float* from, std::size_t at, std::size_t count) {
      Q8Tile<Vector<float>>::encode<Code>(from, count, {operands, k, step, at, Code::shift},
                                          element<Q8Block>(operands.state[k], at / Q8Block::size));
    };
    for (std::size_t at = 0; at < whole; at += tile_size)
      encode(values + at, at, smaller(tile_size, whole - at));
    if (left == 0) return;
    float last[Q8Block::size] = {};
    __builtin_memcpy(last, values + whole, left * sizeof(float));
    encode(last, whole, Q8Block::size);
  });
}

}  // namespace
}  // namespace schuss::detail
