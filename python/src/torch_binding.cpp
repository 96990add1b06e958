// An Optimizer over PyTorch's parameters and state, as they are at one moment.
//
// Hosts replace and move tensors whenever they like. So each step first checks that all is where it
// was, and if anything is not, schuss.torch makes a new binding.
#include <cmath>

#include "footprints.hpp"
#include "torch_tensor.hpp"

namespace schuss::python {
namespace {

using Rules = std::vector<AnyRule>;

class TorchBinding {
 public:
  TorchBinding(nb::handle tensor_type, const Rules& rules, std::int64_t threads, bool training)
      : tensor_type_(tensor_type),
        read_(tensor_type),
        optimizer_(rules.at(0).value, {.threads = threads}),
        groups_(rules.size()) {
    for (const AnyRule& rule : std::span(rules).subspan(1)) optimizer_.add_group(rule.value);
    // Before there are tensors, so that train() takes their values as the true parameters.
    if (!training) optimizer_.eval();
  }

  /// Lists the next parameter of a group, which is not stepped while it has no gradient or state.
  void pass_over(std::size_t group, const nb::object& param, bool repeated) {
    groups_.at(group).push_back({param, repeated ? Listed::repeat : Listed::idle});
  }

  /// Lists the next parameter of a group with its state. `slot` is a schuss.torch._slot.Slot.
  std::int64_t add(std::size_t group, const nb::object& slot, const nb::dict& state,
                   const std::vector<nb::object>& arrays, const nb::object& master,
                   const std::vector<std::optional<nb::object>>& counters, std::int64_t steps,
                   std::int64_t stream) {
    const nb::object param = slot.attr("param");
    const nb::object stepped = slot.attr("array");
    Entry entry{.slot = slot, .stepped = stepped, .state = state, .snapshot = DictSnapshot(state)};
    const nb::object unwrap =
        nb::cast<bool>(slot.attr("sharded")) ? nb::getattr(slot, "local") : nb::object();
    const auto watch = [&](const nb::object& tensor, const nb::object& how) {
      return entry.watched
          .emplace_back(Watched{tensor, how, view_of(how.is_valid() ? how(tensor) : tensor)})
          .view;
    };
    watch(param, unwrap);
    entry.layout = view_of(stepped).layout;
    // A complex gradient may be conjugated by a flag that DLPack does not show.
    entry.adapts = nb::cast<bool>(param.attr("is_complex")());

    HostState host{.tensor = stream};
    for (std::size_t k = 0; k < arrays.size(); ++k)
      host.arrays.at(k) = watch(arrays[k], unwrap).array().value();
    if (!master.is_none()) host.master = watch(master, unwrap).array().value();
    for (std::size_t k = 0; k < counters.size(); ++k) {
      if (!counters[k]) continue;
      const TensorView counter = watch(*counters[k], {});
      if (counter.type != nb::dtype<double>() || counter.size != 1)
        throw Error("a counter must be one float64");
      entry.counters.at(k) = static_cast<double*>(counter.data);
    }
    const std::int64_t index = optimizer_.add(
        nb::cast<std::string>(slot.attr("name")), view_of(stepped).array().value(), {},
        {.group = static_cast<std::int64_t>(group),
         .rounding = master.is_none() ? Rounding::stochastic : Rounding::master,
         .row_size = nb::cast<std::int64_t>(slot.attr("row_size")),
         .host_state = host});
    optimizer_.set_step_count(index, steps);
    record_footprint(entry);
    entries_.push_back(std::move(entry));
    groups_.at(group).push_back({param, index});
    return index;
  }

  void remember(const nb::dict& states) { states_ = DictSnapshot(states); }

  /// Takes up the step counts and, if asked, the gradients. False if a new binding is needed.
  bool refresh(const std::vector<nb::sequence>& params, const nb::dict& states,
               bool with_gradients) {
    const Exclusive exclusive(busy_);
    if (params.size() != groups_.size() || !states_.matches(states)) return false;
    written_ = nb::list();
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      const nb::list now(params[group]);
      if (now.size() != groups_[group].size()) return false;
      for (std::size_t i = 0; i < now.size(); ++i) {
        const Listed& listed = groups_[group][i];
        if (!listed.param.is(now[i]) || !refresh_param(listed, with_gradients)) return false;
      }
    }
    return true;
  }

  /// False, with nothing changed, if a rule has other state arrays than before.
  bool set_rules(const Rules& rules) {
    const Exclusive exclusive(busy_);
    for (std::size_t group = 0; group < rules.size(); ++group) {
      const Rule& old = optimizer_.rule(static_cast<std::int64_t>(group));
      const Rule& next = rules[group].value;
      if (old.index() != next.index() ||
          !std::ranges::equal(state_specs(old), state_specs(next), {}, &StateSpec::name,
                              &StateSpec::name))
        return false;
    }
    for (std::size_t group = 0; group < rules.size(); ++group)
      optimizer_.set_rule(rules[group].value, static_cast<std::int64_t>(group));
    return true;
  }

  /// Of the gradients of these tensors alone.
  double sum_of_squares(const std::vector<std::size_t>& indices) {
    const Exclusive exclusive(busy_);
    for (std::size_t index = 0; index < entries_.size(); ++index)
      optimizer_.set_gradient(index, {});
    for (const std::size_t index : indices) bind_gradient(index);
    const double sum = without_gil([&] { return optimizer_.sum_of_squares(); });
    for (std::size_t index = 0; index < entries_.size(); ++index) bind_gradient(index);
    return sum;
  }

  StepResult step(double max_norm, std::optional<double> loss_scale,
                  std::optional<double> global_norm) {
    const Exclusive exclusive(busy_);
    const StepResult result = without_gil([&] {
      return optimizer_.step(
          {.max_norm = max_norm, .loss_scale = loss_scale, .global_norm = global_norm});
    });
    for (std::size_t index = 0; index < entries_.size(); ++index) {
      Entry& entry = entries_[index];
      if (!std::exchange(entry.gradient, {}).owner.is_valid() || result.skipped) continue;
      const History history = optimizer_.history(index);
      const std::array values{static_cast<double>(optimizer_.step_count(index)), history[0],
                              history[1]};
      for (std::size_t k = 0; k < values.size(); ++k) {
        if (entry.counters[k] != nullptr) *entry.counters[k] = values[k];
      }
    }
    return result;
  }

  void set_training(bool training) {
    const Exclusive exclusive(busy_);
    without_gil([&] { training ? optimizer_.train() : optimizer_.eval(); });
  }

  /// The arrays that the call after `refresh` writes.
  const nb::list& written() const { return written_; }

  /// For Python's garbage collector: a parameter may refer to its optimizer.
  static int traverse(PyObject* object, visitproc visit, void* context) {
    int status = visit(reinterpret_cast<PyObject*>(Py_TYPE(object)), context);
    if (!nb::inst_ready(object)) return status;
    const auto see = [&](nb::handle held) {
      if (status == 0 && held.is_valid()) status = visit(held.ptr(), context);
    };
    const TorchBinding& self = *nb::inst_ptr<TorchBinding>(object);
    see(self.written_);
    self.states_.for_each(see);
    for (const std::vector<Listed>& group : self.groups_) {
      for (const Listed& listed : group) see(listed.param);
    }
    for (const Entry& entry : self.entries_) {
      for (const nb::handle held :
           std::array<nb::handle, 4>{entry.slot, entry.stepped, entry.state, entry.gradient.owner})
        see(held);
      entry.snapshot.for_each(see);
      for (const Watched& watched : entry.watched) see(watched.tensor);
    }
    return status;
  }

 private:
  struct Listed {
    static constexpr std::int64_t idle = -1;
    static constexpr std::int64_t repeat = -2;
    nb::object param;
    std::int64_t index;
  };

  struct Watched {
    nb::object tensor;
    /// Gives this rank's part of a sharded tensor.
    nb::object unwrap;
    TensorView view;
  };

  /// Held only until the step, so that the host can free it.
  struct Gradient {
    nb::object owner;
    ArrayView values;
    std::optional<Indices> rows;
  };

  struct Entry {
    nb::object slot;
    nb::object stepped;
    nb::dict state;
    DictSnapshot snapshot;
    std::vector<Watched> watched{};
    /// The step count, and then the history.
    std::array<double*, 3> counters{};
    std::uint64_t layout = 0;
    /// Its gradients go to Python without a look at them first.
    bool adapts = false;
    Gradient gradient{};
  };

  void record_footprint(const Entry& entry) {
    footprints_.add_dict(entry.state);
    footprints_.add(entry.snapshot.items());
    footprints_.add(std::span(entry.watched));
    footprints_.add(std::span(entry.stepped.ptr(), 1));
    if (entry.counters[0] != nullptr) footprints_.add(std::span(entry.counters[0], 1));
    for (const Watched& watched : entry.watched) {
      if (!watched.unwrap.is_valid()) footprints_.add_tensor(watched.tensor);
    }
    footprints_.end_parameter();
  }

  TensorView view_of(nb::handle tensor) const {
    const std::optional<TensorView> view = read_(tensor);
    if (!view) throw Error("a tensor is not a strided one on the CPU");
    return *view;
  }

  static ArrayView read_only(const TensorView& view) {
    const MutableArray array = view.array().value_or(MutableArray(nullptr, 0, Format::q8));
    return {static_cast<const void*>(array.data()), array.size(), array.format()};
  }

  bool refresh_param(const Listed& listed, bool with_gradients) {
    if (listed.index == Listed::repeat) return true;
    const nb::object grad = with_gradients ? nb::getattr(listed.param, grad_name_) : nb::none();
    if (listed.index == Listed::idle) return grad.is_none();

    const auto index = static_cast<std::size_t>(listed.index);
    footprints_.prefetch_after(index);
    Entry& entry = entries_[index];
    entry.gradient = {};
    if (!entry.snapshot.matches(entry.state)) return false;
    for (const auto& [tensor, unwrap, view] : entry.watched) {
      if ((unwrap.is_valid() ? read_(unwrap(tensor)) : read_(tensor)) != view) return false;
    }
    if (const double* steps = entry.counters[0]) {
      if (std::isnan(*steps) || *steps < 0 || *steps > 0x1p53)
        throw Error("state[\"step\"] is " + std::to_string(*steps) + "; it must be a count");
      const auto history = [&](std::size_t k) {
        return entry.counters[k] != nullptr ? *entry.counters[k] : 0;
      };
      optimizer_.set_step_count(index, static_cast<std::int64_t>(*steps), {history(1), history(2)});
    }
    if (!grad.is_none() && !take_gradient(entry, grad)) return false;
    bind_gradient(index);
    if (!grad.is_none() || !with_gradients) written_.append(entry.stepped);
    return true;
  }

  /// By a flag that DLPack does not show. Such a tensor is an imaginary part, so with more than one
  /// element its strides give it away.
  static bool is_negated(const nb::object& grad, const TensorView& view) {
    return view.size == 1 && nb::cast<bool>(grad.attr("is_neg")());
  }

  bool take_gradient(Entry& entry, const nb::object& grad) {
    if (!entry.adapts && grad.type().is(tensor_type_)) {
      const std::optional<TensorView> view = read_(grad);
      if (view && view->layout == entry.layout && view->addressable() && !is_negated(grad, *view)) {
        entry.gradient = {grad, read_only(*view), {}};
        return true;
      }
      // A failed look, as at a sparse tensor, is slow.
      entry.adapts = !view;
    }
    const nb::object adapted = entry.slot.attr("adapt")(grad);
    if (adapted.is_none()) return false;
    entry.gradient = {adapted, read_only(view_of(adapted[0])), {}};
    if (!adapted[1].is_none()) {
      const TensorView rows = view_of(adapted[1]);
      entry.gradient.rows = std::span(static_cast<const std::int64_t*>(rows.data), rows.size);
    }
    return true;
  }

  void bind_gradient(std::size_t index) {
    const Gradient& gradient = entries_.at(index).gradient;
    if (gradient.rows)
      return optimizer_.set_sparse_gradient(index, *gradient.rows, gradient.values);
    optimizer_.set_gradient(index, gradient.values);
  }

  nb::handle tensor_type_;
  TensorReader read_;
  nb::object grad_name_ = nb::steal(PyUnicode_InternFromString("grad"));
  Optimizer optimizer_;
  std::vector<std::vector<Listed>> groups_;
  std::vector<Entry> entries_;
  Footprints footprints_;
  DictSnapshot states_;
  nb::list written_;
  bool busy_ = false;
};

}  // namespace

void bind_torch(nb::module_& module) {
  using Self = TorchBinding;
  static std::array slots{PyType_Slot{Py_tp_traverse, reinterpret_cast<void*>(Self::traverse)},
                          PyType_Slot{}};
  nb::class_<Self>(module, "TorchBinding", "For schuss.torch alone.", nb::type_slots(slots.data()))
      .def(nb::init<nb::handle, const Rules&, std::int64_t, bool>())
      .def("pass_over", &Self::pass_over)
      .def("add", &Self::add, "group"_a, "slot"_a, "state"_a, "arrays"_a, "master"_a.none(),
           "counters"_a, "steps"_a, "stream"_a)
      .def("remember", &Self::remember)
      .def("refresh", &Self::refresh)
      .def("set_rules", &Self::set_rules)
      .def("sum_of_squares", &Self::sum_of_squares)
      .def("step", &Self::step, "max_norm"_a, "loss_scale"_a.none(), "global_norm"_a.none())
      .def("set_training", &Self::set_training)
      .def_prop_ro("written", &Self::written);
}

}  // namespace schuss::python
