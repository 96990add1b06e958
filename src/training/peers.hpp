// The other processes of a run, as far as the loop needs to know of them. src/mpi has the rest.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "schuss/minimize.hpp"
#include "training/batches.hpp"

namespace schuss::detail {

/// All processes make the same calls in the same order. Any call throws if another has failed.
class Peers {
 public:
  using Message = std::array<double, 3>;

  virtual bool leads() const = 0;
  /// Returns every process's, in order.
  virtual std::span<const Message> exchange(const Message& mine) = 0;
  /// Names the first line that differs.
  virtual void require_same(const std::string& lines) = 0;
  /// From the leader.
  virtual void broadcast(MutableArray values) = 0;
  /// Leaves the same bits on all.
  virtual void sum(MutableArray values) = 0;
  virtual void concatenate(std::vector<std::size_t>& indices, std::vector<float>& values) = 0;
  /// This process's part of a batch, as its objective counts them. Needs no other process.
  virtual void pick(const Batches& batches, std::int64_t position,
                    std::vector<std::size_t>& samples) const = 0;

  bool any(bool mine) {
    return std::ranges::any_of(exchange({mine ? 1.0 : 0.0}),
                               [](const Message& each) { return each[0] != 0; });
  }

  /// Is exact where all have the same.
  double mean(double mine) {
    const std::span<const Message> all = exchange({mine});
    double excess = 0;
    for (const Message& each : all) excess += each[0] == all[0][0] ? 0 : each[0] - all[0][0];
    return all[0][0] + excess / static_cast<double>(all.size());
  }

 protected:
  ~Peers() = default;
};

/// minimize, where `sample_count` is that of all processes together. `peers` may be null.
Report minimize_among(Peers* peers, const LinearModel& model, std::size_t sample_count,
                      std::span<float> theta, const Rule& rule, const MinimizeOptions& options);
Report minimize_among(Peers* peers, ObjectiveRef objective, std::size_t sample_count,
                      MutableArray theta, const Rule& rule, const MinimizeOptions& options);

}  // namespace schuss::detail
