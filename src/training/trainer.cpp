#include "schuss/trainer.hpp"

#include <limits>

#include "checkpoint/record.hpp"
#include "simd/float_mode.hpp"
#include "support/check.hpp"
#include "training/session.hpp"

namespace schuss::detail {
namespace {

BatchResult run_batch(Session& session, const Problem& problem, const std::size_t* samples,
                      std::size_t count) {
  const DefaultFloatMode mode;
  check_count("the number of samples", static_cast<std::int64_t>(count), 1, max_samples);
  if (const LinearProblem* linear = problem.linear()) {
    linear->check_theta(session.descent().theta);
    if (samples != nullptr) linear->check_samples({samples, count});
  }
  const Tally tally = session.run(problem, Batches(samples, count), 0, 1, 0);
  return {tally.steps != 0 ? tally.loss / static_cast<double>(count)
                           : std::numeric_limits<double>::quiet_NaN(),
          tally.trouble};
}

}  // namespace

TrainerBase::TrainerBase(MutableArray theta, const Rule& rule, const TrainerOptions& options) {
  const DefaultFloatMode mode;
  session_ = std::make_unique<Session>(theta, rule, options, true);
  session_->start();
}

TrainerBase::TrainerBase(TrainerBase&&) noexcept = default;
TrainerBase& TrainerBase::operator=(TrainerBase&&) noexcept = default;
TrainerBase::~TrainerBase() = default;

BatchResult TrainerBase::step(const LinearModel& model) {
  return run_batch(*session_, LinearProblem(model), nullptr,
                   static_cast<std::size_t>(model.sample_count()));
}

BatchResult TrainerBase::step(const LinearModel& model, std::span<const std::size_t> samples) {
  return run_batch(*session_, LinearProblem(model), samples.data(), samples.size());
}

BatchResult TrainerBase::step_objective(ObjectiveRef objective, const std::size_t* samples,
                                        std::size_t count) {
  return run_batch(*session_, session_->problem_of(objective), samples, count);
}

std::int64_t TrainerBase::steps() const { return session_->descent().steps; }

void TrainerBase::eval() {
  const DefaultFloatMode mode;
  session_->catch_up();
  session_->descent().engine.eval();
}

void TrainerBase::save(const std::filesystem::path& path, std::string_view note) const {
  const DefaultFloatMode mode;
  Record::save(path, [&](Record& record) {
    session_->describe(record);
    record.text("note", std::string(note));
  });
}

std::string TrainerBase::load(const std::filesystem::path& path) {
  const DefaultFloatMode mode;
  std::string note;
  Record::load(path, session_->descent().engine.threads, [&](Record& record) {
    session_->describe(record);
    note = record.text("note", {});
  });
  return note;
}

void TrainerBase::train() {
  const DefaultFloatMode mode;
  session_->descent().engine.train();
}

}  // namespace schuss::detail
