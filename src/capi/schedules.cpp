#include "capi/bridge.hpp"

using namespace schuss;
using namespace capi;

struct schuss_plateau {
  Plateau value;
};

PlateauOptions capi::plateau_options(const schuss_plateau_options* given) {
  const schuss_plateau_options& o = options_of(given);
  constexpr PlateauOptions defaults;
  return {or_default(o.factor, defaults.factor), *or_default(o.patience, &defaults.patience),
          *or_default(o.threshold, &defaults.threshold), o.least_factor};
}

schuss_status schuss_schedule_warmup(int64_t steps, const schuss_schedule* then,
                                     schuss_schedule** schedule) {
  return create(schedule, [&] {
    return schedule::warmup(steps, then != nullptr ? then->value : Schedule());
  });
}

schuss_status schuss_schedule_step(int64_t every, double factor, schuss_schedule** schedule) {
  return create(schedule, [&] { return schedule::step(every, factor); });
}

schuss_status schuss_schedule_exponential(int64_t steps, double factor,
                                          schuss_schedule** schedule) {
  return create(schedule, [&] { return schedule::exponential(steps, factor); });
}

schuss_status schuss_schedule_linear(int64_t steps, double end, schuss_schedule** schedule) {
  return create(schedule, [&] { return schedule::linear(steps, end); });
}

schuss_status schuss_schedule_cosine(int64_t steps, double end, schuss_schedule** schedule) {
  return create(schedule, [&] { return schedule::cosine(steps, end); });
}

schuss_status schuss_schedule_cosine_restarts(int64_t steps, int64_t growth, double end,
                                              schuss_schedule** schedule) {
  return create(schedule, [&] { return schedule::cosine_restarts(steps, growth, end); });
}

schuss_status schuss_schedule_one_cycle(int64_t steps, double rise, double start, double end,
                                        schuss_schedule** schedule) {
  return create(schedule, [&] { return schedule::one_cycle(steps, rise, start, end); });
}

schuss_status schuss_schedule_custom(double (*factor)(void* user, int64_t steps_taken), void* user,
                                     schuss_schedule** schedule) {
  return create(schedule,
                [&] { return Schedule(std::bind_front(&required(factor, "factor"), user)); });
}

void schuss_schedule_destroy(schuss_schedule* schedule) { delete schedule; }

schuss_status schuss_schedule_at(const schuss_schedule* schedule, int64_t steps_taken,
                                 double* factor) {
  return give(factor, [&] { return required(schedule, "schedule").value(steps_taken); });
}

schuss_status schuss_plateau_create(const schuss_plateau_options* options,
                                    schuss_plateau** plateau) {
  return create(plateau, [&] { return Plateau(plateau_options(options)); });
}

void schuss_plateau_destroy(schuss_plateau* plateau) { delete plateau; }

schuss_status schuss_plateau_observe(schuss_plateau* plateau, double loss, double* factor) {
  return give(factor, [&] { return required(plateau, "plateau").value.observe(loss); });
}
