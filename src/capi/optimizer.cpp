#include "capi/bridge.hpp"

using namespace schuss;
using namespace capi;

struct schuss_optimizer {
  Optimizer value;
};
struct schuss_loss_scaler {
  LossScaler value;
};

namespace {

auto& of(auto* optimizer) { return required(optimizer, "optimizer").value; }

LossScaler* scaler_of(schuss_loss_scaler* scaler) {
  return scaler != nullptr ? &scaler->value : nullptr;
}

ParallelFor pool_of(const schuss_optimizer_options& o) {
  if (o.parallel_for == nullptr) return {};
  using Task = std::function<void(std::int64_t)>;
  return [run = o.parallel_for, pool = o.pool](std::int64_t count, const Task& task) {
    run(
        pool, count, [](void* job, int64_t index) { (*static_cast<Task*>(job))(index); },
        const_cast<Task*>(&task));
  };
}

[[gnu::always_inline]] inline StepOptions step_options(const schuss_step_options* given) {
  const schuss_step_options& o = options_of(given);
  return {o.max_norm,
          o.zero_grad != 0,
          o.max_value,
          optional_of(o.loss_scale),
          scaler_of(o.scaler),
          o.skip_nonfinite != 0,
          optional_of(o.global_norm)};
}

void store(const StepResult& from, schuss_step_result* result) {
  if (result != nullptr) *result = {from.skipped, from.grad_norm, from.nonfinite, {}};
}

SaveOptions save_options(const schuss_checkpoint_options* given) {
  const schuss_checkpoint_options& o = options_of(given);
  return {o.without_params == 0, scaler_of(o.scaler), or_default(o.note, "")};
}

LoadOptions load_options(const schuss_checkpoint_options* given) {
  const schuss_checkpoint_options& o = options_of(given);
  return {o.without_params == 0, scaler_of(o.scaler)};
}

}  // namespace

schuss_status schuss_optimizer_create(const schuss_rule* rule,
                                      const schuss_optimizer_options* options,
                                      schuss_optimizer** optimizer) {
  return create(optimizer, [&] {
    const schuss_optimizer_options& o = options_of(options);
    return Optimizer(required(rule, "rule").value, {o.threads, o.seed, pool_of(o)});
  });
}

void schuss_optimizer_destroy(schuss_optimizer* optimizer) { delete optimizer; }

schuss_status schuss_optimizer_add_group(schuss_optimizer* optimizer, const schuss_rule* rule,
                                         int64_t* group) {
  return guarded([&] {
    const std::int64_t index = of(optimizer).add_group(required(rule, "rule").value);
    if (group != nullptr) *group = index;
  });
}

schuss_status schuss_optimizer_add(schuss_optimizer* optimizer, const char* name,
                                   schuss_array params, schuss_array grads,
                                   const schuss_tensor_options* options, int64_t* tensor) {
  return guarded([&] {
    const schuss_tensor_options& o = options_of(options);
    const std::int64_t index = of(optimizer).add(
        text(name, "name"), array_of(params), optional_array(grads),
        {enum_of<Format>(o.state, "state"), o.group, enum_of<Rounding>(o.rounding, "rounding"),
         optional_array(o.copy), bound_of(o.lower, -detail::infinity),
         bound_of(o.upper, detail::infinity), o.average_decay, or_default(o.row_size, 1)});
    if (tensor != nullptr) *tensor = index;
  });
}

schuss_status schuss_optimizer_find(const schuss_optimizer* optimizer, const char* name,
                                    int64_t* tensor) {
  return give(tensor, [&] { return of(optimizer).index_of(text(name, "name")); });
}

schuss_status schuss_optimizer_set_gradient(schuss_optimizer* optimizer, int64_t tensor,
                                            schuss_array grads) {
  return guarded([&] { of(optimizer).set_gradient(tensor, optional_array(grads)); });
}

schuss_status schuss_optimizer_set_sparse_gradient(schuss_optimizer* optimizer, int64_t tensor,
                                                   schuss_indices rows, schuss_array values) {
  return guarded([&] {
    of(optimizer).set_sparse_gradient(tensor, indices_of(rows, "rows"), array_of(values));
  });
}

schuss_status schuss_optimizer_step(schuss_optimizer* optimizer, const schuss_step_options* options,
                                    schuss_step_result* result) {
  return guarded([&] { store(of(optimizer).step(step_options(options)), result); });
}

schuss_status schuss_optimizer_step_tensor(schuss_optimizer* optimizer, int64_t tensor,
                                           const schuss_step_options* options,
                                           schuss_step_result* result) {
  return guarded([&] { store(of(optimizer).step_tensor(tensor, step_options(options)), result); });
}

schuss_status schuss_optimizer_sum_of_squares(schuss_optimizer* optimizer, double* sum) {
  return give(sum, [&] { return of(optimizer).sum_of_squares(); });
}

schuss_status schuss_optimizer_rule(const schuss_optimizer* optimizer, int64_t group,
                                    schuss_rule** rule) {
  return create(rule, [&] { return of(optimizer).rule(group); });
}

schuss_status schuss_optimizer_set_rule(schuss_optimizer* optimizer, const schuss_rule* rule,
                                        int64_t group) {
  return guarded([&] { of(optimizer).set_rule(required(rule, "rule").value, group); });
}

schuss_status schuss_optimizer_set_lr(schuss_optimizer* optimizer, double lr, int64_t group) {
  return guarded([&] {
    group == SCHUSS_ALL_GROUPS ? of(optimizer).set_lr(lr) : of(optimizer).set_lr(lr, group);
  });
}

schuss_status schuss_optimizer_set_lr_factor(schuss_optimizer* optimizer, double factor) {
  return guarded([&] { of(optimizer).set_lr_factor(factor); });
}

schuss_status schuss_optimizer_eval(schuss_optimizer* optimizer) {
  return guarded([&] { of(optimizer).eval(); });
}

schuss_status schuss_optimizer_train(schuss_optimizer* optimizer) {
  return guarded([&] { of(optimizer).train(); });
}

schuss_status schuss_optimizer_training(const schuss_optimizer* optimizer, bool* training) {
  return give(training, [&] { return of(optimizer).training(); });
}

schuss_status schuss_optimizer_tensor_count(const schuss_optimizer* optimizer, int64_t* count) {
  return give(count, [&] { return of(optimizer).tensor_count(); });
}

schuss_status schuss_optimizer_step_count(const schuss_optimizer* optimizer, int64_t tensor,
                                          int64_t* count) {
  return give(count, [&] { return of(optimizer).step_count(tensor); });
}

schuss_status schuss_optimizer_state_name(const schuss_optimizer* optimizer, int64_t tensor,
                                          size_t index, const char** name) {
  return give(name, [&] {
    const std::vector<std::string_view> names = of(optimizer).state_names(tensor);
    return index < names.size() ? names[index].data() : nullptr;
  });
}

schuss_status schuss_optimizer_state(const schuss_optimizer* optimizer, int64_t tensor,
                                     const char* name, schuss_buffer** values) {
  return create(values, [&] { return of(optimizer).state(tensor, text(name, "name")); });
}

schuss_status schuss_optimizer_state_view(const schuss_optimizer* optimizer, int64_t tensor,
                                          const char* name, schuss_array* view) {
  return give(view, [&] {
    const ArrayView found = of(optimizer).state_view(tensor, text(name, "name"));
    return schuss_array{const_cast<void*>(found.data()), found.size(),
                        static_cast<int32_t>(found.format())};
  });
}

schuss_status schuss_optimizer_save(const schuss_optimizer* optimizer, const char* path,
                                    const schuss_checkpoint_options* options) {
  return guarded([&] { of(optimizer).save(text(path, "path"), save_options(options)); });
}

schuss_status schuss_optimizer_save_to_buffer(const schuss_optimizer* optimizer,
                                              const schuss_checkpoint_options* options,
                                              schuss_buffer** buffer) {
  return create(buffer, [&] { return of(optimizer).save_to_buffer(save_options(options)); });
}

schuss_status schuss_optimizer_load(schuss_optimizer* optimizer, const char* path,
                                    const schuss_checkpoint_options* options,
                                    schuss_buffer** note) {
  return offer_text(note,
                    [&] { return of(optimizer).load(text(path, "path"), load_options(options)); });
}

schuss_status schuss_optimizer_load_from_buffer(schuss_optimizer* optimizer, const void* data,
                                                size_t size,
                                                const schuss_checkpoint_options* options,
                                                schuss_buffer** note) {
  return offer_text(note, [&] {
    return of(optimizer).load_from_buffer(
        span_of(static_cast<const std::byte*>(data), size, "data"), load_options(options));
  });
}

schuss_status schuss_loss_scaler_create(const schuss_loss_scaler_options* options,
                                        schuss_loss_scaler** scaler) {
  return create(scaler, [&] {
    const schuss_loss_scaler_options& o = options_of(options);
    constexpr LossScalerOptions defaults;
    return LossScaler(
        {or_default(o.initial, defaults.initial), or_default(o.growth, defaults.growth),
         or_default(o.backoff, defaults.backoff), or_default(o.interval, defaults.interval)});
  });
}

void schuss_loss_scaler_destroy(schuss_loss_scaler* scaler) { delete scaler; }

schuss_status schuss_loss_scaler_scale(const schuss_loss_scaler* scaler, double* scale) {
  return give(scale, [&] { return required(scaler, "scaler").value.scale(); });
}

schuss_status schuss_loss_scaler_record(schuss_loss_scaler* scaler, bool skipped) {
  return guarded([&] { required(scaler, "scaler").value.record(skipped); });
}
