#include "allocator/base/metadata.h"

#include <mimalloc.h>

#include <atomic>
#include <new>

namespace repage {
namespace {

// Repage has a copy of mimalloc to itself, so that one's default heap is private.
class Mimalloc final : public std::pmr::memory_resource {
  void* do_allocate(size_t size, size_t alignment) override {
    void* pointer = mi_malloc_aligned(size, alignment);
    if (!pointer) throw std::bad_alloc();
    return pointer;
  }
  void do_deallocate(void* pointer, size_t /*size*/, size_t /*alignment*/) override { mi_free(pointer); }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

std::atomic<std::pmr::memory_resource*> substitute{nullptr};

}  // namespace

std::pmr::memory_resource* metadata_heap() {
  if (auto* heap = substitute.load()) return heap;
#ifdef REPAGE_SANITIZED
  return std::pmr::new_delete_resource();  // sanitizers cannot see into mimalloc
#else
  static auto* const heap = new Mimalloc;  // never destroyed: blocks may be freed while the process exits
  return heap;
#endif
}

void substitute_metadata_heap(std::pmr::memory_resource* heap) { substitute = heap; }

void* Metadata::do_allocate(size_t size, size_t alignment) {
  void* pointer = heap_->allocate(size, alignment);
  bytes_ += size;
  return pointer;
}

void Metadata::do_deallocate(void* pointer, size_t size, size_t alignment) {
  heap_->deallocate(pointer, size, alignment);
  bytes_ -= size;
}

}  // namespace repage
