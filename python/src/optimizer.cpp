// Optimizer, on NumPy arrays.
#include <cmath>

#include "arrays.hpp"

namespace schuss::python {
namespace {

using Key = std::variant<std::int64_t, std::string>;
using Path = std::filesystem::path;

/// Keeps alive the arrays that the optimizer borrows.
class ArrayOptimizer {
 public:
  ArrayOptimizer(const AnyRule& rule, std::int64_t threads, std::int64_t seed)
      : optimizer_(rule.value, {threads, seed}) {}

  /// A call that keeps the GIL needs no more than this check.
  Optimizer& get() {
    const Exclusive exclusive(busy_);
    return optimizer_;
  }

  template <class Action>
  auto at_length(Action action) {
    const Exclusive exclusive(busy_);
    return without_gil([&] { return action(optimizer_); });
  }

  std::size_t index_of(const Key& key) {
    return static_cast<std::size_t>(
        std::visit([&](const auto& own) { return get().index_of(own); }, key));
  }

  std::int64_t add(std::string_view name, const Array& params, const std::optional<Array>& grads,
                   std::string_view state_format, std::int64_t group, std::string_view rounding,
                   const BoundArgument& lower, const BoundArgument& upper, double average_decay) {
    const bool has_rows = params.ndim() > 1 && params.size() != 0 && is_c_contiguous(params);
    const TensorOptions options{
        .state = choice<Format>("state_format", state_format, format_names),
        .group = group,
        .rounding = choice<Rounding>("rounding", rounding, rounding_names),
        .lower = bound_beside("lower", lower, params),
        .upper = bound_beside("upper", upper, params),
        .average_decay = average_decay,
        .row_size = has_rows ? static_cast<std::int64_t>(params.size() / params.shape(0)) : 1};
    if (std::holds_alternative<RowWiseAdagrad>(get().rule(group))) require_rows(params);
    const std::int64_t index =
        get().add(name, writable("params", params),
                  grads ? view_beside("grads", *grads, params) : ArrayView(), options);
    borrowed_.push_back({params, lower, upper, grads, {}});
    return index;
  }

  void set_gradient(const Key& key, const std::optional<Array>& grads) {
    const std::size_t index = index_of(key);
    get().set_gradient(index,
                       grads ? view_beside("grads", *grads, borrowed_[index].params) : ArrayView());
    borrowed_[index].grads = grads;
  }

  void set_sparse_gradient(const Key& key, const Array& rows, const Array& values) {
    const std::size_t index = index_of(key);
    require_rows(borrowed_[index].params);
    require_rows(values);
    get().set_sparse_gradient(index, indices_of("rows", rows), view_of("values", values));
    borrowed_[index].grads = values;
    borrowed_[index].rows = rows;
  }

  nb::dict state(const Key& key) {
    const std::size_t index = index_of(key);
    const Array& params = borrowed_[index].params;
    nb::dict arrays;
    for (const std::string_view name : get().state_names(index)) {
      std::vector<double> values = get().state(index, name);
      const std::vector<std::size_t> shape =
          values.size() == params.size() ? shape_of(params) : std::vector{values.size()};
      const std::size_t size = values.size();
      arrays[nb::cast(name)] =
          nb::cast(to_numpy(std::move(values), {size}))
              .attr("reshape")(shape, "order"_a = is_c_contiguous(params) ? "C" : "F");
    }
    return arrays;
  }

 private:
  struct Borrowed {
    Array params;
    BoundArgument lower, upper;
    std::optional<Array> grads;
    Array rows;
  };

  static void require_rows(const Array& array) {
    if (!is_c_contiguous(array))
      throw Error("arrays that are stepped by rows must be C-contiguous");
  }

  Optimizer optimizer_;
  std::vector<Borrowed> borrowed_;
  bool busy_ = false;
};

}  // namespace

void bind_optimizer(nb::module_& module) {
  nb::class_<StepResult>(module, "StepResult")
      .def_ro("skipped", &StepResult::skipped)
      .def_ro("grad_norm", &StepResult::grad_norm,
              "Before clipping. NaN if the step did not need it.")
      .def_ro("nonfinite", &StepResult::nonfinite, "The elements that were left as they were.");

  constexpr LossScalerOptions scaling;
  nb::class_<LossScaler>(module, "LossScaler")
      .def(
          "__init__",
          [](LossScaler* self, double initial, double growth, double backoff,
             std::int64_t interval) {
            new (self) LossScaler({initial, growth, backoff, interval});
          },
          "initial"_a = scaling.initial, "growth"_a = scaling.growth, "backoff"_a = scaling.backoff,
          "interval"_a = scaling.interval)
      .def_prop_ro("scale", &LossScaler::scale);

  using Self = ArrayOptimizer;
  nb::class_<Self>(module, "Optimizer",
                   "Steps arrays in place. A tensor is named by its name or its index.")
      .def(nb::init<const AnyRule&, std::int64_t, std::int64_t>(), "rule"_a, nb::kw_only(),
           "threads"_a = 0, "seed"_a = 0)
      .def(
          "add_group",
          [](Self& self, const AnyRule& rule) { return self.get().add_group(rule.value); },
          "rule"_a)
      .def("add", &Self::add, "name"_a, "params"_a, "grads"_a = nb::none(), nb::kw_only(),
           "state_format"_a = "f32", "group"_a = 0, "rounding"_a = "master",
           "lower"_a.sig("...") = -HUGE_VAL, "upper"_a.sig("...") = HUGE_VAL,
           "average_decay"_a = 0.0, "Borrows both arrays, and returns the tensor's index.")
      .def("set_gradient", &Self::set_gradient, "tensor"_a, "grads"_a.none())
      .def("set_sparse_gradient", &Self::set_sparse_gradient, "tensor"_a, "rows"_a, "values"_a,
           "`rows` index the first axis, and repeats add up.")
      .def(
          "step",
          [](Self& self, double max_norm, bool zero_grad, double max_value,
             std::optional<double> loss_scale, LossScaler* scaler, bool skip_nonfinite,
             std::optional<double> global_norm) {
            return self.at_length([&](Optimizer& optimizer) {
              return optimizer.step({max_norm, zero_grad, max_value, loss_scale, scaler,
                                     skip_nonfinite, global_norm});
            });
          },
          nb::kw_only(), "max_norm"_a = 0.0, "zero_grad"_a = false, "max_value"_a = 0.0,
          "loss_scale"_a = nb::none(), "scaler"_a = nb::none(), "skip_nonfinite"_a = false,
          "global_norm"_a = nb::none())
      .def("sum_of_squares",
           [](Self& self) { return self.at_length(std::mem_fn(&Optimizer::sum_of_squares)); })
      .def(
          "rule", [](Self& self, std::int64_t group) { return AnyRule{self.get().rule(group)}; },
          "group"_a = 0)
      .def(
          "set_rule",
          [](Self& self, const AnyRule& rule, std::int64_t group) {
            self.get().set_rule(rule.value, group);
          },
          "rule"_a, "group"_a = 0)
      .def(
          "set_lr",
          [](Self& self, double lr, std::optional<std::int64_t> group) {
            group ? self.get().set_lr(lr, *group) : self.get().set_lr(lr);
          },
          "lr"_a, "group"_a = nb::none())
      .def(
          "set_lr_factor", [](Self& self, double factor) { self.get().set_lr_factor(factor); },
          "factor"_a)
      .def("eval", [](Self& self) { self.at_length(std::mem_fn(&Optimizer::eval)); })
      .def("train", [](Self& self) { self.at_length(std::mem_fn(&Optimizer::train)); })
      .def(
          "step_count",
          [](Self& self, const Key& key) { return self.get().step_count(self.index_of(key)); },
          "tensor"_a)
      .def("state", &Self::state, "tensor"_a,
           nb::sig("def state(self, tensor: int | str) -> dict[str, "
                   "numpy.typing.NDArray[numpy.float64]]"),
           "A copy of each state array, decoded.")
      .def(
          "save",
          [](Self& self, const Path& path, bool params, const LossScaler* scaler,
             std::string_view note) {
            self.at_length(
                [&](Optimizer& optimizer) { optimizer.save(path, {params, scaler, note}); });
          },
          "path"_a, nb::kw_only(), "params"_a = true, "scaler"_a = nb::none(), "note"_a = "")
      .def(
          "load",
          [](Self& self, const Path& path, bool params, LossScaler* scaler) {
            return self.at_length(
                [&](Optimizer& optimizer) { return optimizer.load(path, {params, scaler}); });
          },
          "path"_a, nb::kw_only(), "params"_a = true, "scaler"_a = nb::none(),
          "Returns the note that was saved.");
}

}  // namespace schuss::python
