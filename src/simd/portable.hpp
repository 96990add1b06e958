#pragma once

#include "simd/scalar.hpp"

namespace schuss::detail {
namespace {

template <class T>
using Vector = Scalar<T>;

}  // namespace
}  // namespace schuss::detail
