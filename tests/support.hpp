#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <string>

#include "data.hpp"

namespace test {

inline constexpr float inf = std::numeric_limits<float>::infinity();
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

using Floats = std::vector<float>;

template <class Body>
void on_every_target(Body body) {
  const std::string_view before = schuss::active_target();
  for (const std::string_view target : schuss::supported_targets()) {
    INFO("target ", std::string(target));
    schuss::set_target(target);
    body();
  }
  schuss::set_target(before);
}

/// Calls body(rule) for every form of every rule, with `options` added, on every target.
template <class Body>
void for_every_rule(const std::string& options, Body body) {
  on_every_target([&] {
    for (const std::string& form : rule_forms()) {
      INFO(form, " ", options);
      body(schuss::parse_rule(form + (" " + options)));
    }
  });
}

template <class Body>
void for_every_mix(Body body) {
  for (const Mix& mix : format_mixes()) {
    INFO("formats ", mix.name);
    body(mix);
  }
}

/// Infinite if either has a NaN or their sizes differ.
template <class A, class B>
double largest_difference(const A& a, const B& b) {
  double largest = a.size() == b.size() ? 0 : HUGE_VAL;
  for (std::size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    const double difference = std::abs(static_cast<double>(a[i]) - static_cast<double>(b[i]));
    largest = std::max(largest, difference);
    if (std::isnan(difference)) return HUGE_VAL;
  }
  return largest;
}

template <class Values>
double mean(const Values& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

template <class Values>
double deviation(const Values& values) {
  const double centre = mean(values);
  double squares = 0;
  for (const double value : values) squares += (value - centre) * (value - centre);
  return std::sqrt(squares / static_cast<double>(values.size()));
}

/// doctest::Approx with no absolute slack.
inline doctest::Approx within(double relative, double expected) {
  return doctest::Approx(expected).epsilon(relative).scale(0);
}

}  // namespace test

#define CHECK_REFUSED(expression, message) \
  CHECK_THROWS_WITH_AS(expression, doctest::Contains(message), schuss::Error)
