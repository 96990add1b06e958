// Session's batches when other processes compute their own parts of each.
#include <cmath>

#include "rules/catalog.hpp"
#include "support/check.hpp"
#include "training/session.hpp"

namespace schuss::detail {

Tally Session::run_with_peers(const Problem& problem, const Batches& batches, std::int64_t first,
                              std::int64_t last, double loss_so_far) {
  Peers& peers = *descent_.peers;
  const LinearProblem* linear = problem.linear();
  const bool sparse = linear != nullptr && sparse_.suits(*linear);
  const std::size_t threads = sparse ? 1 : descent_.engine.threads.now();
  Tally tally{.loss = loss_so_far, .threads = threads};
  bool overdue = false;
  for (std::int64_t position = first; position < last && !overdue && !tally.trouble; ++position) {
    descent_.follow_schedule();
    peers.pick(batches, position, own_samples_);
    const Batches own(own_samples_.data(), own_samples_.size());
    const double own_loss =
        sparse ? sparse_.gradient(*linear, own) : dense_.gradient(problem, own, threads);
    if (linear != nullptr && !std::isfinite(own_loss)) linear->blame_data(own_samples_);

    const double lr = lr_of(descent_.engine.groups[0].rule);
    double loss = 0;
    for (const auto& [its_loss, its_lr, its_overdue] :
         peers.exchange({own_loss, lr, tally.steps != 0 && tally.overdue() ? 1.0 : 0.0})) {
      if (its_lr != lr)
        fail("the ranks disagree: at step ", descent_.steps + 1, " lr is ", lr, " here and ",
             its_lr, " on another");
      loss += its_loss;
      overdue = overdue || its_overdue != 0;
    }
    if (!std::isfinite(loss)) {
      tally.trouble = StopReason::nonfinite_loss;
      break;
    }
    const std::size_t size = batches.size(position);
    descent_.count(sparse ? sparse_.step(*linear, size) : dense_.step_with_peers(problem, size),
                   size, loss, tally);
  }
  return tally;
}

}  // namespace schuss::detail
