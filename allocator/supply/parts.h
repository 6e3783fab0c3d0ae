#pragma once

#include <atomic>

#include "allocator/backing/host_stock.h"
#include "allocator/base/metadata.h"
#include "allocator/supply/collector.h"
#include "allocator/supply/remapper.h"

namespace repage {

// What one device's allocator knows of its memory. Each part refers only to those above it here, and none of
// them locks or calls the program. They are reached through a Section, which holds their lock.
struct Parts {
  Parts(int device, CUcontext context, const Settings& settings, const Tuning& tuning);
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;

  const Settings& settings() const { return policy.settings(); }
  void configure(const Settings& settings);
  bool keeps_torchs_promises() const { return serves_torch || streams.separate(); }
  // Such a graph may replay over any block that was live when it was captured.
  bool has_torchs_graphs() const { return keeps_torchs_promises() && pools.any_serves_a_graph(); }

  // PyTorch's allocator knows every stream by its handle, so a program that is correct there has ordered a
  // new stream after the old one whose handle it got. We still tell the two apart, until a stream for each
  // request would fill the card with the old ones' caches. This needs no lock.
  Naming naming_for(uint64_t flags) const {
    const bool from_torch = flags & REPAGE_FW_FROM_TORCH;
    const bool lasts = !(flags & REPAGE_TRANSIENT_STREAM);
    return {from_torch && (lasts || handles_suffice.load(std::memory_order_relaxed)), from_torch};
  }

  // The link to the live block that starts at `address`. If there is none, the error says what is there.
  Block** live_link(Address address);
  // Notes the time on the memory under a block that is being freed, if some setting asks for its age.
  void note_last_use(Block* freed) noexcept {
    if (settings().release_after) [[unlikely]]
      note_time_on(freed);
  }

  // The rest run inside a DriverScope.

  // The largest request that would succeed now without waiting or spilling.
  size_t available(Effort effort = Effort::kOrdinary) const {
    return budget.on_card(nullptr, effort) + idle.bytes();
  }
  // Whether the soft headroom is all that keeps `bytes` of new pages from `taker`, and an allocator that
  // never moves pages would still have room for them. PyTorch's neither waits nor unmaps while that holds,
  // and a program may rely on it.
  bool has_room_with_headroom(const Pool* taker, size_t bytes) const;
  // Releases unused idle memory so that `bytes` more fit within the slack. Returns whether they fit the card.
  bool make_room(const Pool& taker, size_t bytes, Effort effort, bool may_release = true);

  Metadata memory;
  Gpu gpu;  // its context and sizes never change, and may be read without the lock
  PageStore pages;
  HostStock stock;  // its owners are pools
  SegmentStore segments;
  StreamTracker streams;
  Usage usage;
  PoolSet pools;
  Policy policy;
  Budget budget;
  RetiredRanges retired;
  IdleMemory idle;
  Collector collector;
  Remapper remapper;
  bool serves_torch = false;
  std::atomic<bool> handles_suffice{false};

 private:
  [[gnu::noinline]] void note_time_on(Block* freed) noexcept;
};

}  // namespace repage
