// The options of Optimizer::save and load. docs/checkpoints.md describes the file.
#pragma once

#include <string_view>

#include "schuss/loss_scaler.hpp"

namespace schuss {

struct SaveOptions {
  /// Turn it off if you save the weights yourself, and restore them before `load`.
  bool params = true;
  /// Saved with the optimizer.
  const LossScaler* scaler = nullptr;
  /// Your own UTF-8 text, such as the place in your data. `load` returns it.
  std::string_view note{};
};

struct LoadOptions {
  /// Turn it off to keep your weights. It must be off for a checkpoint that has none.
  bool params = true;
  /// Becomes the scaler that was saved.
  LossScaler* scaler = nullptr;
};

}  // namespace schuss
