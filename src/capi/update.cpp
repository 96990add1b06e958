#include "capi/bridge.hpp"

using namespace schuss;
using namespace capi;

namespace {

[[gnu::always_inline]] inline Arrays arrays_of(const schuss_arrays* given) {
  const schuss_arrays& a = options_of(&required(given, "arrays"));
  return {array_of(a.params),
          array_of(a.grads),
          {optional_array(a.state[0]), optional_array(a.state[1]), optional_array(a.state[2])},
          optional_array(a.master),
          optional_array(a.copy),
          optional_array(a.average),
          bound_of(a.lower, -detail::infinity),
          bound_of(a.upper, detail::infinity)};
}

[[gnu::always_inline]] inline UpdateOptions update_options(const schuss_update_options* given) {
  UpdateOptions options;
  if (given == nullptr) return options;
  const schuss_update_options& o = options_of(given);
  options.offset = o.offset;
  if (o.norms != nullptr) options.norms = {o.norms->direction, o.norms->params};
  if (o.grad_scale != nullptr) options.grad_scale = *o.grad_scale;
  options.max_value = o.max_value;
  options.zero_grad = o.zero_grad != 0;
  options.rounding = enum_of<Rounding>(o.rounding, "rounding");
  options.seed = o.seed;
  options.tensor = o.tensor;
  options.average_decay = or_default(o.average_decay, options.average_decay);
  if (o.history != nullptr) options.history = std::to_array(o.history->values);
  return options;
}

}  // namespace

schuss_status schuss_update(const schuss_rule* rule, int64_t step, const schuss_arrays* arrays,
                            const schuss_update_options* options, int64_t* nonfinite) {
  return guarded([&] {
    const std::int64_t count =
        update(required(rule, "rule").value, step, arrays_of(arrays), update_options(options));
    if (nonfinite != nullptr) *nonfinite = count;
  });
}

schuss_status schuss_measure(const schuss_rule* rule, int64_t step, const schuss_arrays* arrays,
                             const schuss_update_options* options, schuss_norms* sums_of_squares) {
  return give(sums_of_squares, [&] {
    const SumsOfSquares sums =
        measure(required(rule, "rule").value, step, arrays_of(arrays), update_options(options));
    return schuss_norms{sums.direction, sums.params};
  });
}

schuss_status schuss_sum_of_squares(schuss_array values, double* sum) {
  return give(sum, [&] { return sum_of_squares(array_of(values)); });
}

schuss_status schuss_advance(const schuss_rule* rule, int64_t step, schuss_history* history) {
  return give(history, [&] {
    const History next =
        advance(required(rule, "rule").value, step, std::to_array(history->values));
    return schuss_history{{next[0], next[1]}};
  });
}

schuss_status schuss_lookahead(const schuss_rule* rule, double* factor) {
  return give(factor, [&] { return lookahead(required(rule, "rule").value); });
}
