/* Statuses, arrays and the choice of target. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "schuss/export.h"

#ifdef __cplusplus
#define SCHUSS_C_API extern "C" SCHUSS_API
#else
#define SCHUSS_C_API SCHUSS_API
#endif

typedef enum schuss_status {
  SCHUSS_OK = 0,
  SCHUSS_REFUSED =
      1, /* Bad input. Nothing has changed, but for the steps that a fit took before it met it. */
  SCHUSS_FILE_ERROR = 2, /* errno has the cause. */
  SCHUSS_OUT_OF_MEMORY = 3,
  SCHUSS_OBJECTIVE_FAILED = 4, /* Your objective returned something other than 0. */
  SCHUSS_INTERNAL_ERROR = 5
} schuss_status;

/* The message of this thread's last failed call, until its next. */
SCHUSS_C_API const char* schuss_last_error(void);

/* Fields and arguments hold these as int32_t, whatever size your compiler gives an enum. */
enum schuss_format {
  SCHUSS_F32 = 0,
  SCHUSS_F64 = 1,
  SCHUSS_BF16 = 2,
  SCHUSS_FP16 = 3,
  SCHUSS_Q8 = 4,      /* Blocks of SCHUSS_Q8_BYTES, each for SCHUSS_Q8_ELEMENTS of state. */
  SCHUSS_LOW_BITS = 5 /* int16_t: the master of bf16 parameters. */
};
enum { SCHUSS_Q8_ELEMENTS = 128, SCHUSS_Q8_BYTES = 132 };
enum schuss_rounding { SCHUSS_ROUNDING_MASTER = 0, SCHUSS_ROUNDING_STOCHASTIC = 1 };

/* `size` counts blocks for SCHUSS_Q8, and otherwise elements. All zero is no array. */
typedef struct schuss_array {
  void* data;
  size_t size;
  int32_t format;
} schuss_array;

/* One side of a box constraint: `values`, or if there are none, `value`. */
typedef struct schuss_bound {
  double value;
  schuss_array values;
} schuss_bound;

/* `size` indices: int64_t if `wide`, else int32_t. */
typedef struct schuss_indices {
  const void* data;
  size_t size;
  bool wide;
} schuss_indices;

/* Bytes that schuss has allocated. Text has a zero after it, which the size leaves out. */
typedef struct schuss_buffer schuss_buffer;
SCHUSS_C_API const void* schuss_buffer_data(const schuss_buffer* buffer);
SCHUSS_C_API size_t schuss_buffer_size(const schuss_buffer* buffer);
SCHUSS_C_API void schuss_buffer_destroy(schuss_buffer* buffer);

/* These strings last as long as the program. */
SCHUSS_C_API const char* schuss_version(void);
SCHUSS_C_API schuss_status schuss_active_target(const char** name);
/* NULL past the last. */
SCHUSS_C_API schuss_status schuss_supported_target(size_t index, const char** name);
SCHUSS_C_API schuss_status schuss_set_target(const char* name);
SCHUSS_C_API schuss_status schuss_default_threads(int64_t* threads);
