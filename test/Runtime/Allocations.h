// Counts allocations. Only one file of a test program may include this.
#pragma once

#include <atomic>
#include <cstdlib>
#include <new>

static std::atomic<size_t> allocations;

// Replaces the allocator of the whole program, the runtime's library included.
void *operator new(size_t bytes, const std::nothrow_t &) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
void *operator new(size_t bytes) {
  if (void *memory = operator new(bytes, std::nothrow))
    return memory;
  throw std::bad_alloc();
}
void operator delete(void *memory) noexcept { std::free(memory); }
void operator delete(void *memory, size_t) noexcept { std::free(memory); }
