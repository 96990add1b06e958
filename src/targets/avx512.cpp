#include "simd/avx512.hpp"

#include "kernels/entry_points.hpp"

constinit const schuss::detail::Kernels schuss::detail::avx512_kernels = make_kernels("avx512");
