/* Update rules, by the names and options of rules.hpp. */
#pragma once

#include "schuss/c/base.h"

typedef struct schuss_rule schuss_rule;

/* Such as "Adam", with keys {"lr", "amsgrad"} and values {"0.01", "true"}. */
SCHUSS_C_API schuss_status schuss_rule_create(const char* name, const char* const* keys,
                                              const char* const* values, size_t count,
                                              schuss_rule** rule);
/* Such as "Adam lr=0.01 amsgrad=true". */
SCHUSS_C_API schuss_status schuss_rule_parse(const char* text, schuss_rule** rule);
SCHUSS_C_API void schuss_rule_destroy(schuss_rule* rule);

/* As a number, a flag is 0 or 1, and a choice is its index in its enumeration. */
SCHUSS_C_API schuss_status schuss_rule_set(schuss_rule* rule, const char* key, double value);
SCHUSS_C_API schuss_status schuss_rule_get(const schuss_rule* rule, const char* key, double* value);
SCHUSS_C_API schuss_status schuss_rule_to_string(const schuss_rule* rule, schuss_buffer** text);

/* The name of each rule in turn, and NULL past the last. */
SCHUSS_C_API schuss_status schuss_rule_name(size_t index, const char** name);

enum { SCHUSS_MAX_STATE_ARRAYS = 3 };

typedef struct schuss_state_spec {
  const char* name; /* NULL for an array that the rule does not have. */
  int32_t format;
  double initial;
} schuss_state_spec;

SCHUSS_C_API schuss_status schuss_state_specs(const schuss_rule* rule, int32_t format,
                                              schuss_state_spec specs[SCHUSS_MAX_STATE_ARRAYS]);
