#pragma once

#include <map>

#include "allocator/backing/host_copy.h"
#include "allocator/engine/reclaimer.h"

namespace repage {

// Sleeping pools: their contents on the host, and the handles to map again. DeviceAllocator takes a pool
// through these steps, and does the waiting and copying between them.
//
// Invariant: a pool is either awake with all its pages, or asleep with all that it needs to wake. A wake that
// fails leaves it asleep. Members run inside a DriverScope, and those that unmap outside any capture.
class Residency {
 public:
  Residency(PoolSet& pools, PageStore& pages, StreamTracker& streams, const RetiredRanges& retired,
            IdleMemory& idle, Reclaimer& reclaimer, Room& room, std::pmr::memory_resource* memory)
      : pools_(pools),
        pages_(pages),
        streams_(streams),
        retired_(retired),
        idle_(idle),
        reclaimer_(reclaimer),
        room_(room),
        sleepers_(memory) {}

  // After a wait for the device: releases the pool's idle pages, and returns the ranges that must be saved.
  std::pmr::vector<Range> prepare_to_sleep(Pool& pool, bool keep_contents);
  void sleep(Pool& pool, HostCopy contents);

  // Returns 0, or the bytes that the pool needs if the device has too little room for them.
  size_t map_again(Pool& pool);
  HostCopy& contents(const Pool& pool) { return sleepers_.at(&pool).contents; }
  // The saved ranges that still have pages. Others were freed during the sleep.
  std::pmr::vector<Range> parts_to_restore(const Pool& pool) const;
  // Undoes map_again().
  void unmap(const Pool& pool) noexcept;
  // Pages whose blocks were all freed during the sleep need not come back.
  void drop_freed_pages(Pool& pool);
  // The pool is awake.
  void forget(Pool& pool) noexcept;

  // Device memory that waking every pool would take.
  size_t sleeping_bytes() const;

 private:
  struct SavedHandle {
    Heap* heap;
    Block* region;
    Range range;
    bool mapped;
  };
  // What a sleeping pool needs in order to wake.
  struct SavedRanges {
    HostCopy contents;
    std::pmr::vector<SavedHandle> handles;
  };

  std::pmr::memory_resource* memory() const { return sleepers_.get_allocator().resource(); }

  PoolSet& pools_;
  PageStore& pages_;
  StreamTracker& streams_;
  const RetiredRanges& retired_;
  IdleMemory& idle_;
  Reclaimer& reclaimer_;
  Room& room_;
  std::pmr::map<const Pool*, SavedRanges> sleepers_;
};

}  // namespace repage
