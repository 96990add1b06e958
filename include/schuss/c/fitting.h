/* The whole loop, and its parts. See minimize.hpp, trainer.hpp and sampler.hpp. */
#pragma once

#include <stdio.h>

#include "schuss/c/models.h"
#include "schuss/c/rules.h"
#include "schuss/c/schedules.h"

enum schuss_order {
  SCHUSS_SHUFFLED = 0,
  SCHUSS_SEQUENTIAL = 1,
  SCHUSS_WITH_REPLACEMENT = 2,
  SCHUSS_WINDOW = 3
};
enum schuss_reduction { SCHUSS_MEAN = 0, SCHUSS_SUM = 1 };
enum schuss_stop_reason {
  SCHUSS_STOP_EPOCHS = 0,
  SCHUSS_STOP_STEPS = 1,
  SCHUSS_STOP_TIME = 2,
  SCHUSS_STOP_TOLERANCE = 3,
  SCHUSS_STOP_VALIDATION = 4,
  SCHUSS_STOP_CALLBACK = 5,
  SCHUSS_STOP_DIVERGED = 6,
  SCHUSS_STOP_NONFINITE_LOSS = 7,
  SCHUSS_STOP_NONFINITE_GRADIENT = 8,
  SCHUSS_STOP_INTERRUPTED = 9
};

/* schuss allocates it, and later releases may add fields. */
typedef struct schuss_report {
  int32_t reason;
  const char* reason_in_words;
  int64_t epochs;
  int64_t steps;
  int64_t samples;
  double loss;
  const double* losses;
  size_t loss_count;
  const double* validation_losses;
  size_t validation_loss_count;
  int64_t best_epoch;
  int64_t threads;
} schuss_report;

typedef struct schuss_minimize_options {
  size_t struct_size;
  int64_t epochs; /* 0 is one, or no limit if any other way to stop is set. */
  int64_t batch;  /* 0 is 32. */
  int64_t seed;
  int32_t reduction;
  int32_t order;
  int64_t drop_last;
  const double* weights;
  size_t weight_count;

  const schuss_schedule* schedule;
  const schuss_plateau_options* plateau;
  double max_norm;
  double max_value;
  const schuss_bound* lower;
  const schuss_bound* upper;

  int64_t max_steps;
  double max_seconds;
  const double* tolerance;
  double (*validation)(void* user);
  int64_t patience; /* 0 is 5. */
  void (*on_epoch)(void* user, const schuss_report* report);
  bool (*stop_when)(void* user, const schuss_report* report);
  void* user; /* For those three, and `interrupt`. */
  FILE* progress;

  int64_t threads;
  int64_t shards;
  int64_t scratch;

  const char* checkpoint;
  double checkpoint_seconds; /* 0 is 60, and INFINITY is never. */
  int64_t checkpoint_steps;
  bool (*interrupt)(void* user);
} schuss_minimize_options;

/* `report` may be NULL. */
SCHUSS_C_API schuss_status schuss_minimize(schuss_objective objective, void* user,
                                           size_t sample_count, schuss_array theta,
                                           const schuss_rule* rule,
                                           const schuss_minimize_options* options,
                                           schuss_report** report);
SCHUSS_C_API schuss_status schuss_minimize_model(const schuss_model* model, schuss_array theta,
                                                 const schuss_rule* rule,
                                                 const schuss_minimize_options* options,
                                                 schuss_report** report);
SCHUSS_C_API void schuss_report_destroy(schuss_report* report);

typedef struct schuss_trainer schuss_trainer;

typedef struct schuss_trainer_options {
  size_t struct_size;
  int32_t reduction;
  const schuss_schedule* schedule;
  double max_norm;
  double max_value;
  const schuss_bound* lower;
  const schuss_bound* upper;
  int64_t threads;
  int64_t shards;
  int64_t scratch;
} schuss_trainer_options;

typedef struct schuss_batch_result {
  double loss;
  int32_t trouble; /* 0, SCHUSS_STOP_NONFINITE_LOSS or SCHUSS_STOP_NONFINITE_GRADIENT. */
  int64_t reserved[2];
} schuss_batch_result;

SCHUSS_C_API schuss_status schuss_trainer_create(schuss_array theta, const schuss_rule* rule,
                                                 const schuss_trainer_options* options,
                                                 schuss_trainer** trainer);
SCHUSS_C_API void schuss_trainer_destroy(schuss_trainer* trainer);
/* NULL `samples` are 0 to count - 1, or all of a model's. `result` may be NULL. */
SCHUSS_C_API schuss_status schuss_trainer_step(schuss_trainer* trainer, schuss_objective objective,
                                               void* user, const size_t* samples, size_t count,
                                               schuss_batch_result* result);
SCHUSS_C_API schuss_status schuss_trainer_step_model(schuss_trainer* trainer,
                                                     const schuss_model* model,
                                                     const size_t* samples, size_t count,
                                                     schuss_batch_result* result);
SCHUSS_C_API schuss_status schuss_trainer_steps(const schuss_trainer* trainer, int64_t* steps);
SCHUSS_C_API schuss_status schuss_trainer_eval(schuss_trainer* trainer);
SCHUSS_C_API schuss_status schuss_trainer_train(schuss_trainer* trainer);
/* `note` may be NULL in both. */
SCHUSS_C_API schuss_status schuss_trainer_save(const schuss_trainer* trainer, const char* path,
                                               const char* note);
SCHUSS_C_API schuss_status schuss_trainer_load(schuss_trainer* trainer, const char* path,
                                               schuss_buffer** note);

typedef struct schuss_sampler schuss_sampler;

typedef struct schuss_sampler_options {
  size_t struct_size;
  int64_t batch; /* 0 is 32. */
  int64_t seed;
  int32_t order;
  int32_t drop_last;
  const double* weights;
  size_t weight_count;
} schuss_sampler_options;

SCHUSS_C_API schuss_status schuss_sampler_create(size_t sample_count,
                                                 const schuss_sampler_options* options,
                                                 schuss_sampler** sampler);
SCHUSS_C_API void schuss_sampler_destroy(schuss_sampler* sampler);
SCHUSS_C_API schuss_status schuss_sampler_batches_per_epoch(const schuss_sampler* sampler,
                                                            int64_t* count);
SCHUSS_C_API schuss_status schuss_sampler_batch_size(const schuss_sampler* sampler,
                                                     int64_t position, size_t* size);
SCHUSS_C_API schuss_status schuss_sampler_fill(const schuss_sampler* sampler, int64_t epoch,
                                               int64_t position, size_t first, size_t* samples,
                                               size_t count);
SCHUSS_C_API schuss_status schuss_sampler_resize(schuss_sampler* sampler, size_t sample_count,
                                                 const double* weights, size_t weight_count);
