#pragma once

#include "mpi/traffic.hpp"

namespace schuss::detail {

/// Steps `shards`, which has this rank's piece of every tensor, though some be empty. `weight`
/// multiplies the sum of the ranks' gradients.
StepResult step_shards(World& world, Engine& shards, Traffic& traffic, const StepOptions& options,
                       double weight);

}  // namespace schuss::detail
