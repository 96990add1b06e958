/* Factors on the learning rate. See schedule.hpp. */
#pragma once

#include "schuss/c/base.h"

typedef struct schuss_schedule schuss_schedule;

/* `then` may be NULL. */
SCHUSS_C_API schuss_status schuss_schedule_warmup(int64_t steps, const schuss_schedule* then,
                                                  schuss_schedule** schedule);
SCHUSS_C_API schuss_status schuss_schedule_step(int64_t every, double factor,
                                                schuss_schedule** schedule);
SCHUSS_C_API schuss_status schuss_schedule_exponential(int64_t steps, double factor,
                                                       schuss_schedule** schedule);
SCHUSS_C_API schuss_status schuss_schedule_linear(int64_t steps, double end,
                                                  schuss_schedule** schedule);
SCHUSS_C_API schuss_status schuss_schedule_cosine(int64_t steps, double end,
                                                  schuss_schedule** schedule);
SCHUSS_C_API schuss_status schuss_schedule_cosine_restarts(int64_t steps, int64_t growth,
                                                           double end, schuss_schedule** schedule);
SCHUSS_C_API schuss_status schuss_schedule_one_cycle(int64_t steps, double rise, double start,
                                                     double end, schuss_schedule** schedule);
SCHUSS_C_API schuss_status schuss_schedule_custom(double (*factor)(void* user, int64_t steps_taken),
                                                  void* user, schuss_schedule** schedule);
SCHUSS_C_API void schuss_schedule_destroy(schuss_schedule* schedule);
SCHUSS_C_API schuss_status schuss_schedule_at(const schuss_schedule* schedule, int64_t steps_taken,
                                              double* factor);

typedef struct schuss_plateau schuss_plateau;

typedef struct schuss_plateau_options {
  size_t struct_size;
  double factor;           /* 0 is 0.1. */
  const int64_t* patience; /* NULL is 10. */
  const double* threshold; /* NULL is 1e-4. */
  double least_factor;
} schuss_plateau_options;

SCHUSS_C_API schuss_status schuss_plateau_create(const schuss_plateau_options* options,
                                                 schuss_plateau** plateau);
SCHUSS_C_API void schuss_plateau_destroy(schuss_plateau* plateau);
SCHUSS_C_API schuss_status schuss_plateau_observe(schuss_plateau* plateau, double loss,
                                                  double* factor);
