#include "simd/portable.hpp"

#include "kernels/entry_points.hpp"

constinit const schuss::detail::Kernels schuss::detail::portable_kernels = make_kernels("portable");
