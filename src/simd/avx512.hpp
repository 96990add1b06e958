#pragma once

#include <immintrin.h>

#include <cstdint>
#include <xsimd/xsimd.hpp>

#include "simd/scalar.hpp"

namespace schuss::detail {
namespace {

using Arch = xsimd::avx512bw;

namespace native {

inline __m128i load128(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}
inline __m256i load256(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}
inline void store128(void* to, __m128i a) { _mm_storeu_si128(static_cast<__m128i*>(to), a); }
inline void store256(void* to, __m256i a) { _mm256_storeu_si256(static_cast<__m256i*>(to), a); }
inline __m256i to_fp16(__m512 a) { return _mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT); }

inline __m512i widen(const std::uint8_t* from) { return _mm512_cvtepu8_epi32(load128(from)); }
inline __m512i widen(const std::int8_t* from) { return _mm512_cvtepi8_epi32(load128(from)); }
inline __m512 widen(const bf16* from) {
  const __m512i to_high_halves = _mm512_slli_epi32(
      _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15), 16);
  return _mm512_castsi512_ps(_mm512_maskz_permutexvar_epi16(0xAAAAAAAA, to_high_halves,
                                                            _mm512_castsi256_si512(load256(from))));
}
inline __m512i widen(const std::int16_t* from) { return _mm512_cvtepi16_epi32(load256(from)); }
inline __m512 widen(const fp16* from) { return _mm512_cvtph_ps(load256(from)); }

inline __m512d to_doubles(const float* from) { return _mm512_cvtps_pd(_mm256_loadu_ps(from)); }
inline __m512d to_doubles(const bf16* from) {
  return _mm512_cvtps_pd(
      _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load128(from)), 16)));
}
inline __m512d to_doubles(const fp16* from) {
  return _mm512_cvtps_pd(_mm256_cvtph_ps(load128(from)));
}

inline void narrow(std::uint8_t* to, __m512i a) { store128(to, _mm512_cvtepi32_epi8(a)); }
inline void store_bytes(__m512i a, __m512i b, __m512i c, __m512i d, std::uint8_t* to) {
  narrow(to, a);
  narrow(to + 16, b);
  narrow(to + 32, c);
  narrow(to + 48, d);
}
inline void narrow(std::uint16_t* to, __m512i a) { store256(to, _mm512_cvtepi32_epi16(a)); }
inline void narrow(bf16* to, __m512i a) {
  const __m256i odd = _mm256_setr_epi16(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
  store256(to, _mm512_castsi512_si256(_mm512_permutexvar_epi16(_mm512_castsi256_si512(odd), a)));
}
inline void narrow(fp16* to, __m512 a) { store256(to, to_fp16(a)); }
inline __m512 round_to_fp16(__m512 a) { return _mm512_cvtph_ps(to_fp16(a)); }

inline __m512 fma(__m512 a, __m512 b, __m512 c) { return _mm512_fmadd_ps(a, b, c); }
inline __m512d fma(__m512d a, __m512d b, __m512d c) { return _mm512_fmadd_pd(a, b, c); }
inline __m512 sqrt(__m512 a) { return _mm512_sqrt_ps(a); }
inline __m512d sqrt(__m512d a) { return _mm512_sqrt_pd(a); }
// GCC splits a maximum of xsimd's abs, which works on integers, into a comparison and a blend.
inline __m512 abs(__m512 a) { return _mm512_andnot_ps(_mm512_set1_ps(-0.0F), a); }
inline __m512d abs(__m512d a) { return _mm512_andnot_pd(_mm512_set1_pd(-0.0), a); }
inline __m512 max(__m512 a, __m512 b) { return _mm512_max_ps(a, b); }
inline __m512d max(__m512d a, __m512d b) { return _mm512_max_pd(a, b); }
inline __m512 min(__m512 a, __m512 b) { return _mm512_min_ps(a, b); }
inline __m512d min(__m512d a, __m512d b) { return _mm512_min_pd(a, b); }
inline float largest_lane(__m512 a) { return _mm512_reduce_max_ps(a); }

inline __m512 flush_subnormal(__m512 a) {
  return _mm512_maskz_mov_ps(
      _mm512_test_epi32_mask(_mm512_castps_si512(a), _mm512_set1_epi32(float_exponent)), a);
}
inline __m512d flush_subnormal(__m512d a) {
  return _mm512_maskz_mov_pd(
      _mm512_test_epi64_mask(_mm512_castpd_si512(a), _mm512_set1_epi64(double_exponent)), a);
}

template <class T>
bool all(xsimd::batch_bool<T, Arch> mask) {
  unsigned bits = mask.data;
  // Tests it in a general register. With kortest, a step in the cache is a tenth slower on Zen 5.
  asm("" : "+r"(bits));
  return bits == (1U << mask.size) - 1;
}
using xsimd::select;
inline std::size_t count_true(unsigned mask) {
  return static_cast<std::size_t>(_mm_popcnt_u32(mask));
}

inline constexpr std::size_t registers = 32;

inline __mmask16 first(std::size_t count) { return static_cast<__mmask16>((1U << count) - 1); }
inline __m512 load_first(const float* from, std::size_t count) {
  return _mm512_maskz_loadu_ps(first(count), from);
}
inline void store_first(float* to, std::size_t count, __m512 a) {
  _mm512_mask_storeu_ps(to, first(count), a);
}

inline void store_folded(__m512 a, __m512 b, __m512 c, __m512 d, float* to) {
  const __m512 ab = _mm512_shuffle_f32x4(a, b, 0x44) + _mm512_shuffle_f32x4(a, b, 0xEE);
  const __m512 cd = _mm512_shuffle_f32x4(c, d, 0x44) + _mm512_shuffle_f32x4(c, d, 0xEE);
  __m512 fours = _mm512_shuffle_f32x4(ab, cd, 0x88) + _mm512_shuffle_f32x4(ab, cd, 0xDD);
  fours += _mm512_permute_ps(fours, 0x4E);
  fours += _mm512_movehdup_ps(fours);
  _mm_storeu_ps(to, _mm512_castps512_ps128(_mm512_maskz_compress_ps(0x1111, fours)));
}

}  // namespace native
}  // namespace
}  // namespace schuss::detail

#include "simd/vector.hpp"
