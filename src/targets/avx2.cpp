#include "simd/avx2.hpp"

#include "kernels/entry_points.hpp"

constinit const schuss::detail::Kernels schuss::detail::avx2_kernels = make_kernels("avx2");
