#include <array>

#include "mpi/world.hpp"
#include "runtime/team.hpp"
#include "schuss/mpi.hpp"
#include "support/check.hpp"
#include "training/linear_problem.hpp"

namespace schuss::detail {
namespace {

using mpi::Data;

/// Partitioned samples are numbered through the ranks in order, and all ranks draw the same batch.
/// So a run is that of one process on the joined data, and nothing is repeated or dropped.
class Ranks final : public Peers {
 public:
  Ranks(World& world, std::size_t own_samples, Data data)
      : world_(world), data_(data), own_(own_samples) {
    check_enum("data", data, std::array<std::string_view, 2>{"replicated", "partitioned"});
    check_count("sample_count", static_cast<std::int64_t>(own_samples), 0, std::int64_t{1} << 53);
    world.require_same(data == Data::partitioned
                           ? "Data::partitioned"
                           : text_of("Data::replicated with ", own_samples, " samples"));
    const std::span<const Message> counts = world.meet({static_cast<double>(own_samples)});
    for (std::size_t rank = 0; rank < (data == Data::partitioned ? counts.size() : 1); ++rank) {
      if (rank == world.rank()) first_ = total_;
      total_ += static_cast<std::size_t>(counts[rank][0]);
    }
  }

  std::size_t sample_count() const { return total_; }

  /// The options as this rank's loop needs them. They borrow from `given` and from this.
  MinimizeOptions adapt(const MinimizeOptions& given) {
    MinimizeOptions options = given;
    options.threads = world_.threads(given.threads);
    if (!leads()) options.progress = nullptr;
    // The caller's own callables, so that any state in them is kept.
    const auto borrow = [](auto& copy, const auto& original) {
      if (original) copy = std::cref(original);
    };
    borrow(options.schedule, given.schedule);
    borrow(options.validation, given.validation);
    borrow(options.on_epoch, given.on_epoch);
    borrow(options.stop_when, given.stop_when);
    borrow(options.interrupt, given.interrupt);
    if (data_ == Data::partitioned && any(!given.weights.empty())) {
      if (given.weights.size() != own_)
        fail("weights has size ", given.weights.size(), "; it must have this rank's ", own_);
      weights_.assign(given.weights.begin(), given.weights.end());
      world_.concatenate(weights_);
      options.weights = weights_;
    }
    return options;
  }

  bool leads() const override { return world_.rank() == 0; }
  std::span<const Message> exchange(const Message& mine) override { return world_.meet(mine); }
  void require_same(const std::string& lines) override { world_.require_same(lines); }
  void sum(MutableArray values) override { world_.sum(values); }

  void broadcast(MutableArray values) override {
    world_.broadcast(
        {static_cast<std::byte*>(values.data()), values.size() * item_bytes(values.format())}, 0);
  }

  void concatenate(std::vector<std::size_t>& indices, std::vector<float>& values) override {
    world_.concatenate(indices);
    world_.concatenate(values);
  }

  void pick(const Batches& batches, std::int64_t position,
            std::vector<std::size_t>& samples) const override {
    const std::size_t size = batches.size(position);
    if (data_ == Data::replicated) {
      const std::size_t begin = share_begin(size, world_.rank(), world_.size());
      samples.resize(share_begin(size, world_.rank() + 1, world_.size()) - begin);
      if (!samples.empty()) batches.fill(position, begin, samples);
      return;
    }
    samples.clear();
    SampleFeed(batches).for_calls({position, 0, size}, {}, [&](Samples drawn, Samples) {
      for (const std::size_t sample : drawn) {
        if (sample - first_ < own_) samples.push_back(sample - first_);
      }
    });
  }

 private:
  World& world_;
  Data data_;
  std::size_t own_;
  std::size_t first_ = 0;
  std::size_t total_ = 0;
  std::vector<double> weights_;
};

}  // namespace
}  // namespace schuss::detail

namespace schuss::mpi {

using namespace detail;

Report minimize(MPI_Comm comm, const LinearModel& model, std::span<float> theta, const Rule& rule,
                const MinimizeOptions& options, Data data) {
  World world(comm);
  Report report;
  world.together([&] {
    Ranks ranks(world, static_cast<std::size_t>(model.sample_count()), data);
    // Even shares that are taken for copies would silently lose most of the data.
    if (data == Data::replicated)
      world.require_same(text_of("Data::replicated whose first rows hash to ",
                                 LinearProblem(model).hash_of_first_rows()));
    report = minimize_among(&ranks, model, ranks.sample_count(), theta, rule, ranks.adapt(options));
  });
  return report;
}

Report minimize(MPI_Comm comm, ObjectiveRef objective, std::size_t sample_count, MutableArray theta,
                const Rule& rule, const MinimizeOptions& options, Data data) {
  World world(comm);
  Report report;
  world.together([&] {
    Ranks ranks(world, sample_count, data);
    report =
        minimize_among(&ranks, objective, ranks.sample_count(), theta, rule, ranks.adapt(options));
  });
  return report;
}

}  // namespace schuss::mpi
