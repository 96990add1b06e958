/* One rule over one range of your arrays. See update.hpp. */
#pragma once

#include "schuss/c/rules.h"

typedef struct schuss_arrays {
  size_t struct_size;
  schuss_array params;
  schuss_array grads;
  schuss_array state[SCHUSS_MAX_STATE_ARRAYS];
  schuss_array master;
  schuss_array copy;
  schuss_array average;
  const schuss_bound* lower;
  const schuss_bound* upper;
} schuss_arrays;

/* Sums of squares from schuss_measure, or their roots for schuss_update. */
typedef struct schuss_norms {
  double direction;
  double params;
} schuss_norms;

typedef struct schuss_history {
  double values[2];
} schuss_history;

typedef struct schuss_update_options {
  size_t struct_size;
  int64_t offset;
  const schuss_norms* norms;
  const double* grad_scale; /* NULL is 1. */
  double max_value;
  int32_t zero_grad;
  int32_t rounding;
  int64_t seed;
  int64_t tensor;
  double average_decay; /* 0 is 0.999. */
  const schuss_history* history;
} schuss_update_options;

/* `nonfinite` may be NULL. */
SCHUSS_C_API schuss_status schuss_update(const schuss_rule* rule, int64_t step,
                                         const schuss_arrays* arrays,
                                         const schuss_update_options* options, int64_t* nonfinite);
SCHUSS_C_API schuss_status schuss_measure(const schuss_rule* rule, int64_t step,
                                          const schuss_arrays* arrays,
                                          const schuss_update_options* options,
                                          schuss_norms* sums_of_squares);
SCHUSS_C_API schuss_status schuss_sum_of_squares(schuss_array values, double* sum);
/* Turns the history of the step before `step` into its own. */
SCHUSS_C_API schuss_status schuss_advance(const schuss_rule* rule, int64_t step,
                                          schuss_history* history);
SCHUSS_C_API schuss_status schuss_lookahead(const schuss_rule* rule, double* factor);
