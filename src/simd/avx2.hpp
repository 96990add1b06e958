#pragma once

#include <immintrin.h>

#include <cstdint>
#include <xsimd/xsimd.hpp>

#include "simd/scalar.hpp"

namespace schuss::detail {
namespace {

using Arch = xsimd::avx2;

namespace native {

inline __m128i load64(const void* from) {
  return _mm_loadl_epi64(static_cast<const __m128i*>(from));
}
inline __m128i load128(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}

inline void store128(void* to, __m128i a) { _mm_storeu_si128(static_cast<__m128i*>(to), a); }
inline __m128i to_fp16(__m256 a) { return _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT); }

inline __m256i widen(const std::uint8_t* from) { return _mm256_cvtepu8_epi32(load64(from)); }
inline __m256i widen(const std::int8_t* from) { return _mm256_cvtepi8_epi32(load64(from)); }
inline __m256 widen(const bf16* from) {
  // Byte indices for a shuffle, where 0xFF gives zero.
  const __m256i to_high_halves = _mm256_setr_epi32(0x0100FFFF, 0x0302FFFF, 0x0504FFFF, 0x0706FFFF,
                                                   0x0908FFFF, 0x0B0AFFFF, 0x0D0CFFFF, 0x0F0EFFFF);
  return _mm256_castsi256_ps(
      _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load128(from)), to_high_halves));
}
inline __m256i widen(const std::int16_t* from) { return _mm256_cvtepi16_epi32(load128(from)); }
inline __m256 widen(const fp16* from) { return _mm256_cvtph_ps(load128(from)); }

inline __m256d to_doubles(const float* from) { return _mm256_cvtps_pd(_mm_loadu_ps(from)); }
inline __m256d to_doubles(const bf16* from) {
  return _mm256_cvtps_pd(_mm_castsi128_ps(_mm_unpacklo_epi16(_mm_setzero_si128(), load64(from))));
}
inline __m256d to_doubles(const fp16* from) { return _mm256_cvtps_pd(_mm_cvtph_ps(load64(from))); }

inline void store_bytes(__m256i a, __m256i b, __m256i c, __m256i d, std::uint8_t* to) {
  const __m256i low = _mm256_set1_epi16(0xFF);
  const __m256i mixed =
      _mm256_packus_epi16(_mm256_packus_epi32(a, b) & low, _mm256_packus_epi32(c, d) & low);
  _mm256_storeu_si256(
      reinterpret_cast<__m256i*>(to),
      _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}
// Gathers the bytes within each half of the register, then joins the halves.
inline void store_picked(void* to, __m256i a, std::int64_t byte_indices) {
  const __m256i halves = _mm256_shuffle_epi8(a, _mm256_set1_epi64x(byte_indices));
  store128(to, _mm256_castsi256_si128(_mm256_permute4x64_epi64(halves, 0b1000)));
}
inline void narrow(std::uint16_t* to, __m256i a) { store_picked(to, a, 0x0D0C090805040100); }
inline void narrow(bf16* to, __m256i a) { store_picked(to, a, 0x0F0E0B0A07060302); }
inline void narrow(fp16* to, __m256 a) { store128(to, to_fp16(a)); }
inline __m256 round_to_fp16(__m256 a) { return _mm256_cvtph_ps(to_fp16(a)); }

inline __m256 fma(__m256 a, __m256 b, __m256 c) { return _mm256_fmadd_ps(a, b, c); }
inline __m256d fma(__m256d a, __m256d b, __m256d c) { return _mm256_fmadd_pd(a, b, c); }
inline __m256 sqrt(__m256 a) { return _mm256_sqrt_ps(a); }
inline __m256d sqrt(__m256d a) { return _mm256_sqrt_pd(a); }
using xsimd::abs;
inline __m256 max(__m256 a, __m256 b) { return _mm256_max_ps(a, b); }
inline __m256d max(__m256d a, __m256d b) { return _mm256_max_pd(a, b); }
inline __m256 min(__m256 a, __m256 b) { return _mm256_min_ps(a, b); }
inline __m256d min(__m256d a, __m256d b) { return _mm256_min_pd(a, b); }
inline float largest_lane(__m256 a) {
  __m128 four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1));
  four = _mm_max_ps(four, _mm_movehl_ps(four, four));
  return _mm_cvtss_f32(_mm_max_ss(four, _mm_movehdup_ps(four)));
}

// xsimd tests a mask with more instructions than these.
inline bool all(__m256 mask) { return _mm256_movemask_ps(mask) == 0xFF; }
inline bool all(__m256d mask) { return _mm256_movemask_pd(mask) == 0xF; }
inline std::size_t count_bits(int bits) {
  return static_cast<std::size_t>(_mm_popcnt_u32(static_cast<unsigned>(bits)));
}
inline std::size_t count_true(__m256 mask) { return count_bits(_mm256_movemask_ps(mask)); }
inline std::size_t count_true(__m256d mask) { return count_bits(_mm256_movemask_pd(mask)); }

// GCC rewrites the intrinsic into slower code, by up to a tenth for Rprop.
inline __m256 select(__m256 mask, __m256 yes, __m256 no) {
  __m256 chosen;
  asm("vblendvps %1, %2, %3, %0" : "=x"(chosen) : "x"(mask), "x"(yes), "x"(no));
  return chosen;
}
inline __m256d select(__m256d mask, __m256d yes, __m256d no) {
  return _mm256_blendv_pd(no, yes, mask);
}

// The sign instruction passes a lane through where its other operand is positive.
inline __m256 flush_subnormal(__m256 a) {
  const __m256i bits = _mm256_castps_si256(a);
  return _mm256_castsi256_ps(
      _mm256_sign_epi32(bits, _mm256_and_si256(bits, _mm256_set1_epi32(float_exponent))));
}
inline __m256d flush_subnormal(__m256d a) {
  const __m256i exponent =
      _mm256_and_si256(_mm256_castpd_si256(a), _mm256_set1_epi64x(double_exponent));
  return _mm256_andnot_pd(_mm256_castsi256_pd(_mm256_cmpeq_epi64(exponent, _mm256_setzero_si256())),
                          a);
}

inline constexpr std::size_t registers = 16;

inline __m256i first(std::size_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
inline __m256 load_first(const float* from, std::size_t count) {
  return _mm256_maskload_ps(from, first(count));
}
inline void store_first(float* to, std::size_t count, __m256 a) {
  _mm256_maskstore_ps(to, first(count), a);
}

inline void store_folded(__m256 a, __m256 b, __m256 c, __m256 d, float* to) {
  const __m256 ac = _mm256_permute2f128_ps(a, c, 0x20) + _mm256_permute2f128_ps(a, c, 0x31);
  const __m256 bd = _mm256_permute2f128_ps(b, d, 0x20) + _mm256_permute2f128_ps(b, d, 0x31);
  const __m256 pairs = _mm256_shuffle_ps(ac, bd, 0x44) + _mm256_shuffle_ps(ac, bd, 0xEE);
  _mm_storeu_ps(to, _mm_hadd_ps(_mm256_castps256_ps128(pairs), _mm256_extractf128_ps(pairs, 1)));
}

}  // namespace native
}  // namespace
}  // namespace schuss::detail

#include "simd/vector.hpp"
