/* What is fitted: a built-in model (see linear.hpp), or an objective of your own. */
#pragma once

#include "schuss/c/base.h"

typedef struct schuss_model schuss_model;

/* Row-major floats or, with `row_starts`, compressed sparse rows. */
typedef struct schuss_rows {
  const float* values;
  size_t value_count;
  const int32_t* columns;
  schuss_indices row_starts;
} schuss_rows;

typedef struct schuss_model_options {
  size_t struct_size;
  double l2;
  int64_t without_intercept;
  const float* sample_weights;
  size_t sample_weight_count;
} schuss_model_options;

SCHUSS_C_API schuss_status schuss_least_squares_create(const schuss_rows* x, int64_t features,
                                                       const float* targets, size_t target_count,
                                                       int64_t outputs,
                                                       const schuss_model_options* options,
                                                       schuss_model** model);
SCHUSS_C_API schuss_status schuss_logistic_create(const schuss_rows* x, int64_t features,
                                                  const int32_t* labels, size_t label_count,
                                                  const schuss_model_options* options,
                                                  schuss_model** model);
SCHUSS_C_API schuss_status schuss_softmax_create(const schuss_rows* x, int64_t features,
                                                 const int32_t* labels, size_t label_count,
                                                 int64_t classes,
                                                 const schuss_model_options* options,
                                                 schuss_model** model);
SCHUSS_C_API void schuss_model_destroy(schuss_model* model);

SCHUSS_C_API schuss_status schuss_model_parameter_count(const schuss_model* model, size_t* count);
SCHUSS_C_API schuss_status schuss_model_loss(const schuss_model* model, schuss_array theta,
                                             double* loss);
/* `count` is the room in the array: each row's outputs, or a label for each row. */
SCHUSS_C_API schuss_status schuss_model_predict(const schuss_model* model, schuss_array theta,
                                                const schuss_rows* x, float* predictions,
                                                size_t count);
SCHUSS_C_API schuss_status schuss_model_classify(const schuss_model* model, schuss_array theta,
                                                 const schuss_rows* x, int32_t* labels,
                                                 size_t count);

/* `theta`, `grad` and `scratch` hold floats or doubles, as the parameters do. */
typedef struct schuss_batch {
  const void* theta;
  void* grad;
  size_t size;
  const size_t* samples;
  size_t sample_count;
  void* scratch;
} schuss_batch;

/* Adds the samples' gradients into batch->grad, stores the sum of their losses, and returns 0.
 * Anything else ends the call. It runs on several threads at once. */
typedef int (*schuss_objective)(void* user, const schuss_batch* batch, double* loss);

typedef struct schuss_gradient_check_options {
  size_t struct_size;
  double step;
  int64_t scratch;
} schuss_gradient_check_options;

typedef struct schuss_gradient_check {
  size_t worst;
  double analytic;
  double numeric;
  double error;
} schuss_gradient_check;

SCHUSS_C_API schuss_status schuss_check_gradient(schuss_objective objective, void* user,
                                                 size_t sample_count, schuss_array theta,
                                                 const schuss_gradient_check_options* options,
                                                 schuss_gradient_check* result);
