// Softmax regression on Fashion-MNIST under mpirun, where each rank trains on its own share of the
// images. It must reach the accuracy of one process on them all.
#include <cmath>
#include <print>
#include <schuss/mpi.hpp>

#include "fashion_mnist.hpp"

namespace {

using fashion_mnist::classes;
using fashion_mnist::pixels;

bool train(std::size_t rank, std::size_t ranks) {
  const auto [all, test] = fashion_mnist::load().value();
  const std::size_t first = all.labels.size() * rank / ranks;
  const std::size_t count = all.labels.size() * (rank + 1) / ranks - first;
  const schuss::Softmax own(std::span(all.x).subspan(first * pixels, count * pixels), pixels,
                            std::span(all.labels).subspan(first, count), classes);

  const schuss::MinimizeOptions options{.epochs = 10, .batch = 128, .seed = 1, .progress = stderr};
  std::vector<float> theta(own.parameter_count());
  schuss::mpi::minimize(MPI_COMM_WORLD, own, theta, schuss::Adam{}, options,
                        schuss::mpi::Data::partitioned);
  if (rank != 0) return true;

  const double together = fashion_mnist::accuracy(own.classify(theta, test.x), test);
  theta.assign(theta.size(), 0);
  schuss::minimize(schuss::Softmax(all.x, pixels, all.labels, classes), theta, schuss::Adam{},
                   options);
  const double alone = fashion_mnist::accuracy(own.classify(theta, test.x), test);
  std::println("test accuracy: {:.2f}% on {} ranks, {:.2f}% in one process", together, ranks,
               alone);
  return std::abs(together - alone) <= 0.1;
}

}  // namespace

int main(int argc, char** argv) try {
  int provided = 0, rank = 0, ranks = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const bool equal = train(static_cast<std::size_t>(rank), static_cast<std::size_t>(ranks));
  MPI_Finalize();
  return equal ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::println(stderr, "{}", error.what());
  return MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}
