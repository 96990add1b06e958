#include "workload.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>
#include <random>
#include <stdexcept>

#include "support/format.hpp"

namespace bench {
namespace {

using schuss::detail::item_bytes;

Stream stream_of(const schuss::ArrayView& array) {
  return {const_cast<void*>(array.data()), array.size() * item_bytes(array.format())};
}

template <class T>
void fill_randomly(void* array, std::size_t size, float scale, std::size_t seed) {
  // Drawing 128M values would take longer than the benchmark, so a prime number of them repeats.
  constexpr std::size_t period = 65521;
  std::minstd_rand engine(static_cast<std::uint32_t>(seed));
  std::normal_distribution<float> normal(0, scale);
  T* values = static_cast<T*>(array);
  std::generate_n(values, std::min(size, period), [&] { return T(normal(engine)); });
  for (std::size_t at = period; at < size; at += period)
    std::copy_n(values, std::min(period, size - at), values + at);
}

std::size_t arrays_surveyed(const Case& description) {
  if (description.rule.starts_with("LAMB")) return 4;
  if (description.rule.starts_with("LARS")) return 2;
  return description.max_norm != 0 || description.rule.starts_with("NormalizedSGD") ? 1 : 0;
}

}  // namespace

Workload::Workload(Case description)
    : case_(std::move(description)),
      optimizer_(schuss::parse_rule(case_.rule), {.threads = case_.threads}),
      surveyed_(arrays_surveyed(case_)) {
  for (std::size_t tensor = 0; tensor < case_.tensors; ++tensor) {
    const schuss::MutableArray params = random_array(0.1F);
    const schuss::MutableArray grads = random_array(0.01F);
    optimizer_.add(std::to_string(tensor), params, grads,
                   {.state = case_.state, .rounding = case_.rounding});
    Streams streams{stream_of(grads), {stream_of(params)}};
    for (const std::string_view name : optimizer_.state_names(tensor)) {
      streams.written.push_back(stream_of(optimizer_.state_view(tensor, name)));
    }
    streams_.push_back(streams);
  }
  // Faults the state's pages in.
  step();
}

schuss::MutableArray Workload::random_array(float scale) {
  const std::size_t bytes = case_.size * item_bytes(case_.format) + case_.misalignment;
  memory_.emplace_back(std::aligned_alloc(64, (bytes + 63) / 64 * 64), std::free);
  if (!memory_.back()) throw std::bad_alloc();
  void* array = static_cast<char*>(memory_.back().get()) + case_.misalignment;
  const auto fill = case_.format == schuss::Format::bf16   ? fill_randomly<schuss::bf16>
                    : case_.format == schuss::Format::fp16 ? fill_randomly<schuss::fp16>
                    : case_.format == schuss::Format::f64  ? fill_randomly<double>
                                                           : fill_randomly<float>;
  fill(array, case_.size, scale, memory_.size());
  return {array, case_.size, case_.format};
}

void Workload::step() {
  if (optimizer_.step({.max_norm = case_.max_norm}).nonfinite != 0) {
    throw std::runtime_error("the workload diverged, so its time means nothing");
  }
}

void Workload::floor() const { touch(streams_, surveyed_, static_cast<int>(case_.threads)); }

double Workload::bytes_held() const {
  std::size_t bytes = 0;
  for (const Streams& streams : streams_) {
    bytes += streams.read.bytes;
    for (const Stream& stream : streams.written) bytes += stream.bytes;
  }
  return static_cast<double>(bytes);
}

double Workload::bytes_moved() const {
  const auto array_bytes = static_cast<double>(parameters() * item_bytes(case_.format));
  double bytes = 2 * bytes_held() - array_bytes + (surveyed_ > 0 ? array_bytes : 0);
  for (std::size_t k = 1; k < surveyed_; ++k)
    bytes += static_cast<double>(streams_[0].written[k - 1].bytes * case_.tensors);
  return bytes;
}

double sum_of_sines(std::span<const float> theta, std::size_t sample, std::span<float> grad) {
  double loss = 0;
  for (std::size_t j = 0; j < theta.size(); ++j) {
    const float angle = theta[j] + 1e-3F * static_cast<float>(sample + j);
    loss += std::sin(angle);
    grad[j] += std::cos(angle);
  }
  return loss;
}

}  // namespace bench
