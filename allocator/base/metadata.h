#pragma once

#include <cstddef>
#include <memory_resource>

namespace repage {

// The process-wide source of bookkeeping memory: a private mimalloc heap.
std::pmr::memory_resource* metadata_heap();

// Gives allocators created from now on another source (null: the usual one), so that tests can make it fail.
void substitute_metadata_heap(std::pmr::memory_resource* heap);

// One allocator's share of the heap, counted. Used under that allocator's lock.
class Metadata final : public std::pmr::memory_resource {
 public:
  size_t bytes() const { return bytes_; }

 private:
  void* do_allocate(size_t size, size_t alignment) override;
  void do_deallocate(void* pointer, size_t size, size_t alignment) override;
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  std::pmr::memory_resource* heap_ = metadata_heap();
  size_t bytes_ = 0;
};

}  // namespace repage
