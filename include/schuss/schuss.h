/* The C API of schuss, in C99. Each call does what its C++ namesake does.
 *
 * - A call that can fail returns a schuss_status, and schuss_last_error() says why. No exception
 *   leaves any call.
 * - In a struct of options, `struct_size` is its sizeof, and every field left zero takes its
 *   default. NULL is all defaults. Later releases add fields only at the end:
 *
 *       schuss_step_options options = {.struct_size = sizeof options, .max_norm = 1};
 *
 * - A handle is freed by its _destroy function, which takes NULL too. A call copies what it needs
 *   of a rule or a schedule. Arrays are borrowed.
 */
#pragma once

#include "schuss/c/base.h"
#include "schuss/c/fitting.h"
#include "schuss/c/models.h"
#include "schuss/c/optimizer.h"
#include "schuss/c/rules.h"
#include "schuss/c/schedules.h"
#include "schuss/c/update.h"
#include "schuss/version.h"
