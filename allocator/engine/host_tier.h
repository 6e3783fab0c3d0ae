#pragma once

#include "allocator/engine/reclaimer.h"
#include "allocator/policy/host_page_timer.h"

namespace repage {

// Host pages that are taken on purpose, kept for the next spill, given back, or exchanged for device pages. A
// request that spills because the device is full gets them from Reclaimer, as its last resort.
//
// Invariant: the pages under a live block change only in bring_home(), whose caller has promised that nothing
// uses the block. Members that may call the driver run inside a DriverScope.
class HostTier {
 public:
  HostTier(Gpu& gpu, PageStore& pages, StreamTracker& streams, PoolSet& pools, const Usage& usage,
           IdleMemory& idle, Collector& collector, Remapper& remapper, Reclaimer& reclaimer, Room& room,
           std::pmr::memory_resource* memory)
      : gpu_(gpu),
        pages_(pages),
        streams_(streams),
        pools_(pools),
        usage_(usage),
        idle_(idle),
        collector_(collector),
        remapper_(remapper),
        reclaimer_(reclaimer),
        room_(room),
        memory_(memory) {}

  // Returns a taken block that lies wholly on host pages, or null.
  Block* take(Miss miss);

  // A block has got host pages for lack of others.
  void note_spill() noexcept { timer_.note_spill(now()); }
  // A block has got host pages for any reason, or has left them.
  void note_use() noexcept { timer_.note_use(now()); }
  bool idle_pages_are_due() const { return timer_.is_due(now()); }
  void postpone_release() noexcept { timer_.postpone(now()); }
  void cancel_release() noexcept { timer_.stop(); }
  bool has_idle_pages() const {
    return pages_.held(Tier::kHost) >= usage_.now().spilled.now() + gpu_.page_size();
  }
  // Those that no stream can still be using. No capture is under way.
  void release_idle_pages();

  // Replaces the pool's spilled pages while the device has room, and adds their size to `moved`. The device
  // has just been waited for, and no capture is under way.
  void bring_home(Pool& pool, size_t& moved);

 private:
  uint64_t now() const { return usage_.now().blocks.added(); }
  std::pmr::vector<Range> spilled_handles(const Pool& pool, Block* region) const;
  bool replace(Range range);

  Gpu& gpu_;
  PageStore& pages_;
  StreamTracker& streams_;
  PoolSet& pools_;
  const Usage& usage_;
  IdleMemory& idle_;
  Collector& collector_;
  Remapper& remapper_;
  Reclaimer& reclaimer_;
  Room& room_;
  std::pmr::memory_resource* memory_;
  HostPageTimer timer_;
};

}  // namespace repage
