// ggml computes a small network's gradients, and schuss updates ggml's tensors in place. The same
// network is then trained with ggml's own AdamW, and the two losses must agree at every step.
#include "ggml_host.hpp"

#include <cstdio>
#include <cstdlib>
#include <print>

using namespace example;

namespace {

constexpr schuss::AdamW rule{.lr = 1e-2, .weight_decay = 0.01};
constexpr int steps = 200;

/// A 16-64-4 network, which learns from 256 samples which of its first four inputs is largest.
struct Network {
  Network() {
    ggml_context* c = context.get();
    std::minstd_rand engine(1);
    ggml_tensor* inputs = random_matrix(c, 16, 256, 1, engine);
    ggml_tensor* labels = ggml_set_zero(ggml_new_tensor_2d(c, GGML_TYPE_F32, 4, 256));
    for (std::size_t sample = 0; sample < 256; ++sample) {
      const std::span<const float> four = floats_of(inputs).subspan(16 * sample, 4);
      floats_of(labels).subspan(4 * sample).begin()[std::ranges::max_element(four) - four.begin()] =
          1;
    }
    const auto parameter = [&](std::int64_t columns, std::int64_t rows) {
      parameters.push_back({random_matrix(c, columns, rows, 0.25, engine), nullptr});
      ggml_set_param(parameters.back().weights);
      return parameters.back().weights;
    };
    ggml_tensor* hidden = ggml_mul_mat(c, parameter(16, 64), inputs);
    hidden = ggml_silu(c, ggml_add(c, hidden, parameter(64, 1)));
    loss = ggml_cross_entropy_loss(c, ggml_mul_mat(c, parameter(64, 4), hidden), labels);
    ggml_set_loss(loss);

    graph = ggml_new_graph_custom(c, GGML_DEFAULT_GRAPH_SIZE, true);
    ggml_build_forward_expand(graph, loss);
    ggml_build_backward_expand(c, graph, nullptr);
    ggml_graph_reset(graph);
    for (Parameter& each : parameters) each.grad = ggml_graph_get_grad(graph, each.weights);
  }

  std::vector<float> train(auto& optimizer) const {
    Computation gradients(graph);
    std::vector<float> losses;
    for (int step = 0; step < steps; ++step) {
      gradients();
      losses.push_back(floats_of(loss)[0]);
      optimizer.step();
    }
    return losses;
  }

  ggml_context_ptr context{ggml_init({16 << 20, nullptr, false})};
  std::vector<Parameter> parameters;
  ggml_tensor* loss;
  ggml_cgraph* graph;
};

}  // namespace

int main() try {
  const Network network;
  schuss::Optimizer optimizer(rule);
  for (const auto& [weights, grad] : network.parameters)
    optimizer.add(weights->name, floats_of(weights), floats_of(grad));
  const std::vector<float> losses = network.train(optimizer);

  const Network twin;
  GgmlAdamW reference(twin.context.get(), twin.parameters, rule);
  const std::vector<float> expected = twin.train(reference);

  bool agree = true;
  std::println("step     schuss       ggml");
  for (std::size_t step = 0; step < steps; ++step) {
    agree = agree && std::abs(losses[step] / expected[step] - 1) < 1e-3F;
    if (step % 40 == 39 || step == 0)
      std::println("{:4} {:10.6f} {:10.6f}", step + 1, losses[step], expected[step]);
  }
  return agree && losses.back() < losses.front() / 50 ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::println(stderr, "{}", error.what());
  return EXIT_FAILURE;
}
