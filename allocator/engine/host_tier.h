#pragma once

#include "allocator/engine/homecoming.h"
#include "allocator/engine/reclaimer.h"
#include "allocator/policy/host_page_timer.h"

namespace repage {

// Host pages that are taken on purpose, kept for the next spill, given back, or exchanged for device pages. A
// request that spills because the device is full gets them from Reclaimer, as its last resort.
//
// Invariant: the pages under a live block change only on a Trip, whose caller has promised that nothing uses
// the block. Members that may call the driver run inside a DriverScope, unless they say otherwise.
class HostTier {
 public:
  HostTier(Gpu& gpu, PageStore& pages, StreamTracker& streams, PoolSet& pools, const Usage& usage,
           IdleMemory& idle, Collector& collector, Reclaimer& reclaimer, Room& room,
           std::pmr::memory_resource* memory)
      : gpu_(gpu),
        pages_(pages),
        streams_(streams),
        pools_(pools),
        usage_(usage),
        idle_(idle),
        collector_(collector),
        reclaimer_(reclaimer),
        room_(room),
        memory_(memory),
        homecomings_(memory) {}

  // Returns a taken block that lies wholly on host pages, or null.
  Block* take(Miss miss);

  // A block has got host pages for lack of others.
  void note_spill() noexcept { timer_.note_spill(now()); }
  // A block has got host pages for any reason, or has left them.
  void note_use() noexcept { timer_.note_use(now()); }
  bool idle_pages_are_due() const { return timer_.is_due(now()); }
  // Never waits, and needs no DriverScope. What a stream may still be using is left for a later call.
  void release_due_pages() noexcept;
  bool has_idle_pages() const {
    return pages_.held(Tier::kHost) >= usage_.now().spilled.now() + gpu_.page_size();
  }
  // Those that no stream can still be using. No capture is under way.
  void release_idle_pages();

  // The runs of host handles that can come home, each only as a whole. The device has just been waited for.
  std::pmr::vector<Range> spilled_runs(Pool& pool);

  // One run's way home. No capture is under way when it begins or ends.
  class Trip {
   public:
    Trip(HostTier& tier, Pool& pool, Range run) : tier_(tier), pool_(pool), in_use_(pool), run_(run) {}
    Trip(const Trip&) = delete;
    Trip& operator=(const Trip&) = delete;
    ~Trip();

    // Both return false if the card has no room, or if other threads have changed the run.
    bool begin();
    bool end();
    // It comes between them, and needs no lock.
    void copy() const { homecoming_->copy(); }

   private:
    Block* first_block() const;

    HostTier& tier_;
    Pool& pool_;
    PoolSet::InUse in_use_;
    Range run_;
    Homecoming* homecoming_ = nullptr;
  };

  // After a trip on which the driver would map nothing, this maps the host pages again or throws. It needs no
  // DriverScope.
  void close_gaps();
  bool has_a_gap() const { return std::ranges::any_of(homecomings_, &Homecoming::left_a_gap); }
  void abandon_homecomings() { homecomings_.clear(); }
  // What is mapped under no block.
  size_t spare_bytes() const;

 private:
  uint64_t now() const { return usage_.now().blocks.added(); }
  bool has_idle_pages_in_use();

  Gpu& gpu_;
  PageStore& pages_;
  StreamTracker& streams_;
  PoolSet& pools_;
  const Usage& usage_;
  IdleMemory& idle_;
  Collector& collector_;
  Reclaimer& reclaimer_;
  Room& room_;
  std::pmr::memory_resource* memory_;
  HostPageTimer timer_;
  std::pmr::list<Homecoming> homecomings_;  // under way, or with a gap
};

}  // namespace repage
