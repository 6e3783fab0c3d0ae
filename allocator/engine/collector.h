#pragma once

#include "allocator/engine/idle_memory.h"
#include "allocator/engine/room.h"

namespace repage {

// A wait that DeviceAllocator is to make without its lock. Before one for the device, ask capture_under_way()
// with no caller.
struct WaitOrder {
  Timeline* stream = nullptr;  // null: the whole device
  WaitFor purpose = WaitFor::kFreedMemory;
  size_t set_aside = 0;         // idle bytes to keep from other threads' cache hits meanwhile
  const Pool* taker = nullptr;  // the pool that is to get them
  bool in_background = false;   // on a thread of ours, which must not call a program's own allocator
};

// Acts on what the streams have finished: pending blocks become free, retired ranges are unmapped, and pools
// and streams that are gone are forgotten, so that a long run's records stay flat.
//
// Everything here runs inside a DriverScope and, unless a name says otherwise, outside any capture. `caller`
// is the stream that the current call named, or null.
class Collector {
 public:
  Collector(StreamTracker& streams, PoolSet& pools, SegmentStore& segments, RetiredRanges& retired,
            IdleMemory& idle, const Room& room)
      : streams_(streams), pools_(pools), segments_(segments), retired_(retired), idle_(idle), room_(room) {}

  bool capture_under_way(Timeline* caller) {
    return streams_.capture_under_way(caller, pools_.capture_hints());
  }
  // Throws REPAGE_CAPTURING, saying that `what` is not possible.
  void refuse_in_capture(Timeline* caller, const char* what);

  // Never waits.
  void collect(const Timeline* caller);
  // What a miss of `size` bytes can afford: its own stream and the pending blocks each time, and collect() so
  // seldom that a miss costs the same on average, however many streams and pools there are. Returns whether
  // it did all of collect().
  bool collect_for_miss(Timeline& caller, size_t size);
  // Returns whether enough has been paid for a collect().
  bool pay_towards_survey(size_t size);
  // The part of collect() that concerns pending blocks.
  void collect_pending();
  // The part that forgets destroyed pools, spare buffers without pages, and streams that are gone.
  void sweep(const Timeline* caller);

  // A wait under way. See Wait for the three steps.
  struct Waiting {
    WaitOrder order;
    uint64_t destructions;
    Wait wait;
  };
  Waiting prepare(const WaitOrder& order);
  // Acts on a wait that has succeeded, and that the tracker has finished. In a capture it unmaps nothing, but
  // lets idle pages move.
  void after(const Waiting& waiting, Timeline* caller);

  // PoolSet::orphaned_bytes(), as of the last sweep.
  size_t orphaned_bytes() const { return orphaned_bytes_; }

 private:
  void finish_deferred_frees();
  void use_progress(const Timeline* caller);
  bool wind_down(Pool& pool);

  StreamTracker& streams_;
  PoolSet& pools_;
  SegmentStore& segments_;
  RetiredRanges& retired_;
  IdleMemory& idle_;
  const Room& room_;
  size_t paid_ = 0;  // in streams and heaps, since the last collect()
  size_t orphaned_bytes_ = 0;
};

}  // namespace repage
