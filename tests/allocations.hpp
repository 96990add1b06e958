// Counts the whole test program's calls of operator new.
#pragma once

#include <cstddef>

namespace test {

struct Allocations {
  std::size_t calls;
  std::size_t bytes;
};

Allocations allocations_so_far();

template <class Action>
Allocations allocations_in(Action action) {
  const Allocations before = allocations_so_far();
  action();
  const Allocations after = allocations_so_far();
  return {after.calls - before.calls, after.bytes - before.bytes};
}

}  // namespace test
