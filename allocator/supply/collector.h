#pragma once

#include "allocator/supply/idle_memory.h"

namespace repage {

// Acts on what the streams have finished: pending blocks become free, retired ranges are unmapped, and pools
// and streams that are gone are forgotten, so that a long run's records stay flat.
//
// Everything here runs inside a DriverScope and, unless a name says otherwise, outside any capture. `caller`
// is the stream that the current call named, or null.
class Collector {
 public:
  Collector(StreamTracker& streams, PoolSet& pools, SegmentStore& segments, RetiredRanges& retired,
            IdleMemory& idle)
      : streams_(streams), pools_(pools), segments_(segments), retired_(retired), idle_(idle) {}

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

  // The part that asks no stream, for when a wait has shown how far they are.
  void use_progress(const Timeline* caller);
  // The part of that which may run in a capture.
  void finish_deferred_frees();

  // PoolSet::orphaned_bytes(), as of the last sweep.
  size_t orphaned_bytes() const { return orphaned_bytes_; }

 private:
  bool wind_down(Pool& pool);

  StreamTracker& streams_;
  PoolSet& pools_;
  SegmentStore& segments_;
  RetiredRanges& retired_;
  IdleMemory& idle_;
  size_t paid_ = 0;  // in streams and heaps, since the last collect()
  size_t orphaned_bytes_ = 0;
};

}  // namespace repage
