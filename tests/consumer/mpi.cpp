#include <cstdlib>
#include <schuss/mpi.hpp>
#include <vector>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  std::vector<float> theta(1);
  const auto slope = [](std::span<const float>, std::size_t, std::span<float> grad) {
    grad[0] += 1;
    return 0.0;
  };
  schuss::mpi::minimize(MPI_COMM_WORLD, slope, 4, theta, schuss::SGD{.lr = 1});
  MPI_Finalize();
  return theta[0] == -1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
