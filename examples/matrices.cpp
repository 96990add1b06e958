// Steps an Eigen matrix and an Armadillo one where they lie. Each descends to a given matrix.
#include <Eigen/Core>
#include <armadillo>
#include <cstdio>
#include <cstdlib>
#include <print>
#include <schuss/schuss.hpp>
#include <span>

int main() try {
  const Eigen::MatrixXf eigen_goal = Eigen::MatrixXf::Random(30, 20);
  Eigen::MatrixXf eigen = Eigen::MatrixXf::Zero(30, 20);
  Eigen::MatrixXf eigen_grad(30, 20);
  const arma::mat arma_goal(40, 10, arma::fill::randu);
  arma::mat arma(40, 10, arma::fill::zeros);
  arma::mat arma_grad(40, 10);

  // A span shares the matrix's memory, so the matrix must not be resized or moved from.
  schuss::Optimizer optimizer(schuss::Adam{.lr = 0.05});
  optimizer.add("eigen", std::span(eigen.data(), eigen.data() + eigen.size()),
                std::span(eigen_grad.data(), eigen_grad.data() + eigen_grad.size()));
  optimizer.add("arma", std::span(arma.memptr(), arma.n_elem),
                std::span(arma_grad.memptr(), arma_grad.n_elem));
  for (int step = 0; step < 300; ++step) {
    eigen_grad = eigen - eigen_goal;
    arma_grad = arma - arma_goal;
    optimizer.step();
  }

  const double eigen_error = (eigen - eigen_goal).cwiseAbs().maxCoeff();
  const double arma_error = arma::abs(arma - arma_goal).max();
  std::println("largest error: Eigen {:.1e}, Armadillo {:.1e}", eigen_error, arma_error);
  return eigen_error < 1e-4 && arma_error < 1e-4 ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::println(stderr, "{}", error.what());
  return EXIT_FAILURE;
}
