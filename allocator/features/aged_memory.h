#pragma once

#include "allocator/supply/idle_memory.h"

namespace repage {

// The choice that the `release_after` setting makes: which idle memory has not been used for long enough.
//
// A free block cannot tell, since a loop that takes one end of it again and again keeps all of it young. So
// each handle and segment knows when a block on it was last freed. A loop's own pages are then never chosen.
class AgedMemory {
 public:
  struct Wanted {
    Moment used_before;
    size_t at_least = 0;    // bytes, of younger pages if need be
    Moment mapped_after{};  // what had its address earlier stays, as do all segments if this is set
  };

  AgedMemory(PoolSet& pools, const PageStore& pages, IdleMemory& idle, size_t page_size,
             std::pmr::memory_resource* memory)
      : pools_(pools), pages_(pages), idle_(idle), page_size_(page_size), memory_(memory) {}

  // It calls no driver.
  bool has_any(const Wanted& wanted) const {
    return !handles(wanted).empty() || !segment_heaps(wanted).empty();
  }
  // Runs inside a DriverScope and outside any capture. Handles that a stream may still be using are retired,
  // and go once it has passed them. Segments and a buffer's pages stay until then, and the result says
  // whether some did.
  bool release(const Wanted& wanted);

 private:
  std::pmr::vector<IdleHandle> handles(const Wanted& wanted) const;
  std::pmr::vector<Heap*> segment_heaps(const Wanted& wanted) const;

  PoolSet& pools_;
  const PageStore& pages_;
  IdleMemory& idle_;
  size_t page_size_;
  std::pmr::memory_resource* memory_;
};

}  // namespace repage
