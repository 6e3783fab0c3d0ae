#pragma once

#include "allocator/backing/host_copy.h"
#include "allocator/supply/parts.h"

namespace repage {

// What one pool needs in order to wake: its contents on the host, and the handles to map again.
//
// Invariant: it lists every device handle that the pool had, and knows which are mapped now. Host pages stay
// where they are. Members run inside a DriverScope and outside any capture.
class SleepingPool {
 public:
  // The ranges of the pool that have something to save, each a run of neighbouring blocks.
  static std::pmr::vector<Range> ranges_to_save(Parts& parts, const Pool& pool);

  SleepingPool(Parts& parts, Pool& pool, HostCopy contents);

  HostCopy& contents() { return contents_; }
  // Returns false if the driver would not let go of some handles, which then stay resident.
  bool unmap() noexcept;
  // Pages whose blocks were all freed during the sleep need not come back.
  void drop_freed_pages();
  // Maps all that is unmapped, or nothing if the card is full.
  bool map_again();
  // The saved ranges that still have pages.
  std::pmr::vector<Range> parts_to_restore() const;

 private:
  struct SavedHandle {
    Heap* heap;
    Block* region;
    Range range;
    bool mapped;
  };

  void count_what_is_away() noexcept;

  Parts& parts_;
  Pool& pool_;
  HostCopy contents_;
  std::pmr::vector<SavedHandle> handles_;
};

}  // namespace repage
