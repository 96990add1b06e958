// The part of the bridge that times fits and sparse steps, on arrays that peers.py owns.
#include <algorithm>

#include "workload.hpp"

namespace {

/// Logistic regression for one output, else softmax.
schuss::LinearModel classifier(const schuss::Rows& x, std::span<const std::int32_t> labels,
                               std::int64_t features, std::int64_t outputs, double l2) {
  if (outputs == 1) return schuss::Logistic(x, features, labels, {.l2 = l2});
  return schuss::Softmax(x, features, labels, outputs, {.l2 = l2});
}

}  // namespace

extern "C" {

/// Each repeat is a whole call, with its checks and set-up, for one epoch of Adam from zeros.
double time_dense_fit(const float* x, const std::int32_t* labels, std::size_t count,
                      std::size_t features, std::int64_t outputs, std::int64_t batch, float* theta,
                      std::int64_t repeats) noexcept {
  return bench::seconds_each(repeats, [&] {
    const schuss::LinearModel model = classifier(std::span(x, count * features), {labels, count},
                                                 static_cast<std::int64_t>(features), outputs, 0);
    std::fill_n(theta, model.parameter_count(), 0.0F);
    schuss::minimize(model, {theta, model.parameter_count()}, schuss::Adam{}, {.batch = batch});
  });
}

/// The same for logistic regression over CSR, with the rate falling in a line over the epoch.
double time_sparse_fit(const char* rule, const float* values, const std::int32_t* columns,
                       const std::int32_t* row_starts, const std::int32_t* labels,
                       std::size_t count, std::size_t features, double l2, float* theta,
                       std::int64_t repeats) noexcept {
  constexpr std::int64_t batch = 32;
  const auto entries = static_cast<std::size_t>(row_starts[count]);
  const schuss::Csr x{std::span(values, entries), std::span(columns, entries),
                      std::span(row_starts, count + 1)};
  return bench::seconds_each(repeats, [&] {
    const schuss::LinearModel model =
        classifier(x, {labels, count}, static_cast<std::int64_t>(features), 1, l2);
    std::fill_n(theta, model.parameter_count(), 0.0F);
    schuss::minimize(
        model, {theta, model.parameter_count()}, schuss::parse_rule(rule),
        {.batch = batch,
         .schedule = schuss::schedule::linear(static_cast<std::int64_t>(count) / batch + 1)});
  });
}

schuss::Optimizer* table_create(const char* rule, float* table, std::size_t rows,
                                std::size_t row_size) noexcept {
  auto optimizer = std::make_unique<schuss::Optimizer>(schuss::parse_rule(rule));
  optimizer->add("table", std::span(table, rows * row_size), {},
                 {.row_size = static_cast<std::int64_t>(row_size)});
  return optimizer.release();
}

void table_destroy(schuss::Optimizer* optimizer) noexcept { delete optimizer; }

void table_step(schuss::Optimizer* optimizer, const std::int64_t* rows, std::size_t count,
                const float* values, std::size_t row_size) noexcept {
  optimizer->set_sparse_gradient(0, std::span(rows, count), std::span(values, count * row_size));
  optimizer->step();
}

}  // extern "C"
