#include "capi/bridge.hpp"

using namespace schuss;
using namespace capi;

struct schuss_trainer {
  detail::TrainerBase value;
  Format format;
};
struct schuss_sampler {
  Sampler value;
};

static_assert(SCHUSS_WINDOW == static_cast<int>(Order::window));
static_assert(SCHUSS_STOP_INTERRUPTED == static_cast<int>(StopReason::interrupted));

namespace {

schuss_report view_of(const Report& r) {
  return {static_cast<int32_t>(r.reason),
          to_string(r.reason).data(),
          r.epochs,
          r.steps,
          r.samples,
          r.loss,
          r.losses.data(),
          r.losses.size(),
          r.validation_losses.data(),
          r.validation_losses.size(),
          r.best_epoch,
          r.threads};
}

struct OwnedReport : schuss_report {
  Report report;
};

template <class Run>
schuss_status offer_report(schuss_report** handle, Run run) {
  if (handle != nullptr) *handle = nullptr;
  return guarded([&] {
    auto owned = std::make_unique<OwnedReport>();
    owned->report = run();
    static_cast<schuss_report&>(*owned) = view_of(owned->report);
    if (handle != nullptr) *handle = owned.release();
  });
}

template <class Result>
std::function<Result(const Report&)> watcher(Result (*function)(void*, const schuss_report*),
                                             void* user) {
  if (function == nullptr) return {};
  return [=](const Report& report) {
    const schuss_report view = view_of(report);
    return function(user, &view);
  };
}

/// The fields that the options of minimize and of a trainer have in common.
void copy_steering(const auto& from, auto& to) {
  to.reduction = enum_of<Reduction>(from.reduction, "reduction");
  if (from.schedule != nullptr) to.schedule = from.schedule->value;
  to.max_norm = from.max_norm;
  to.max_value = from.max_value;
  to.lower = bound_of(from.lower, to.lower.value);
  to.upper = bound_of(from.upper, to.upper.value);
  to.threads = from.threads;
  to.shards = from.shards;
  to.scratch = from.scratch;
}

/// The same for minimize and a sampler.
void copy_sampling(const auto& from, auto& to) {
  to.batch = or_default(from.batch, to.batch);
  to.seed = from.seed;
  to.order = enum_of<Order>(from.order, "order");
  to.drop_last = from.drop_last != 0;
  to.weights = span_of(from.weights, from.weight_count, "weights");
}

MinimizeOptions minimize_options(const schuss_minimize_options* given) {
  const schuss_minimize_options& o = options_of(given);
  MinimizeOptions options;
  copy_sampling(o, options);
  copy_steering(o, options);
  options.epochs = or_default(o.epochs, options.epochs);
  if (o.plateau != nullptr) options.plateau = plateau_options(o.plateau);
  options.max_steps = o.max_steps;
  options.max_seconds = o.max_seconds;
  options.tolerance = optional_of(o.tolerance);
  if (o.validation != nullptr) options.validation = std::bind_front(o.validation, o.user);
  options.patience = or_default(o.patience, options.patience);
  options.on_epoch = watcher(o.on_epoch, o.user);
  options.stop_when = watcher(o.stop_when, o.user);
  options.progress = o.progress;
  options.checkpoint = or_default(o.checkpoint, "");
  options.checkpoint_seconds = or_default(o.checkpoint_seconds, options.checkpoint_seconds);
  options.checkpoint_steps = o.checkpoint_steps;
  if (o.interrupt != nullptr) options.interrupt = std::bind_front(o.interrupt, o.user);
  return options;
}

void store(const BatchResult& from, schuss_batch_result* result) {
  if (result != nullptr)
    *result = {from.loss, from.trouble ? static_cast<int32_t>(*from.trouble) : 0, {}};
}

}  // namespace

schuss_status schuss_minimize(schuss_objective objective, void* user, size_t sample_count,
                              schuss_array theta, const schuss_rule* rule,
                              const schuss_minimize_options* options, schuss_report** report) {
  return offer_report(report, [&] {
    const Objective callable(objective, user);
    const MutableArray array = array_of(theta);
    return minimize(ObjectiveRef::untyped(callable, array.format()), sample_count, array,
                    required(rule, "rule").value, minimize_options(options));
  });
}

schuss_status schuss_minimize_model(const schuss_model* model, schuss_array theta,
                                    const schuss_rule* rule, const schuss_minimize_options* options,
                                    schuss_report** report) {
  return offer_report(report, [&] {
    return minimize(required(model, "model").linear(), model_theta(theta),
                    required(rule, "rule").value, minimize_options(options));
  });
}

void schuss_report_destroy(schuss_report* report) { delete static_cast<OwnedReport*>(report); }

schuss_status schuss_trainer_create(schuss_array theta, const schuss_rule* rule,
                                    const schuss_trainer_options* options,
                                    schuss_trainer** trainer) {
  return create(trainer, [&] {
    TrainerOptions own;
    copy_steering(options_of(options), own);
    const MutableArray array = array_of(theta);
    return schuss_trainer{{array, required(rule, "rule").value, own}, array.format()};
  });
}

void schuss_trainer_destroy(schuss_trainer* trainer) { delete trainer; }

schuss_status schuss_trainer_step(schuss_trainer* trainer, schuss_objective objective, void* user,
                                  const size_t* samples, size_t count,
                                  schuss_batch_result* result) {
  return guarded([&] {
    auto& [own, format] = required(trainer, "trainer");
    const Objective callable(objective, user);
    store(own.step_objective(ObjectiveRef::untyped(callable, format), samples, count), result);
  });
}

schuss_status schuss_trainer_step_model(schuss_trainer* trainer, const schuss_model* model,
                                        const size_t* samples, size_t count,
                                        schuss_batch_result* result) {
  return guarded([&] {
    detail::TrainerBase& own = required(trainer, "trainer").value;
    const LinearModel& linear = required(model, "model").linear();
    store(samples != nullptr ? own.step(linear, {samples, count}) : own.step(linear), result);
  });
}

schuss_status schuss_trainer_steps(const schuss_trainer* trainer, int64_t* steps) {
  return give(steps, [&] { return required(trainer, "trainer").value.steps(); });
}

schuss_status schuss_trainer_eval(schuss_trainer* trainer) {
  return guarded([&] { required(trainer, "trainer").value.eval(); });
}

schuss_status schuss_trainer_train(schuss_trainer* trainer) {
  return guarded([&] { required(trainer, "trainer").value.train(); });
}

schuss_status schuss_trainer_save(const schuss_trainer* trainer, const char* path,
                                  const char* note) {
  return guarded(
      [&] { required(trainer, "trainer").value.save(text(path, "path"), or_default(note, "")); });
}

schuss_status schuss_trainer_load(schuss_trainer* trainer, const char* path, schuss_buffer** note) {
  return offer_text(note,
                    [&] { return required(trainer, "trainer").value.load(text(path, "path")); });
}

schuss_status schuss_sampler_create(size_t sample_count, const schuss_sampler_options* options,
                                    schuss_sampler** sampler) {
  return create(sampler, [&] {
    SamplerOptions own;
    copy_sampling(options_of(options), own);
    return Sampler(sample_count, own);
  });
}

void schuss_sampler_destroy(schuss_sampler* sampler) { delete sampler; }

schuss_status schuss_sampler_batches_per_epoch(const schuss_sampler* sampler, int64_t* count) {
  return give(count, [&] { return required(sampler, "sampler").value.batches_per_epoch(); });
}

schuss_status schuss_sampler_batch_size(const schuss_sampler* sampler, int64_t position,
                                        size_t* size) {
  return give(size, [&] { return required(sampler, "sampler").value.batch_size(position); });
}

schuss_status schuss_sampler_fill(const schuss_sampler* sampler, int64_t epoch, int64_t position,
                                  size_t first, size_t* samples, size_t count) {
  return guarded([&] {
    required(sampler, "sampler")
        .value.fill(epoch, position, first, span_of(samples, count, "samples"));
  });
}

schuss_status schuss_sampler_resize(schuss_sampler* sampler, size_t sample_count,
                                    const double* weights, size_t weight_count) {
  return guarded([&] {
    required(sampler, "sampler")
        .value.resize(sample_count, span_of(weights, weight_count, "weights"));
  });
}
