// Seeded test data with the same bits on every machine, and the rules and formats to try it on.
#pragma once

#include <cstdint>
#include <cstring>
#include <random>
#include <schuss/schuss.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace test {

/// Uniform in [-scale, scale). The standard fixes the engine's output but not a distribution's.
template <class T = float>
std::vector<T> random_values(std::size_t size, std::size_t seed, float scale = 1) {
  std::mt19937 engine(static_cast<std::uint32_t>(seed));
  std::vector<T> values(size);
  for (T& value : values) value = T((static_cast<float>(engine() >> 8) * 0x1p-23F - 1) * scale);
  return values;
}

/// Every rule with its defaults, and then every other form.
inline std::vector<std::string> rule_forms() {
  std::vector<std::string> forms;
  for (const schuss::Rule& rule : schuss::all_rules()) forms.emplace_back(schuss::rule_name(rule));
  forms.insert(forms.end(), {"Momentum form=velocity",
                             "Momentum form=average",
                             "Momentum dampening=0.3",
                             "Nesterov form=velocity",
                             "Nesterov form=average",
                             "Adagrad eps=0.1 eps_at=inside_root",
                             "Adagrad initial_accumulator=0.5 lr_decay=0.1",
                             "RMSprop eps=0.1 eps_at=inside_root",
                             "RMSprop centered=true",
                             "RMSprop momentum=0.5",
                             "RMSprop momentum=0.5 centered=true",
                             "Adam eps=0.1",
                             "Adam eps=0.1 eps_at=inside_root",
                             "Adam beta2=0.9 amsgrad=true",
                             "NAdam constant_momentum=true",
                             "NAdam eps=0.1 eps_at=inside_root",
                             "ASGD lambd=0.1 t0=5",
                             "LAMB eps=0.1 eps_at=inside_root",
                             "LARS nesterov=true trust_coefficient=0.1",
                             "AdEMAMix beta3=0.99 eps=0.1 eps_at=inside_root"});
  return forms;
}

/// An array in a format that is chosen at run time.
class AnyArray {
 public:
  AnyArray(schuss::Format format, const std::vector<float>& values)
      : format_(format), size_(values.size()), storage_(size_) {
    assign(values);
  }

  void set(std::size_t i, float value) {
    with_type([&]<class T>(T) {
      const T item(value);
      std::memcpy(reinterpret_cast<char*>(storage_.data()) + i * sizeof item, &item, sizeof item);
    });
  }
  void assign(const std::vector<float>& values) {
    for (std::size_t i = 0; i < size_; ++i) set(i, values[i]);
  }
  std::vector<float> values() const {
    std::vector<float> result(size_);
    with_type([&]<class T>(T item) {
      for (std::size_t i = 0; i < size_; ++i) {
        std::memcpy(&item, reinterpret_cast<const char*>(storage_.data()) + i * sizeof item,
                    sizeof item);
        result[i] = static_cast<float>(item);
      }
    });
    return result;
  }
  schuss::MutableArray view() { return {storage_.data(), size_, format_}; }

 private:
  template <class Action>
  void with_type(Action action) const {
    if (format_ == schuss::Format::f32) action(float());
    if (format_ == schuss::Format::f64) action(double());
    if (format_ == schuss::Format::bf16) action(schuss::bf16());
    if (format_ == schuss::Format::fp16) action(schuss::fp16());
  }

  schuss::Format format_;
  std::size_t size_;
  std::vector<double> storage_;
};

inline std::size_t item_bytes(schuss::Format format) {
  using enum schuss::Format;
  if (format == q8) return sizeof(schuss::Q8Block);
  return format == f64 ? 8 : (format == f32 ? 4 : 2);
}

inline std::string bytes_of(schuss::ArrayView array) {
  return {static_cast<const char*>(array.data()), array.size() * item_bytes(array.format())};
}

/// The bytes of all state.
inline std::string state_bytes(const schuss::Optimizer& optimizer) {
  std::string bytes;
  for (std::int64_t tensor = 0; tensor < optimizer.tensor_count(); ++tensor) {
    for (const std::string_view name : optimizer.state_names(tensor))
      bytes += bytes_of(optimizer.state_view(tensor, name));
  }
  return bytes;
}

struct Mix {
  std::string name = "f32";
  schuss::Format params = schuss::Format::f32;
  schuss::Format grads = schuss::Format::f32;
  schuss::StateFormat state = schuss::StateFormat::f32;
  schuss::Rounding rounding = schuss::Rounding::master;
};

/// Every way to store parameters with every state format, and then gradients of another format.
inline std::vector<Mix> format_mixes() {
  using enum schuss::Format;
  using schuss::Rounding;
  std::vector<Mix> mixes;
  for (const auto& [name, state] :
       {std::pair<std::string, schuss::Format>{"/f32", f32}, {"/bf16", bf16}, {"/q8", q8}}) {
    mixes.insert(mixes.end(), {{"f32" + name, f32, f32, state},
                               {"bf16" + name, bf16, bf16, state},
                               {"fp16" + name, fp16, fp16, state},
                               {"lean bf16" + name, bf16, bf16, state, Rounding::stochastic},
                               {"lean fp16" + name, fp16, fp16, state, Rounding::stochastic}});
  }
  mixes.insert(mixes.end(), {{"f64", f64, f64, f64},
                             {"f64 from f32", f64, f32, f64},
                             {"f64 from bf16", f64, bf16, f64},
                             {"f32 from bf16/q8", f32, bf16, q8},
                             {"f32 from fp16/bf16", f32, fp16, bf16},
                             {"bf16 from f32", bf16, f32, f32}});
  return mixes;
}

/// One tensor and its optimizer.
struct Model {
  Model(const schuss::Rule& rule, const std::vector<float>& start, const Mix& mix = {},
        schuss::TensorOptions options = {}, const schuss::OptimizerOptions& optimizer_options = {})
      : params(mix.params, start),
        grads(mix.grads, std::vector<float>(start.size())),
        optimizer(rule, optimizer_options) {
    options.state = mix.state;
    options.rounding = mix.rounding;
    optimizer.add("w", params.view(), grads.view(), options);
  }

  schuss::StepResult step(const std::vector<float>& gradient,
                          const schuss::StepOptions& options = {}) {
    grads.assign(gradient);
    return optimizer.step(options);
  }
  /// Everything that a step writes.
  std::string bytes() { return bytes_of(params.view()) + state_bytes(optimizer); }

  AnyArray params;
  AnyArray grads;
  schuss::Optimizer optimizer;
};

}  // namespace test
