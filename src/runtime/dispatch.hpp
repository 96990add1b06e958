#pragma once

#include "kernels/table.hpp"

namespace schuss::detail {

/// The active target's kernels. Throws if SCHUSS_TARGET names one that this CPU cannot run.
const Kernels& kernels();

}  // namespace schuss::detail
