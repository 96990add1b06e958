/* Many tensors and one step. See optimizer.hpp, loss_scaler.hpp and checkpoint.hpp. */
#pragma once

#include "schuss/c/rules.h"

typedef struct schuss_optimizer schuss_optimizer;
typedef struct schuss_loss_scaler schuss_loss_scaler;

/* Calls task(job, 0) to task(job, count - 1) once each, in any order and on any threads, and
 * returns when all have finished. */
typedef void (*schuss_parallel_for)(void* pool, int64_t count,
                                    void (*task)(void* job, int64_t index), void* job);

typedef struct schuss_optimizer_options {
  size_t struct_size;
  int64_t threads;
  int64_t seed;
  schuss_parallel_for parallel_for;
  void* pool;
} schuss_optimizer_options;

typedef struct schuss_tensor_options {
  size_t struct_size;
  int32_t state;
  int32_t rounding;
  int64_t group;
  schuss_array copy;
  const schuss_bound* lower;
  const schuss_bound* upper;
  double average_decay;
  int64_t row_size; /* 0 is 1. */
} schuss_tensor_options;

typedef struct schuss_step_options {
  size_t struct_size;
  double max_norm;
  int32_t zero_grad;
  int32_t skip_nonfinite;
  double max_value;
  const double* loss_scale;
  schuss_loss_scaler* scaler;
  const double* global_norm;
} schuss_step_options;

typedef struct schuss_step_result {
  bool skipped;
  double grad_norm;
  int64_t nonfinite;
  int64_t reserved[3];
} schuss_step_result;

SCHUSS_C_API schuss_status schuss_optimizer_create(const schuss_rule* rule,
                                                   const schuss_optimizer_options* options,
                                                   schuss_optimizer** optimizer);
SCHUSS_C_API void schuss_optimizer_destroy(schuss_optimizer* optimizer);

/* Groups and tensors are numbered from 0 as they are added, so `group` and `tensor` may be NULL. */
SCHUSS_C_API schuss_status schuss_optimizer_add_group(schuss_optimizer* optimizer,
                                                      const schuss_rule* rule, int64_t* group);
SCHUSS_C_API schuss_status schuss_optimizer_add(schuss_optimizer* optimizer, const char* name,
                                                schuss_array params, schuss_array grads,
                                                const schuss_tensor_options* options,
                                                int64_t* tensor);
SCHUSS_C_API schuss_status schuss_optimizer_find(const schuss_optimizer* optimizer,
                                                 const char* name, int64_t* tensor);
SCHUSS_C_API schuss_status schuss_optimizer_set_gradient(schuss_optimizer* optimizer,
                                                         int64_t tensor, schuss_array grads);
SCHUSS_C_API schuss_status schuss_optimizer_set_sparse_gradient(schuss_optimizer* optimizer,
                                                                int64_t tensor, schuss_indices rows,
                                                                schuss_array values);

/* `result` may be NULL. */
SCHUSS_C_API schuss_status schuss_optimizer_step(schuss_optimizer* optimizer,
                                                 const schuss_step_options* options,
                                                 schuss_step_result* result);
SCHUSS_C_API schuss_status schuss_optimizer_step_tensor(schuss_optimizer* optimizer, int64_t tensor,
                                                        const schuss_step_options* options,
                                                        schuss_step_result* result);
SCHUSS_C_API schuss_status schuss_optimizer_sum_of_squares(schuss_optimizer* optimizer,
                                                           double* sum);

/* Gives a new copy of the group's rule. */
SCHUSS_C_API schuss_status schuss_optimizer_rule(const schuss_optimizer* optimizer, int64_t group,
                                                 schuss_rule** rule);
SCHUSS_C_API schuss_status schuss_optimizer_set_rule(schuss_optimizer* optimizer,
                                                     const schuss_rule* rule, int64_t group);
enum { SCHUSS_ALL_GROUPS = -1 };
SCHUSS_C_API schuss_status schuss_optimizer_set_lr(schuss_optimizer* optimizer, double lr,
                                                   int64_t group);
SCHUSS_C_API schuss_status schuss_optimizer_set_lr_factor(schuss_optimizer* optimizer,
                                                          double factor);

SCHUSS_C_API schuss_status schuss_optimizer_eval(schuss_optimizer* optimizer);
SCHUSS_C_API schuss_status schuss_optimizer_train(schuss_optimizer* optimizer);
SCHUSS_C_API schuss_status schuss_optimizer_training(const schuss_optimizer* optimizer,
                                                     bool* training);

SCHUSS_C_API schuss_status schuss_optimizer_tensor_count(const schuss_optimizer* optimizer,
                                                         int64_t* count);
SCHUSS_C_API schuss_status schuss_optimizer_step_count(const schuss_optimizer* optimizer,
                                                       int64_t tensor, int64_t* count);
/* The name of each of a tensor's state arrays in turn, and NULL past the last. */
SCHUSS_C_API schuss_status schuss_optimizer_state_name(const schuss_optimizer* optimizer,
                                                       int64_t tensor, size_t index,
                                                       const char** name);
/* Decoded, as doubles. */
SCHUSS_C_API schuss_status schuss_optimizer_state(const schuss_optimizer* optimizer, int64_t tensor,
                                                  const char* name, schuss_buffer** values);
/* As it is stored, to be read only. */
SCHUSS_C_API schuss_status schuss_optimizer_state_view(const schuss_optimizer* optimizer,
                                                       int64_t tensor, const char* name,
                                                       schuss_array* view);

typedef struct schuss_checkpoint_options {
  size_t struct_size;
  int64_t without_params;
  schuss_loss_scaler* scaler;
  const char* note; /* For saving. */
} schuss_checkpoint_options;

SCHUSS_C_API schuss_status schuss_optimizer_save(const schuss_optimizer* optimizer,
                                                 const char* path,
                                                 const schuss_checkpoint_options* options);
SCHUSS_C_API schuss_status schuss_optimizer_save_to_buffer(const schuss_optimizer* optimizer,
                                                           const schuss_checkpoint_options* options,
                                                           schuss_buffer** buffer);
/* `note` may be NULL. */
SCHUSS_C_API schuss_status schuss_optimizer_load(schuss_optimizer* optimizer, const char* path,
                                                 const schuss_checkpoint_options* options,
                                                 schuss_buffer** note);
SCHUSS_C_API schuss_status
schuss_optimizer_load_from_buffer(schuss_optimizer* optimizer, const void* data, size_t size,
                                  const schuss_checkpoint_options* options, schuss_buffer** note);

typedef struct schuss_loss_scaler_options {
  size_t struct_size;
  double initial;   /* 0 is 65536. */
  double growth;    /* 0 is 2. */
  double backoff;   /* 0 is 0.5. */
  int64_t interval; /* 0 is 2000. */
} schuss_loss_scaler_options;

SCHUSS_C_API schuss_status schuss_loss_scaler_create(const schuss_loss_scaler_options* options,
                                                     schuss_loss_scaler** scaler);
SCHUSS_C_API void schuss_loss_scaler_destroy(schuss_loss_scaler* scaler);
SCHUSS_C_API schuss_status schuss_loss_scaler_scale(const schuss_loss_scaler* scaler,
                                                    double* scale);
SCHUSS_C_API schuss_status schuss_loss_scaler_record(schuss_loss_scaler* scaler, bool skipped);
