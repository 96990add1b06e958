#include "simd/neon.hpp"

#include "kernels/entry_points.hpp"

constinit const schuss::detail::Kernels schuss::detail::neon_kernels = make_kernels("neon");
