#pragma once

#include <map>
#include <memory>

#include "allocator/engine/reclaimer.h"

namespace repage {

// Sleeping pools: their contents on the host, and the handles to map again.
//
// Invariant: a pool is either awake with all its pages, or asleep with all that it needs to wake. A wake that
// fails leaves it asleep. Members run inside a DriverScope, and outside any capture.
class Residency {
 public:
  Residency(PoolSet& pools, PageStore& pages, StreamTracker& streams, const RetiredRanges& retired,
            IdleMemory& idle, Collector& collector, Reclaimer& reclaimer, Room& room,
            std::pmr::memory_resource* memory)
      : pools_(pools),
        pages_(pages),
        streams_(streams),
        retired_(retired),
        idle_(idle),
        collector_(collector),
        reclaimer_(reclaimer),
        room_(room),
        sleepers_(memory) {}

  void sleep(Pool& pool, bool keep_contents);
  // Returns 0, or the bytes that the pool needs if the device has too little room for them.
  size_t wake(Pool& pool);
  // Wakes a pool that has no live block, without any memory.
  void abandon(Pool& pool);

  // Device memory that waking every pool would take.
  size_t sleeping_bytes() const;

 private:
  struct Copy {
    Range range;
    std::unique_ptr<std::byte[]> bytes;  // left uninitialised
  };
  struct UnmappedHandle {
    Heap* heap;
    Block* region;
    Range range;
  };
  // What a sleeping pool needs in order to wake.
  struct SavedRanges {
    std::pmr::vector<Copy> copies;
    std::pmr::vector<UnmappedHandle> handles;
  };

  SavedRanges save(Pool& pool, bool keep_contents) const;
  static void copy_out(SavedRanges& saved, Range range);
  void copy_back(const Copy& copy) const;
  void unmap(SavedRanges& saved) noexcept;
  size_t map_again(SavedRanges& saved);
  void drop_freed_pages(Pool& pool, SavedRanges& saved);

  PoolSet& pools_;
  PageStore& pages_;
  StreamTracker& streams_;
  const RetiredRanges& retired_;
  IdleMemory& idle_;
  Collector& collector_;
  Reclaimer& reclaimer_;
  Room& room_;
  std::pmr::map<const Pool*, SavedRanges> sleepers_;
};

}  // namespace repage
