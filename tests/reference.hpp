// The rules as their equations read: scalar, in double, sharing nothing with the library but the
// option structs.
#pragma once

#include <array>
#include <schuss/rules.hpp>
#include <vector>

namespace test {

/// One tensor.
class Reference {
 public:
  explicit Reference(const std::vector<float>& start);

  /// Where the rule wants its next gradient.
  std::vector<double> point(const schuss::Rule& rule) const;
  void step(const schuss::Rule& rule, std::vector<double> grads);

  /// The true parameters.
  std::vector<double> params;

 private:
  std::array<std::vector<double>, 3> state_;
  std::array<double, 2> scalars_{};
  int t_ = 0;
};

}  // namespace test
