/* Plain C99, linked with --gc-sections. Every rule must still run on every target.
 * Prints the targets. */
#include <schuss/schuss.h>
#include <stdio.h>
#include <stdlib.h>

static void check(schuss_status status) {
  if (status == SCHUSS_OK) return;
  fprintf(stderr, "%s\n", schuss_last_error());
  abort();
}

static bool descends(const char* rule_name) {
  enum { size = 100000 };
  static float weights[size];
  static float grads[size];
  for (size_t i = 0; i < size; ++i) weights[i] = grads[i] = 1;

  const char* keys[] = {"lr"};
  const char* values[] = {"0.25"};
  schuss_rule* rule = NULL;
  schuss_optimizer* optimizer = NULL;
  const schuss_step_options options = {.struct_size = sizeof options, .zero_grad = true};
  check(schuss_rule_create(rule_name, keys, values, 1, &rule));
  check(schuss_optimizer_create(rule, NULL, &optimizer));
  check(schuss_optimizer_add(optimizer, "w", (schuss_array){weights, size, SCHUSS_F32},
                             (schuss_array){grads, size, SCHUSS_F32}, NULL, NULL));
  check(schuss_optimizer_step(optimizer, &options, NULL));
  const bool refuses = schuss_optimizer_load_from_buffer(optimizer, "\2\0\0\0\0\0\0\0{]", 10, NULL,
                                                         NULL) == SCHUSS_REFUSED;
  schuss_optimizer_destroy(optimizer);
  schuss_rule_destroy(rule);
  return refuses && weights[0] < 1 && weights[size - 1] == weights[0] && grads[0] == 0;
}

int main(void) {
  for (size_t t = 0;; ++t) {
    const char* target = NULL;
    check(schuss_supported_target(t, &target));
    if (target == NULL) return EXIT_SUCCESS;
    check(schuss_set_target(target));
    size_t count = 0;
    for (;; ++count) {
      const char* name = NULL;
      check(schuss_rule_name(count, &name));
      if (name == NULL) break;
      if (!descends(name)) return EXIT_FAILURE;
    }
    printf("%s: %zu rules\n", target, count);
  }
}
