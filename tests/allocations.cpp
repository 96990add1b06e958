#include "allocations.hpp"

#include <atomic>
#include <cstdlib>
#include <new>

namespace {

std::atomic<std::size_t> calls{0};
std::atomic<std::size_t> bytes{0};

std::atomic<std::ptrdiff_t> live{0};
/// The number of the call that fails, from 1.
std::atomic<std::size_t> failing{0};

bool granted(std::size_t size) noexcept {
  if (++calls == failing) return false;
  bytes += size;
  ++live;
  return true;
}

void* allocate(std::size_t size, std::size_t alignment) noexcept {
  return granted(size) ? std::aligned_alloc(alignment, (size / alignment + 1) * alignment)
                       : nullptr;
}

}  // namespace

test::Allocations test::allocations_so_far() { return {calls, bytes}; }
std::ptrdiff_t test::live_allocations() { return live; }

test::FailingAllocation::FailingAllocation(std::size_t successes) : number_(calls + successes + 1) {
  failing = number_;
}
test::FailingAllocation::~FailingAllocation() { failing = 0; }
bool test::FailingAllocation::came() const { return calls >= number_; }

// The linker's --wrap sends the program's own calls here.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
void* __real_calloc(std::size_t count, std::size_t size);
void __real_free(void* memory);

void* __wrap_calloc(std::size_t count, std::size_t size) {
  return granted(count * size) ? __real_calloc(count, size) : nullptr;
}
void __wrap_free(void* memory) {
  if (memory != nullptr) --live;
  __real_free(memory);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

void* operator new(std::size_t size, std::align_val_t alignment) {
  if (void* memory = allocate(size, static_cast<std::size_t>(alignment))) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t size) { return operator new(size, std::align_val_t{16}); }
void* operator new(std::size_t size, const std::nothrow_t&) noexcept { return allocate(size, 16); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }
