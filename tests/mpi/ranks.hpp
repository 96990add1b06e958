#pragma once

#include <schuss/mpi.hpp>

#include "../checkpoints.hpp"
#include "../support.hpp"

namespace test {

inline std::size_t my_rank(MPI_Comm comm = MPI_COMM_WORLD) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  return static_cast<std::size_t>(rank);
}

inline std::size_t rank_count(MPI_Comm comm = MPI_COMM_WORLD) {
  int size = 0;
  MPI_Comm_size(comm, &size);
  return static_cast<std::size_t>(size);
}

inline bool is_last_rank() { return my_rank() + 1 == rank_count(); }

inline std::string from_rank_0(std::string text) {
  std::uint64_t size = text.size();
  MPI_Bcast(&size, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
  text.resize(size);
  MPI_Bcast(text.data(), static_cast<int>(size), MPI_CHAR, 0, MPI_COMM_WORLD);
  return text;
}

inline bool same_on_all_ranks(const std::string& bytes) { return from_rank_0(bytes) == bytes; }

/// Rank 0's folder, which stays until all ranks are done with it.
class SharedFolder {
 public:
  SharedFolder() = default;
  SharedFolder(const SharedFolder&) = delete;
  SharedFolder& operator=(const SharedFolder&) = delete;
  ~SharedFolder() { MPI_Barrier(MPI_COMM_WORLD); }

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  Folder own_;
  std::filesystem::path path_ = from_rank_0(own_ / "");
};

}  // namespace test
