#include "schuss/sampler.hpp"

#include <algorithm>
#include <numeric>

#include "simd/float_mode.hpp"
#include "support/check.hpp"
#include "training/batches.hpp"
#include "training/permutation.hpp"

namespace schuss {

using namespace detail;

Sampler::Sampler(std::size_t sample_count, const SamplerOptions& options) : options_(options) {
  check_count("batch", options.batch, 1);
  check_enum(
      "order", options.order,
      std::array<std::string_view, 4>{"shuffled", "sequential", "with_replacement", "window"});
  options_.weights = {};
  resize(sample_count, options.weights);
}

void Sampler::resize(std::size_t sample_count, std::span<const double> weights) {
  if (sample_count == 0 || sample_count > max_samples) {
    fail("sample_count is ", sample_count, "; there must be from 1 to 2^55 samples");
  }
  if (options_.drop_last && sample_count < static_cast<std::size_t>(options_.batch)) {
    fail("sample_count is ", sample_count, "; with drop_last it must be at least the batch, ",
         options_.batch);
  }
  if (!weights.empty() || !aliases_.empty()) {
    if (options_.order != Order::with_replacement)
      fail("weights is given; the order must be with_replacement");
    if (weights.size() != sample_count) {
      fail("weights has size ", weights.size(), "; it must have one for each of ", sample_count,
           " samples");
    }
    aliases_ = alias_table(weights);
  }
  sample_count_ = sample_count;
}

std::vector<Sampler::Alias> Sampler::alias_table(std::span<const double> weights) {
  const DefaultFloatMode mode;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!non_negative.holds(weights[i]))
      fail("weights[", i, "] is ", weights[i], "; it must be ", non_negative.in_words);
  }
  const auto heaviest =
      static_cast<std::size_t>(std::ranges::max_element(weights) - weights.begin());
  const double peak = weights[heaviest];
  if (peak == 0) fail("weights are all 0; at least one must be above 0");
  double total = 0;  // In units of the peak, so that it cannot overflow.
  for (const double weight : weights) total += weight / peak;

  // Vose's method: each light column is topped up from a heavy one. What rounding leaves unfilled
  // goes to the heaviest sample, so that one of weight 0 is never drawn.
  std::vector<Alias> table(weights.size());
  std::vector<std::size_t> light;
  std::vector<std::size_t> heavy;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    table[i] = {weights[i] / peak / total * static_cast<double>(weights.size()), heaviest};
    (table[i].threshold < 1 ? light : heavy).push_back(i);
  }
  while (!light.empty() && !heavy.empty()) {
    Alias& topped = table[light.back()];
    Alias& donor = table[heavy.back()];
    topped.other = heavy.back();
    donor.threshold -= 1 - topped.threshold;
    light.pop_back();
    if (donor.threshold < 1) {
      light.push_back(heavy.back());
      heavy.pop_back();
    }
  }
  return table;
}

std::int64_t Sampler::batches_per_epoch() const {
  const auto count = static_cast<std::int64_t>(sample_count_);
  return options_.drop_last ? count / options_.batch : (count - 1) / options_.batch + 1;
}

std::size_t Sampler::batch_size(std::int64_t position) const {
  check_count("position", position, 0, batches_per_epoch() - 1);
  return std::min(static_cast<std::size_t>(options_.batch),
                  sample_count_ - static_cast<std::size_t>(position * options_.batch));
}

std::vector<std::size_t> Sampler::batch(std::int64_t epoch, std::int64_t position) const {
  std::vector<std::size_t> samples(batch_size(position));
  fill(epoch, position, 0, samples);
  return samples;
}

void Sampler::fill(std::int64_t epoch, std::int64_t position, std::size_t first,
                   std::span<std::size_t> samples) const {
  check_count("epoch", epoch, 0);
  const std::size_t size = batch_size(position);
  if (first > size || samples.size() > size - first) {
    fail("first is ", first, " and samples has size ", samples.size(),
         "; they must fit in the batch of ", size);
  }
  const std::uint64_t key = stream_key(options_.seed, epoch);
  std::size_t draw = static_cast<std::size_t>(position * options_.batch) + first;
  switch (options_.order) {
    case Order::shuffled:
      return Permutation(sample_count_, key).fill(draw, samples);
    case Order::sequential:
      std::ranges::iota(samples, draw);
      return;
    case Order::with_replacement:
      for (std::size_t& sample : samples) {
        sample = scale_to(random_at(key, 2 * draw), sample_count_);
        if (!aliases_.empty()) {
          const double coin = static_cast<double>(random_at(key, 2 * draw + 1) >> 11) * 0x1p-53;
          if (coin >= aliases_[sample].threshold) sample = aliases_[sample].other;
        }
        ++draw;
      }
      return;
    case Order::window:
      draw = scale_to(random_at(key, static_cast<std::uint64_t>(position)), sample_count_) + first;
      for (std::size_t& sample : samples) {
        sample = draw < sample_count_ ? draw : draw - sample_count_;
        ++draw;
      }
      return;
  }
}

}  // namespace schuss
