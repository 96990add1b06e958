// What the ggml example and its benchmark share: ggml's tensors as schuss's arrays, and ggml's own
// AdamW to compare with.
#pragma once

#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <ggml.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <schuss/schuss.hpp>
#include <span>
#include <stdexcept>
#include <vector>

namespace example {

inline constexpr int ggml_threads = 2;

inline std::span<float> floats_of(const ggml_tensor* tensor) {
  if (tensor->type != GGML_TYPE_F32 || !ggml_is_contiguous(tensor))
    throw std::invalid_argument("the tensor must be contiguous floats");
  return {static_cast<float*>(tensor->data), static_cast<std::size_t>(ggml_nelements(tensor))};
}

inline ggml_tensor* random_matrix(ggml_context* context, std::int64_t columns, std::int64_t rows,
                                  float scale, std::minstd_rand& engine) {
  ggml_tensor* matrix = ggml_new_tensor_2d(context, GGML_TYPE_F32, columns, rows);
  std::uniform_real_distribution<float> uniform(-scale, scale);
  std::ranges::generate(floats_of(matrix), [&] { return uniform(engine); });
  return matrix;
}

/// A graph with its plan, which is made once.
class Computation {
 public:
  explicit Computation(ggml_cgraph* graph)
      : graph_(graph),
        plan_(ggml_graph_plan(graph, ggml_threads, nullptr)),
        work_(plan_.work_size) {
    plan_.work_data = work_.data();
  }

  void operator()() {
    if (ggml_graph_compute(graph_, &plan_) != GGML_STATUS_SUCCESS)
      throw std::runtime_error("ggml failed");
  }

 private:
  ggml_cgraph* graph_;
  ggml_cplan plan_;
  std::vector<std::uint8_t> work_;
};

struct Parameter {
  ggml_tensor* weights;
  ggml_tensor* grad;
};

class GgmlAdamW {
 public:
  GgmlAdamW(ggml_context* context, std::span<const Parameter> parameters, const schuss::AdamW& rule)
      : rule_(rule),
        options_(ggml_new_tensor_1d(context, GGML_TYPE_F32, 7)),
        update_(graph_of(context, parameters)) {}

  void step() {
    ++steps_;
    const std::vector<double> options{rule_.lr,
                                      rule_.beta1,
                                      rule_.beta2,
                                      rule_.eps,
                                      rule_.weight_decay,
                                      1 / (1 - std::pow(rule_.beta1, steps_)),
                                      1 / (1 - std::pow(rule_.beta2, steps_))};
    std::ranges::transform(options, floats_of(options_).begin(),
                           [](double x) { return static_cast<float>(x); });
    update_();
  }

 private:
  ggml_cgraph* graph_of(ggml_context* context, std::span<const Parameter> parameters) const {
    ggml_cgraph* graph = ggml_new_graph(context);
    for (const auto& [weights, grad] : parameters) {
      const auto zeros = [&, like = weights] {
        return ggml_set_zero(ggml_dup_tensor(context, like));
      };
      // A leaf over the gradient's memory, or this graph would compute the gradient again.
      ggml_set_no_alloc(context, true);
      ggml_tensor* given = ggml_dup_tensor(context, grad);
      given->data = grad->data;
      ggml_set_no_alloc(context, false);
      ggml_build_forward_expand(
          graph, ggml_opt_step_adamw(context, weights, given, zeros(), zeros(), options_));
    }
    return graph;
  }

  schuss::AdamW rule_;
  double steps_ = 0;
  ggml_tensor* options_;
  Computation update_;
};

}  // namespace example
