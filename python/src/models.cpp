// The built-in models, over a 2-D float32 array or a SciPy CSR matrix.
#include <limits>

#include "arrays.hpp"

namespace schuss::python {
namespace {

struct PyLeastSquares : Model {};
struct Classifier : Model {};
struct PyLogistic : Classifier {};
struct PySoftmax : Classifier {};

struct Inputs {
  Rows rows;
  std::int64_t features;
};

Array kept_array(const char* name, nb::handle object, nb::list& keep) {
  Array array;
  if (!nb::try_cast(object, array, false))
    throw nb::type_error((std::string(name) + " must be an array").c_str());
  // This also pins the buffer, so that NumPy refuses to resize it.
  keep.append(nb::cast(array));
  return array;
}

Inputs inputs_of(nb::handle x, nb::list& keep) {
  if (!nb::hasattr(x, "tocsr")) {
    const Array dense = kept_array("x", x, keep);
    if (dense.ndim() != 2)
      throw Error("x has " + std::to_string(dense.ndim()) + " axes; it must have 2");
    return {span_of<float>("x", dense, "float32"), static_cast<std::int64_t>(dense.shape(1))};
  }
  if (!x.attr("format").equal(nb::str("csr")) || nb::len(nb::tuple(x.attr("shape"))) != 2)
    throw Error("a sparse x must be a CSR matrix, since it is not copied; x.tocsr() makes one");
  return {Csr{span_of<float>("x.data", kept_array("x.data", x.attr("data"), keep), "float32"),
              span_of<std::int32_t>("x.indices", kept_array("x.indices", x.attr("indices"), keep),
                                    "int32"),
              indices_of("x.indptr", kept_array("x.indptr", x.attr("indptr"), keep))},
          nb::cast<std::int64_t>(x.attr("shape")[1])};
}

/// Labels are few beside the inputs, so those of any integer type are copied.
std::vector<std::int32_t> labels_of(nb::handle given) {
  const nb::object array = nb::module_::import_("numpy").attr("asarray")(given);
  if (!nb::str("iub").attr("__contains__")(array.attr("dtype").attr("kind")).is(nb::bool_(true)))
    throw Error("labels must be integers");
  const auto wide = nb::cast<Array>(array.attr("astype")("int64", "order"_a = "C"));
  std::vector<std::int32_t> labels;
  labels.reserve(wide.size());
  // One out of range stays so, and the model names its row.
  for (const std::int64_t label : span_of<std::int64_t>("labels", wide, "int64"))
    labels.push_back(
        static_cast<std::int32_t>(std::clamp<std::int64_t>(label, INT32_MIN, INT32_MAX)));
  return labels;
}

ModelOptions model_options(double l2, bool intercept, const std::optional<Array>& sample_weights,
                           nb::list& keep) {
  if (!sample_weights) return {l2, intercept};
  keep.append(nb::cast(*sample_weights));
  return {l2, intercept, span_of<float>("sample_weights", *sample_weights, "float32")};
}

/// Calls apply(theta, rows) without the GIL.
auto on_rows(const Model& model, const Array& theta, nb::handle x, auto apply) {
  nb::list keep;
  const Inputs inputs = inputs_of(x, keep);
  if (inputs.features != model.linear().features()) {
    throw Error("x has " + std::to_string(inputs.features) + " columns; it must have " +
                std::to_string(model.linear().features()));
  }
  const std::span<const float> parameters = span_of<float>("theta", theta, "float32");
  return without_gil([&] { return apply(parameters, inputs.rows); });
}

auto predict(const Model& model, const Array& theta, nb::handle x) {
  std::vector<float> values = on_rows(model, theta, x, [&](auto parameters, const Rows& rows) {
    return model.linear().predict(parameters, rows);
  });
  const auto outputs = static_cast<std::size_t>(model.linear().outputs());
  std::vector shape{values.size() / outputs};
  if (outputs > 1) shape.push_back(outputs);
  return to_numpy(std::move(values), shape);
}

auto classify(const Classifier& model, const Array& theta, nb::handle x) {
  std::vector<std::int32_t> labels =
      on_rows(model, theta, x, [&](auto parameters, const Rows& rows) {
        const auto* logistic = std::get_if<Logistic>(&model.value);
        return logistic != nullptr ? logistic->classify(parameters, rows)
                                   : std::get<Softmax>(model.value).classify(parameters, rows);
      });
  const std::size_t count = labels.size();
  return to_numpy(std::move(labels), {count});
}

/// Binds a model whose constructor takes `x`, then Arguments, and then the options of all.
template <class Own, class Base, class... Arguments>
void bind_model(nb::module_& module, const char* name, const char* doc,
                void (*make)(Model&, const Inputs&, const ModelOptions&, Arguments...),
                const auto&... names) {
  const auto init = [make](Own* self, nb::handle x, Arguments... arguments, double l2,
                           bool intercept, const std::optional<Array>& sample_weights) {
    Own model;
    make(model, inputs_of(x, model.arrays),
         model_options(l2, intercept, sample_weights, model.arrays), arguments...);
    new (self) Own(std::move(model));
  };
  nb::class_<Own, Base>(module, name, doc)
      .def("__init__", init, "x"_a, names..., nb::kw_only(), "l2"_a = 0.0, "intercept"_a = true,
           "sample_weights"_a = nb::none());
}

void make_least_squares(Model& model, const Inputs& x, const ModelOptions& options,
                        const Array& targets) {
  model.arrays.append(nb::cast(targets));
  const auto outputs = static_cast<std::int64_t>(targets.ndim() == 2 ? targets.shape(1) : 1);
  model.value = LeastSquares(x.rows, x.features, span_of<float>("targets", targets, "float32"),
                             outputs, options);
}

void make_logistic(Model& model, const Inputs& x, const ModelOptions& options, nb::handle labels) {
  model.labels = labels_of(labels);
  model.value = Logistic(x.rows, x.features, model.labels, options);
}

void make_softmax(Model& model, const Inputs& x, const ModelOptions& options, nb::handle labels,
                  std::int64_t classes) {
  model.labels = labels_of(labels);
  model.value = Softmax(x.rows, x.features, model.labels, classes, options);
}

}  // namespace

const LinearModel& Model::linear() const {
  if (const auto* own = std::get_if<LeastSquares>(&value)) return *own;
  if (const auto* own = std::get_if<Logistic>(&value)) return *own;
  return std::get<Softmax>(value);
}

void bind_models(nb::module_& module) {
  nb::class_<Model>(module, "LinearModel",
                    "theta is a row of weights for each output, and then the intercepts.")
      .def_prop_ro("parameter_count",
                   [](const Model& model) { return model.linear().parameter_count(); })
      .def(
          "loss",
          [](const Model& model, const Array& theta) {
            const std::span<const float> parameters = span_of<float>("theta", theta, "float32");
            return without_gil([&] { return model.linear().loss(parameters); });
          },
          "theta"_a, "The mean over the model's rows, with the penalty.")
      .def("predict", predict, "theta"_a, "x"_a,
           "The targets, the probability of label 1, or each class's probability.");
  nb::class_<Classifier, Model>(module, "Classifier")
      .def("classify", classify, "theta"_a, "x"_a, "The most likely label of each row.");
  bind_model<PyLeastSquares, Model>(module, "LeastSquares", "Half the squared error.",
                                    make_least_squares, "targets"_a);
  bind_model<PyLogistic, Classifier>(module, "Logistic", "Cross-entropy for labels 0 and 1.",
                                     make_logistic, "labels"_a);
  bind_model<PySoftmax, Classifier>(module, "Softmax", "Cross-entropy.", make_softmax, "labels"_a,
                                    "classes"_a);
}

}  // namespace schuss::python
