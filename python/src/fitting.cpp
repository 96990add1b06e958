// minimize, its report and its schedules.
#include <chrono>
#include <cmath>

#include "arrays.hpp"

namespace schuss::python {
namespace {

constexpr std::array reduction_names{"mean", "sum"};
constexpr std::array order_names{"shuffled", "sequential", "with_replacement", "window"};
constexpr std::array reason_names{
    "epochs",   "steps",    "time",           "tolerance",          "validation",
    "callback", "diverged", "nonfinite_loss", "nonfinite_gradient", "interrupted"};

/// A schedule that runs without the GIL.
struct BuiltInSchedule {
  Schedule value;
};
using AnySchedule = std::optional<std::variant<BuiltInSchedule, Schedule>>;

Schedule schedule_of(const AnySchedule& given) {
  if (!given) return {};
  const auto* built_in = std::get_if<BuiltInSchedule>(&*given);
  return built_in != nullptr ? built_in->value : std::get<Schedule>(*given);
}

/// Lets Python's signal handlers run during a fit, and keeps what one raises until it has ended.
class Signals {
 public:
  bool poll() {
    // Seldom, because taking the GIL from a busy thread costs 5 ms.
    if (Timer::now() < next_) return false;
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) raised_ = std::make_exception_ptr(nb::python_error());
    next_ = Timer::now() + interval;
    return static_cast<bool>(raised_);
  }
  void rethrow() const {
    if (raised_) std::rethrow_exception(raised_);
  }

 private:
  using Timer = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds interval{100};
  Timer::time_point next_ = Timer::now() + interval;
  std::exception_ptr raised_;
};

using Objective =
    nb::typed<nb::callable, double(nb::ndarray<nb::numpy>, nb::ndarray<nb::numpy, std::int64_t>,
                                   nb::ndarray<nb::numpy>)>;

/// Python gets a gradient and samples of its own, which stay valid if it keeps them.
template <class T>
Report fit_objective(const Objective& objective, std::size_t sample_count, nb::handle theta,
                     std::span<T> parameters, const Rule& rule, const MinimizeOptions& options) {
  const nb::object zeros_like = nb::module_::import_("numpy").attr("zeros_like");
  const auto call = [&](std::span<const T>, std::span<const std::size_t> samples,
                        std::span<T> grad) {
    const nb::gil_scoped_acquire gil;
    const auto own = nb::cast<nb::ndarray<nb::numpy, T>>(zeros_like(theta), false);
    const nb::float_ loss(objective(
        theta, to_numpy<std::int64_t>({samples.begin(), samples.end()}, {samples.size()}), own));
    std::transform(grad.begin(), grad.end(), own.data(), grad.begin(), std::plus());
    return static_cast<double>(loss);
  };
  return without_gil([&] { return minimize(call, sample_count, parameters, rule, options); });
}

Report fit_any_objective(const Objective& objective, std::size_t sample_count, const Array& theta,
                         const Rule& rule, MinimizeOptions& options) {
  // Python's threads take turns, so more shards would only mean more calls.
  if (options.shards == 0) options.shards = 1;
  const MutableArray array = writable("theta", theta);
  const auto fit = [&]<class T>(T*) {
    return fit_objective<T>(objective, sample_count, nb::cast(theta),
                            {static_cast<T*>(array.data()), array.size()}, rule, options);
  };
  if (array.format() == Format::f64) return fit(static_cast<double*>(nullptr));
  if (array.format() == Format::f32) return fit(static_cast<float*>(nullptr));
  throw Error("theta must hold float32 or float64");
}

Report fit_model(const Model& model, const Array& theta, const Rule& rule,
                 MinimizeOptions& options) {
  const std::span parameters(static_cast<float*>(writable("theta", theta).data()),
                             span_of<float>("theta", theta, "float32").size());
  return without_gil([&] { return minimize(model.linear(), parameters, rule, options); });
}

/// Converts a callback's result as float() or bool() does, so that NumPy's scalars will do.
template <class Result, class PythonType, class... Arguments>
std::function<Result(Arguments...)> converting(
    const std::optional<std::function<nb::object(Arguments...)>>& callback) {
  if (!callback) return {};
  return [&callback](const Arguments&... arguments) {
    const nb::gil_scoped_acquire gil;
    return static_cast<Result>(PythonType(nb::handle((*callback)(arguments...))));
  };
}

/// Binds a form of minimize that takes Front, then theta, the rule and the options.
template <class... Front>
void bind_minimize(nb::module_& module, auto fit, const char* doc, const auto&... names) {
  const auto run = [fit](Front... front, const Array& theta, const AnyRule& rule,
                         std::optional<std::int64_t> epochs, std::int64_t batch, std::int64_t seed,
                         std::string_view reduction, std::string_view order, bool drop_last,
                         const std::optional<Array>& weights, const AnySchedule& schedule,
                         std::optional<PlateauOptions> plateau, double max_norm, double max_value,
                         const BoundArgument& lower, const BoundArgument& upper,
                         std::int64_t max_steps, double max_seconds,
                         std::optional<double> tolerance,
                         const std::optional<std::function<nb::object()>>& validation,
                         std::int64_t patience,
                         const std::optional<std::function<void(Report)>>& on_epoch,
                         const std::optional<std::function<nb::object(Report)>>& stop_when,
                         bool progress, std::int64_t threads, std::int64_t shards,
                         const std::optional<std::filesystem::path>& checkpoint,
                         double checkpoint_seconds, std::int64_t checkpoint_steps) {
    Signals signals;
    MinimizeOptions options{.epochs = epochs.value_or(MinimizeOptions::automatic),
                            .batch = batch,
                            .seed = seed,
                            .reduction = choice<Reduction>("reduction", reduction, reduction_names),
                            .order = choice<Order>("order", order, order_names),
                            .drop_last = drop_last,
                            .weights = weights ? span_of<double>("weights", *weights, "float64")
                                               : std::span<const double>(),
                            .schedule = schedule_of(schedule),
                            .plateau = plateau,
                            .max_norm = max_norm,
                            .max_value = max_value,
                            .lower = bound_beside("lower", lower, theta),
                            .upper = bound_beside("upper", upper, theta),
                            .max_steps = max_steps,
                            .max_seconds = max_seconds,
                            .tolerance = tolerance,
                            .validation = converting<double, nb::float_>(validation),
                            .patience = patience,
                            .on_epoch = on_epoch.value_or(nullptr),
                            .stop_when = converting<bool, nb::bool_>(stop_when),
                            .progress = progress ? stderr : nullptr,
                            .threads = threads,
                            .shards = shards,
                            .checkpoint = checkpoint.value_or(""),
                            .checkpoint_seconds = checkpoint_seconds,
                            .checkpoint_steps = checkpoint_steps,
                            .interrupt = [&] { return signals.poll(); }};
    Report report = fit(front..., theta, rule.value, options);
    signals.rethrow();
    return report;
  };
  const MinimizeOptions defaults;
  const nb::object none = nb::none();
  module.def("minimize", run, names..., "theta"_a, "rule"_a, nb::kw_only(), "epochs"_a = none,
             "batch"_a = defaults.batch, "seed"_a = 0, "reduction"_a = "mean",
             "order"_a = "shuffled", "drop_last"_a = false, "weights"_a = none, "schedule"_a = none,
             "plateau"_a = none, "max_norm"_a = 0.0, "max_value"_a = 0.0,
             "lower"_a.sig("...") = -HUGE_VAL, "upper"_a.sig("...") = HUGE_VAL, "max_steps"_a = 0,
             "max_seconds"_a = 0.0, "tolerance"_a = none, "validation"_a = none,
             "patience"_a = defaults.patience, "on_epoch"_a = none, "stop_when"_a = none,
             "progress"_a = false, "threads"_a = 0, "shards"_a = 0, "checkpoint"_a = none,
             "checkpoint_seconds"_a = defaults.checkpoint_seconds, "checkpoint_steps"_a = 0, doc);
}

template <class... Arguments>
auto built_in(Schedule (*make)(Arguments...)) {
  return [make](Arguments... arguments) { return BuiltInSchedule{make(arguments...)}; };
}

void bind_schedules(nb::module_& module) {
  nb::class_<BuiltInSchedule> schedules(
      module, "Schedule", "The factor on the learning rate, from the number of steps taken.");
  schedules
      .def(
          "__call__",
          [](const BuiltInSchedule& self, std::int64_t steps) { return self.value(steps); },
          "steps_taken"_a)
      .def_static(
          "warmup",
          [](std::int64_t steps, const AnySchedule& then) {
            return BuiltInSchedule{schedule::warmup(steps, schedule_of(then))};
          },
          "steps"_a, "then"_a = nb::none())
      .def_static("step", built_in(schedule::step), "every"_a, "factor"_a = 0.1)
      .def_static("exponential", built_in(schedule::exponential), "steps"_a, "factor"_a)
      .def_static("linear", built_in(schedule::linear), "steps"_a, "end"_a = 0.0)
      .def_static("cosine", built_in(schedule::cosine), "steps"_a, "end"_a = 0.0)
      .def_static("cosine_restarts", built_in(schedule::cosine_restarts), "steps"_a, "growth"_a = 1,
                  "end"_a = 0.0)
      .def_static("one_cycle", built_in(schedule::one_cycle), "steps"_a, "rise"_a = 0.3,
                  "start"_a = 0.04, "end"_a = 4e-6);

  constexpr PlateauOptions defaults;
  nb::class_<PlateauOptions>(module, "Plateau", "Lowers the learning rate when the loss stalls.")
      .def(nb::init<double, std::int64_t, double, double>(), "factor"_a = defaults.factor,
           "patience"_a = defaults.patience, "threshold"_a = defaults.threshold,
           "least_factor"_a = defaults.least_factor);
}

}  // namespace

void bind_fitting(nb::module_& module) {
  bind_schedules(module);
  nb::class_<Report>(module, "Report")
      .def_prop_ro("reason",
                   [](const Report& report) {
                     return reason_names.at(static_cast<std::size_t>(report.reason));
                   })
      .def_ro("epochs", &Report::epochs)
      .def_ro("steps", &Report::steps)
      .def_ro("samples", &Report::samples)
      .def_ro("loss", &Report::loss)
      .def_ro("losses", &Report::losses)
      .def_ro("validation_losses", &Report::validation_losses)
      .def_ro("best_epoch", &Report::best_epoch)
      .def_ro("threads", &Report::threads)
      .def("__repr__", [](const Report& report) {
        return nb::str("<Report: loss {:.6g} after {} steps; {}>")
            .format(report.loss, report.steps, to_string(report.reason));
      });
  bind_minimize<const Model&>(module, fit_model, "Fits theta to a built-in model, in place.",
                              "model"_a);
  bind_minimize<const Objective&, std::size_t>(
      module, fit_any_objective,
      "objective(theta, samples, grad) adds the samples' gradients into grad, and returns the sum "
      "of their losses.",
      "objective"_a, "sample_count"_a);
}

}  // namespace schuss::python
