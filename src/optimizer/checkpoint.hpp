// An optimizer's whole checkpoint: its engine, the note and the loss scaler.
#pragma once

#include <string>

#include "checkpoint/record.hpp"
#include "optimizer/engine.hpp"

namespace schuss::detail {

void describe_for_save(Record& record, Engine& engine, const SaveOptions& options);
/// Returns the note.
std::string describe_for_load(Record& record, Engine& engine, const LoadOptions& options);

}  // namespace schuss::detail
