// An xsimd batch, cut down to the operations that give the same bits on every target. Scalar
// documents the interface.
//
// A target's header includes this after it has defined `Arch` and namespace `native`, which holds
// what xsimd lacks or gets wrong in some version from 8.1 on: converting and partial loads and
// stores, a fused multiply-add, IEEE root and division, and min and max with a fixed meaning for
// NaN.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <xsimd/xsimd.hpp>

namespace schuss::detail {
namespace {

template <class T>
struct VectorMask {
  xsimd::batch_bool<T, Arch> raw;

  friend VectorMask operator&(VectorMask a, VectorMask b) { return {a.raw & b.raw}; }
  friend VectorMask operator|(VectorMask a, VectorMask b) { return {a.raw | b.raw}; }
  friend bool all(VectorMask mask) { return native::all(mask.raw); }
  friend std::size_t count_true(VectorMask mask) { return native::count_true(mask.raw.data); }
};

template <class T>
struct Vector {
  using Element = T;
  using Mask = VectorMask<T>;
  template <class Other>
  using With = Vector<Other>;
  using Batch = xsimd::batch<T, Arch>;
  using Register = typename Batch::register_type;
  static constexpr std::size_t width = Batch::size;
  static constexpr std::size_t registers = native::registers;

  Batch raw;

  Vector() = default;
  Vector(T value) : raw(value) {}
  Vector(Batch batch) : raw(batch) {}
  Vector(Register lanes) : raw(lanes) {}
  Register lanes() const { return raw; }

  static Vector load(const T* from) { return Batch::load_unaligned(from); }
  template <class Stored>
  static Vector load(const Stored* from) {
    if constexpr (sizeof(T) == sizeof(double)) {
      return native::to_doubles(from);
    } else {
      return native::widen(from);
    }
  }
  void store(T* to) const { raw.store_unaligned(to); }
  template <class Stored>
  void store(Stored* to) const {
    native::narrow(to, lanes());
  }
  static Vector load_first(const T* from, std::size_t count) {
    return native::load_first(from, count);
  }
  void store_first(T* to, std::size_t count) const { native::store_first(to, count, lanes()); }
  friend void store_folded(const Vector (&four)[4], T* to) {
    native::store_folded(four[0].lanes(), four[1].lanes(), four[2].lanes(), four[3].lanes(), to);
  }
  friend void store_bytes(const Vector (&four)[4], std::uint8_t* to) {
    native::store_bytes(four[0].lanes(), four[1].lanes(), four[2].lanes(), four[3].lanes(), to);
  }
  template <class Other>
  Vector<Other> as() const {
    return std::bit_cast<typename Vector<Other>::Register>(lanes());
  }

  friend Vector operator+(Vector a, Vector b) { return a.raw + b.raw; }
  friend Vector operator-(Vector a, Vector b) { return a.raw - b.raw; }
  friend Vector operator*(Vector a, Vector b) { return a.raw * b.raw; }
  friend Vector operator/(Vector a, Vector b) { return a.lanes() / b.lanes(); }
  friend Vector operator-(Vector a) { return -a.lanes(); }
  friend Vector operator&(Vector a, Vector b) { return a.raw & b.raw; }
  friend Vector operator|(Vector a, Vector b) { return a.raw | b.raw; }
  friend Vector operator<<(Vector a, int bits) { return a.raw << bits; }
  friend Vector operator>>(Vector a, int bits) { return a.raw >> bits; }

  friend Mask operator<(Vector a, Vector b) { return {a.raw < b.raw}; }
  friend Mask operator<=(Vector a, Vector b) { return {a.raw <= b.raw}; }
  friend Mask operator==(Vector a, Vector b) { return {a.raw == b.raw}; }
  friend Vector select(Mask mask, Vector yes, Vector no) {
    return native::select(mask.raw, yes.raw, no.raw);
  }

  friend Vector max(Vector a, Vector b) { return native::max(a.lanes(), b.lanes()); }
  friend Vector min(Vector a, Vector b) { return native::min(a.lanes(), b.lanes()); }
  friend T largest_lane(Vector a) { return native::largest_lane(a.lanes()); }

  friend Vector abs(Vector a) { return native::abs(a.raw); }
  friend Vector sqrt(Vector a) { return native::sqrt(a.lanes()); }
  friend Vector fma(Vector a, Vector b, Vector c) {
    return native::fma(a.lanes(), b.lanes(), c.lanes());
  }
  friend Vector flush_subnormal(Vector a) { return native::flush_subnormal(a.lanes()); }
  friend Vector round_to_fp16(Vector a) { return native::round_to_fp16(a.lanes()); }
};

}  // namespace
}  // namespace schuss::detail
