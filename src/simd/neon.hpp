#pragma once

#include <arm_neon.h>

#include <cstdint>
#include <xsimd/xsimd.hpp>

#include "simd/scalar.hpp"

namespace schuss::detail {
namespace {

using Arch = xsimd::neon64;

namespace native {

inline uint32x2_t load32(const void* from) {
  std::uint32_t word = 0;
  __builtin_memcpy(&word, from, sizeof word);
  return vdup_n_u32(word);
}

inline uint32x4_t widen(const std::uint8_t* from) {
  return vmovl_u16(vget_low_u16(vmovl_u8(vreinterpret_u8_u32(load32(from)))));
}
inline uint32x4_t widen(const std::int8_t* from) {
  return vreinterpretq_u32_s32(
      vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(load32(from))))));
}
inline float32x4_t widen(const bf16* from) {
  return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(&from->bits), 16));
}
inline uint32x4_t widen(const std::int16_t* from) {
  return vreinterpretq_u32_s32(vmovl_s16(vld1_s16(from)));
}
inline float32x4_t widen(const fp16* from) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from->bits)));
}

inline float64x2_t to_doubles(const float* from) { return vcvt_f64_f32(vld1_f32(from)); }
inline float64x2_t to_doubles(const bf16* from) {
  return vcvt_f64_f32(
      vreinterpret_f32_u16(vzip1_u16(vdup_n_u16(0), vreinterpret_u16_u32(load32(from)))));
}
inline float64x2_t to_doubles(const fp16* from) {
  return vcvt_f64_f32(vget_low_f32(vcvt_f32_f16(vreinterpret_f16_u32(load32(from)))));
}

inline void store_bytes(uint32x4_t a, uint32x4_t b, uint32x4_t c, uint32x4_t d, std::uint8_t* to) {
  const auto join = [](uint32x4_t x, uint32x4_t y) {
    return vreinterpretq_u8_u16(vuzp1q_u16(vreinterpretq_u16_u32(x), vreinterpretq_u16_u32(y)));
  };
  vst1q_u8(to, vuzp1q_u8(join(a, b), join(c, d)));
}
inline void narrow(std::uint16_t* to, uint32x4_t a) { vst1_u16(to, vmovn_u32(a)); }
inline void narrow(bf16* to, uint32x4_t a) { vst1_u16(&to->bits, vshrn_n_u32(a, 16)); }
inline void narrow(fp16* to, float32x4_t a) {
  vst1_u16(&to->bits, vreinterpret_u16_f16(vcvt_f16_f32(a)));
}
inline float32x4_t round_to_fp16(float32x4_t a) { return vcvt_f32_f16(vcvt_f16_f32(a)); }

inline float32x4_t fma(float32x4_t a, float32x4_t b, float32x4_t c) { return vfmaq_f32(c, a, b); }
inline float64x2_t fma(float64x2_t a, float64x2_t b, float64x2_t c) { return vfmaq_f64(c, a, b); }
inline float32x4_t sqrt(float32x4_t a) { return vsqrtq_f32(a); }
inline float64x2_t sqrt(float64x2_t a) { return vsqrtq_f64(a); }
// Arm's own min and max treat NaN and -0 differently from x86's.
inline float32x4_t max(float32x4_t a, float32x4_t b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
inline float64x2_t max(float64x2_t a, float64x2_t b) { return vbslq_f64(vcgtq_f64(a, b), a, b); }
inline float32x4_t min(float32x4_t a, float32x4_t b) { return vbslq_f32(vcltq_f32(a, b), a, b); }
inline float64x2_t min(float64x2_t a, float64x2_t b) { return vbslq_f64(vcltq_f64(a, b), a, b); }
inline float largest_lane(float32x4_t a) { return vmaxvq_f32(a); }

inline float32x4_t flush_subnormal(float32x4_t a) {
  const uint32x4_t bits = vreinterpretq_u32_f32(a);
  return vreinterpretq_f32_u32(bits & vtstq_u32(bits, vdupq_n_u32(float_exponent)));
}
inline float64x2_t flush_subnormal(float64x2_t a) {
  const uint64x2_t bits = vreinterpretq_u64_f64(a);
  return vreinterpretq_f64_u64(bits & vtstq_u64(bits, vdupq_n_u64(double_exponent)));
}

using xsimd::abs;
using xsimd::all;
using xsimd::select;
inline std::size_t count_true(uint32x4_t mask) { return vaddvq_u32(vshrq_n_u32(mask, 31)); }
inline std::size_t count_true(uint64x2_t mask) { return vaddvq_u64(vshrq_n_u64(mask, 63)); }

inline constexpr std::size_t registers = 32;

inline float32x4_t load_first(const float* from, std::size_t count) {
  return float32x4_t{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0,
                     count > 3 ? from[3] : 0};
}
inline void store_first(float* to, std::size_t count, float32x4_t a) {
  to[0] = a[0];
  if (count > 1) to[1] = a[1];
  if (count > 2) to[2] = a[2];
  if (count > 3) to[3] = a[3];
}

inline void store_folded(float32x4_t a, float32x4_t b, float32x4_t c, float32x4_t d, float* to) {
  const auto pairs = [](float32x4_t x, float32x4_t y) {
    return vcombine_f32(vget_low_f32(x), vget_low_f32(y)) +
           vcombine_f32(vget_high_f32(x), vget_high_f32(y));
  };
  vst1q_f32(to, vpaddq_f32(pairs(a, b), pairs(c, d)));
}

}  // namespace native
}  // namespace
}  // namespace schuss::detail

#include "simd/vector.hpp"
