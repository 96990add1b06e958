#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include "optimizer/operands.hpp"

namespace schuss::detail {

enum class Role : std::uint8_t { params, grads, copy, state };

/// The memory that an optimizer may write, as disjoint extents, so that each new array is checked
/// against all others in logarithmic time.
class Claims {
 public:
  struct Claim {
    std::uintptr_t end;
    std::size_t tensor;
    Role role;
  };
  using Map = std::map<std::uintptr_t, Claim>;
  /// A claim's memory. Moving it in and out allocates nothing.
  using Node = Map::node_type;

  static Node new_node() {
    Map one{{0, {}}};
    return one.extract(one.begin());
  }

  /// The first claim that overlaps `extent` and that `counts`, or null.
  template <class Predicate>
  const Claim* find(const Extent& extent, Predicate counts) const {
    if (extent.empty()) return nullptr;
    auto next = claims_.upper_bound(extent.begin);
    if (next != claims_.begin() && std::prev(next)->second.end > extent.begin) --next;
    for (; next != claims_.end() && next->first < extent.end; ++next) {
      if (counts(next->second)) return &next->second;
    }
    return nullptr;
  }
  const Claim* find(const Extent& extent) const {
    return find(extent, [](const Claim&) { return true; });
  }

  /// Takes `node`, unless the extent is empty. It must overlap no other.
  void insert(Node& node, const Extent& extent, std::size_t tensor, Role role) {
    if (extent.empty()) return;
    node.key() = extent.begin;
    node.mapped() = {extent.end, tensor, role};
    node = claims_.insert(std::move(node)).node;
  }

  Node release(const Extent& extent) { return claims_.extract(extent.begin); }

 private:
  Map claims_;
};

}  // namespace schuss::detail
