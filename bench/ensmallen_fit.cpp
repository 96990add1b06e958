// ensmallen's side of the dense fits: its Adam, with float32 products from BLAS.
#include <chrono>
#include <cstdint>
#include <ensmallen.hpp>

namespace {

/// Gathers each batch, which is quicker than shuffling the whole data set.
class Classifier {
 public:
  Classifier(float* x, const std::int32_t* labels, std::size_t count, std::size_t features)
      : x_(x, features, count, false, true), labels_(labels), order_(arma::randperm(count)) {}

  std::size_t NumFunctions() const { return order_.n_elem; }
  void Shuffle() {}

  /// ensmallen asks for this, but its Adam does not call it.
  float Evaluate(const arma::fmat& theta, std::size_t first, std::size_t size) {
    arma::fmat grad;
    return EvaluateWithGradient(theta, first, grad, size);
  }

  /// The last column of `theta` is the intercepts.
  float EvaluateWithGradient(const arma::fmat& theta, std::size_t first, arma::fmat& grad,
                             std::size_t size) {
    const arma::uvec samples = order_.subvec(first, first + size - 1);
    batch_.set_size(x_.n_rows + 1, size);
    for (std::size_t i = 0; i < size; ++i) {
      std::copy_n(x_.colptr(samples[i]), x_.n_rows, batch_.colptr(i));
      batch_(x_.n_rows, i) = 1;
    }
    arma::fmat error = theta * batch_;
    const bool logistic = theta.n_rows == 1;
    if (logistic) {
      error = 1 / (1 + arma::exp(-error));
    } else {
      error = arma::exp(error.each_row() - arma::max(error));
      error.each_row() /= arma::sum(error);
    }
    float loss = 0;
    for (std::size_t i = 0; i < size; ++i) {
      const std::int32_t label = labels_[samples[i]];
      float& chance = error(logistic ? 0 : static_cast<std::size_t>(label), i);
      const bool counts_as_one = !logistic || label == 1;
      loss -= std::log((counts_as_one ? chance : 1 - chance) + 1e-30F);
      chance -= counts_as_one ? 1 : 0;
    }
    grad = (error / static_cast<float>(size)) * batch_.t();
    return loss;
  }

 private:
  arma::fmat x_;
  const std::int32_t* labels_;
  arma::uvec order_;
  arma::fmat batch_;
};

}  // namespace

extern "C" double time_dense_fit(float* x, const std::int32_t* labels, std::size_t count,
                                 std::size_t features, std::size_t outputs, std::size_t batch,
                                 float* theta, std::int64_t repeats) {
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t i = 0; i < repeats; ++i) {
    Classifier classifier(x, labels, count, features);
    arma::fmat weights(outputs, features + 1, arma::fill::zeros);
    ens::Adam(1e-3, batch, 0.9, 0.999, 1e-8, count, -1).Optimize(classifier, weights);
    const arma::fmat by_output = weights.head_cols(features).t();
    std::copy_n(weights.colptr(features), outputs,
                std::copy(by_output.begin(), by_output.end(), theta));
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
         static_cast<double>(repeats);
}
