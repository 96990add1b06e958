/* Plain C, linked with --gc-sections. Every rule must still run on every target.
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
  constexpr size_t size = 100'000;
  static float weights[size];
  static float grads[size];
  for (size_t i = 0; i < size; ++i) weights[i] = grads[i] = 1;

  const char* keys[] = {"lr"};
  const char* values[] = {"0.25"};
  schuss_rule* rule = nullptr;
  schuss_optimizer* optimizer = nullptr;
  const schuss_step_options options = {.struct_size = sizeof options, .zero_grad = true};
  check(schuss_rule_create(rule_name, keys, values, 1, &rule));
  check(schuss_optimizer_create(rule, nullptr, &optimizer));
  check(schuss_optimizer_add(optimizer, "w", (schuss_array){weights, size, SCHUSS_F32},
                             (schuss_array){grads, size, SCHUSS_F32}, nullptr, nullptr));
  check(schuss_optimizer_step(optimizer, &options, nullptr));
  const bool refuses = schuss_optimizer_load_from_buffer(optimizer, "\2\0\0\0\0\0\0\0{]", 10,
                                                         nullptr, nullptr) == SCHUSS_REFUSED;
  schuss_optimizer_destroy(optimizer);
  schuss_rule_destroy(rule);
  return refuses && weights[0] < 1 && weights[size - 1] == weights[0] && grads[0] == 0;
}

int main() {
  for (size_t t = 0;; ++t) {
    const char* target = nullptr;
    check(schuss_supported_target(t, &target));
    if (target == nullptr) return EXIT_SUCCESS;
    check(schuss_set_target(target));
    size_t count = 0;
    for (;; ++count) {
      const char* name = nullptr;
      check(schuss_rule_name(count, &name));
      if (name == nullptr) break;
      if (!descends(name)) return EXIT_FAILURE;
    }
    printf("%s: %zu rules\n", target, count);
  }
}
