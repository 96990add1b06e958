// Trains a 784-256-10 network on Fashion-MNIST in each format, as an engine with its own forward
// and backward pass would, and fails if a compact format costs 0.3 points of mean test accuracy.
//
// Usage: network [seeds] [epochs]
#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cstdio>
#include <numeric>
#include <print>
#include <random>
#include <schuss/schuss.hpp>
#include <span>
#include <type_traits>

#include "fashion_mnist.hpp"

namespace {

using Eigen::MatrixXf;
using fashion_mnist::Images;

constexpr int inputs = fashion_mnist::pixels;
constexpr int hidden = 256;
constexpr int outputs = fashion_mnist::classes;
constexpr std::size_t parameter_count = (inputs + 1) * hidden + (hidden + 1) * outputs;

/// Both layers in one flat array. The last column of each is its bias.
struct Layers {
  explicit Layers(float* data)
      : first(data, hidden, inputs + 1), second(data + first.size(), outputs, hidden + 1) {}

  Eigen::Map<MatrixXf> first;
  Eigen::Map<MatrixXf> second;
};

/// One forward pass, with a sample in each column.
struct Forward {
  Forward(const Layers& layers, const Images& images, std::span<const std::size_t> samples)
      : x(MatrixXf::Ones(inputs + 1, std::ssize(samples))),
        h(MatrixXf::Ones(hidden + 1, x.cols())) {
    for (Eigen::Index i = 0; const std::size_t sample : samples)
      std::copy_n(&images.x[sample * inputs], inputs, &x(0, i++));
    h.topRows(hidden) = (layers.first * x).cwiseMax(0.0F);
    logits = layers.second * h;
  }

  MatrixXf x, h, logits;
};

/// The gradient of the mean cross-entropy.
void backward(const Layers& layers, const Images& images, std::span<const std::size_t> samples,
              Layers grads) {
  const Forward pass(layers, images, samples);
  MatrixXf error = (pass.logits.rowwise() - pass.logits.colwise().maxCoeff()).array().exp();
  error.array().rowwise() /= error.colwise().sum().array().eval();
  for (Eigen::Index i = 0; const std::size_t sample : samples)
    error(images.labels[sample], i++) -= 1;
  error /= static_cast<float>(samples.size());
  grads.second.noalias() = error * pass.h.transpose();
  const MatrixXf back = layers.second.leftCols(hidden).transpose() * error;
  grads.first.noalias() =
      (pass.h.topRows(hidden).array() > 0).select(back, 0.0F).matrix() * pass.x.transpose();
}

double accuracy(const Layers& layers, const Images& images) {
  std::vector<std::size_t> all(images.labels.size());
  std::ranges::iota(all, 0);
  const Forward pass(layers, images, all);
  const auto is_right = [&](std::size_t sample) {
    Eigen::Index best = 0;
    pass.logits.col(static_cast<Eigen::Index>(sample)).maxCoeff(&best);
    return best == images.labels[sample];
  };
  return 100.0 * static_cast<double>(std::ranges::count_if(all, is_right)) /
         static_cast<double>(all.size());
}

template <class From, class To>
void convert(const std::vector<From>& from, std::vector<To>& to, float scale = 1) {
  std::ranges::transform(from, to.begin(),
                         [scale](From value) { return To(static_cast<float>(value) * scale); });
}

/// Weights and gradients are stored as T, and the passes see only those rounded values.
template <class T>
double train(const fashion_mnist::DataSet& data, const schuss::TensorOptions& options, int seed,
             int epochs) {
  constexpr double peak_lr = 2e-3;
  std::vector<float> wide(parameter_count), wide_grads(parameter_count);
  std::mt19937 engine(static_cast<unsigned>(seed));
  std::ranges::generate(wide, [&] { return std::normal_distribution<float>(0, 0.05F)(engine); });
  std::vector<T> weights(parameter_count), grads(parameter_count);
  convert(wide, weights);

  schuss::Optimizer optimizer(schuss::AdamW{.lr = peak_lr}, {.threads = 1, .seed = seed});
  optimizer.add("network", weights, grads, options);
  schuss::LossScaler scaler;
  const schuss::Sampler sampler(data.train.labels.size(), {.batch = 128, .seed = seed});
  const std::int64_t batches = sampler.batches_per_epoch();
  for (std::int64_t step = 0; step < epochs * batches; ++step) {
    convert(weights, wide);
    backward(Layers(wide.data()), data.train, sampler.batch(step / batches, step % batches),
             Layers(wide_grads.data()));
    convert(wide_grads, grads, static_cast<float>(scaler.scale()));
    optimizer.set_lr(peak_lr *
                     (1 - static_cast<double>(step) / static_cast<double>(epochs * batches)));
    optimizer.step({.scaler = &scaler});
  }
  convert(weights, wide);
  return accuracy(Layers(wide.data()), data.test);
}

struct Weights {
  const char* name;
  decltype(&train<float>) run;
  schuss::Rounding rounding = schuss::Rounding::master;
};

}  // namespace

int main(int argc, char** argv) try {
  const int seeds = argc > 1 ? std::stoi(argv[1]) : 5;
  const int epochs = argc > 2 ? std::stoi(argv[2]) : 5;
  if (seeds < 1 || epochs < 1) throw std::invalid_argument("seeds and epochs must be at least 1");
  const auto data = fashion_mnist::load();
  if (!data)
    throw std::runtime_error("Fashion-MNIST is not in " + fashion_mnist::folder().string());

  using enum schuss::Rounding;
  const std::array<Weights, 5> kinds{{{"float32", train<float>},
                                      {"bf16 with master", train<schuss::bf16>},
                                      {"fp16 with master", train<schuss::fp16>},
                                      {"bf16, stochastic", train<schuss::bf16>, stochastic},
                                      {"fp16, stochastic", train<schuss::fp16>, stochastic}}};
  std::println("| weights and gradients | `f32` state | `bf16` state | `q8` state |");
  std::println("| --- | --- | --- | --- |");
  std::vector<double> means;
  for (const Weights& kind : kinds) {
    std::print("| {} |", kind.name);
    for (const auto state :
         {schuss::StateFormat::f32, schuss::StateFormat::bf16, schuss::StateFormat::q8}) {
      double total = 0;
#pragma omp parallel for reduction(+ : total) schedule(dynamic)
      for (int seed = 0; seed < seeds; ++seed)
        total += kind.run(*data, {.state = state, .rounding = kind.rounding}, seed, epochs);
      means.push_back(total / seeds);
      std::print(" {:.2f}% |", means.back());
      std::fflush(stdout);
    }
    std::println();
  }
  return std::ranges::min(means) >= means[0] - 0.3 ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::println(stderr, "network: {}", error.what());
  return EXIT_FAILURE;
}
