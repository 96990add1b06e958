// Moving a tensor between its look-ahead point q and its true parameters p = q + k * state[0].
#pragma once

#include <memory>

#include "optimizer/tensor.hpp"

namespace schuss::detail {

/// Moves q so that p stays where it is when k changes.
void reaim(const Tensor& tensor, const Clock& clock, double old_k, double new_k);

/// Puts p in the caller's array, for good.
void settle(const Tensor& tensor, const Clock& clock, double k);

/// Allocates what `park` needs, so that `park` cannot fail.
std::unique_ptr<Parked> parking_for(const Tensor& tensor);

/// Puts p in the caller's array and keeps q aside.
void park(Tensor& tensor, const Clock& clock, double k, std::unique_ptr<Parked> parking);

/// Puts q back exactly, except where the host has since written a new p.
void unpark(Tensor& tensor, const Clock& clock, double k);

}  // namespace schuss::detail
