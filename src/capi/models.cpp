#include <algorithm>

#include "capi/bridge.hpp"
#include "optimizer/operands.hpp"
#include "support/format.hpp"

using namespace schuss;
using namespace capi;

namespace {

Rows rows_of(const schuss_rows* given) {
  const schuss_rows& x = required(given, "x");
  const std::span values = span_of(x.values, x.value_count, "x.values");
  if (x.row_starts.data == nullptr && x.row_starts.size == 0 && x.columns == nullptr) return values;
  return Csr{values, span_of(x.columns, x.value_count, "x.columns"),
             indices_of(x.row_starts, "x.row_starts")};
}

ModelOptions model_options(const schuss_model_options* given) {
  const schuss_model_options& o = options_of(given);
  return {o.l2, o.without_intercept == 0,
          span_of(o.sample_weights, o.sample_weight_count, "sample_weights")};
}

template <class T>
void deliver(const std::vector<T>& results, T* room, std::size_t count) {
  if (count != results.size()) fail("count is ", count, "; there are ", results.size(), " results");
  std::ranges::copy(results, span_of(room, count, "the place for the results").begin());
}

}  // namespace

std::span<float> capi::model_theta(const schuss_array& theta) {
  const MutableArray array = array_of(theta);
  if (array.format() != Format::f32)
    fail("theta is ", detail::name_of(array.format()), "; for a built-in model it must be f32");
  detail::check_floats("theta", array);
  return {static_cast<float*>(array.data()), array.size()};
}

double Objective::operator()(const ObjectiveRef::Arguments& given) const {
  const schuss_batch batch{given.theta,          given.grad,
                           given.size,           given.samples.data(),
                           given.samples.size(), given.scratch_size != 0 ? given.scratch : nullptr};
  double loss = 0;
  if (const int code = function_(user_, &batch, &loss); code != 0)
    throw ObjectiveFailed(detail::text_of("the objective returned ", code));
  return loss;
}

schuss_status schuss_least_squares_create(const schuss_rows* x, int64_t features,
                                          const float* targets, size_t target_count,
                                          int64_t outputs, const schuss_model_options* options,
                                          schuss_model** model) {
  return create(model, [&] {
    return LeastSquares(rows_of(x), features, span_of(targets, target_count, "targets"), outputs,
                        model_options(options));
  });
}

schuss_status schuss_logistic_create(const schuss_rows* x, int64_t features, const int32_t* labels,
                                     size_t label_count, const schuss_model_options* options,
                                     schuss_model** model) {
  return create(model, [&] {
    return Logistic(rows_of(x), features, span_of(labels, label_count, "labels"),
                    model_options(options));
  });
}

schuss_status schuss_softmax_create(const schuss_rows* x, int64_t features, const int32_t* labels,
                                    size_t label_count, int64_t classes,
                                    const schuss_model_options* options, schuss_model** model) {
  return create(model, [&] {
    return Softmax(rows_of(x), features, span_of(labels, label_count, "labels"), classes,
                   model_options(options));
  });
}

void schuss_model_destroy(schuss_model* model) { delete model; }

schuss_status schuss_model_parameter_count(const schuss_model* model, size_t* count) {
  return give(count, [&] { return required(model, "model").linear().parameter_count(); });
}

schuss_status schuss_model_loss(const schuss_model* model, schuss_array theta, double* loss) {
  return give(loss, [&] { return required(model, "model").linear().loss(model_theta(theta)); });
}

schuss_status schuss_model_predict(const schuss_model* model, schuss_array theta,
                                   const schuss_rows* x, float* predictions, size_t count) {
  return guarded([&] {
    deliver(required(model, "model").linear().predict(model_theta(theta), rows_of(x)), predictions,
            count);
  });
}

schuss_status schuss_model_classify(const schuss_model* model, schuss_array theta,
                                    const schuss_rows* x, int32_t* labels, size_t count) {
  const auto classify = [&]<class Model>(const Model& own) {
    if constexpr (std::is_same_v<Model, LeastSquares>) {
      fail("the model is least squares; it must be logistic or softmax");
    } else {
      deliver(own.classify(model_theta(theta), rows_of(x)), labels, count);
    }
  };
  return guarded([&] { std::visit(classify, required(model, "model").value); });
}

schuss_status schuss_check_gradient(schuss_objective objective, void* user, size_t sample_count,
                                    schuss_array theta,
                                    const schuss_gradient_check_options* options,
                                    schuss_gradient_check* result) {
  return give(result, [&] {
    const schuss_gradient_check_options& o = options_of(options);
    const Objective callable(objective, user);
    const ArrayView array = array_of(theta);
    const GradientCheck found = check_gradient(ObjectiveRef::untyped(callable, array.format()),
                                               sample_count, array, {o.step, o.scratch});
    return schuss_gradient_check{found.worst, found.analytic, found.numeric, found.error};
  });
}
