#pragma once

#include <exception>

#include "allocator/engine/collector.h"
#include "allocator/engine/remapper.h"

namespace repage {

// The ways to get memory, cheapest first, for requests, wakes, restores and trims alike.
//
// Invariant: nothing is waited for while there is room to grow, and cached memory goes before anything
// spills. It runs inside a DriverScope.
class Reclaimer {
 public:
  // One request's search. It outlives a call of obtain() when a custom allocator has to be asked in between.
  struct Search {
    Block* block = nullptr;     // the result: a taken block
    size_t segment_wanted = 0;  // or: ask the pool's custom allocator for a segment of this size
    bool segment_refused =
        false;              // set by the caller when that gave nothing, and cleared when memory has come free
    bool surveyed = false;  // every stream has been polled for this request
    bool waited = false;
    bool waited_for_device = false;
    std::exception_ptr out_of_addresses;
  };

  Reclaimer(Gpu& gpu, SegmentStore& segments, StreamTracker& streams, PoolSet& pools, RetiredRanges& retired,
            IdleMemory& idle, Collector& collector, Remapper& remapper, Room& room, Policy& policy,
            Usage& usage, std::pmr::memory_resource* memory)
      : gpu_(gpu),
        segments_(segments),
        streams_(streams),
        pools_(pools),
        retired_(retired),
        idle_(idle),
        collector_(collector),
        remapper_(remapper),
        room_(room),
        policy_(policy),
        usage_(usage),
        memory_(memory) {}

  // Tries each way in turn, until `search` has a block or wants a segment. It has neither if the device is
  // full.
  void obtain(Miss& miss, Search& search);
  // Releases unused idle memory so that `bytes` more fit within the slack. Returns whether they fit on the
  // device.
  bool make_room(size_t bytes, bool may_release = true, Effort effort = Effort::kOrdinary);
  // The largest request that would succeed now without waiting or spilling.
  size_t available() const { return room_.on_device() + idle_.bytes(); }

  // Releases idle memory beyond `keep` bytes. It waits only if memory can then be released. With
  // `like_cuda_free`, that wait is always for the whole device.
  void trim(size_t keep, bool like_cuda_free);

 private:
  // Each way returns whether the search is over.
  bool from_nearby(Miss& miss, Search& search);
  bool from_anywhere(Miss& miss, Search& search);
  bool without_waiting(Miss& miss, Search& search);
  bool by_borrowing(Miss& miss, Search& search);
  bool by_waiting(Miss& miss, Search& search);
  bool by_freeing_segments(Miss& miss, Search& search);
  bool as_a_last_resort(Miss& miss, Search& search);

  bool grow(const Miss& miss, Effort effort, Search& search);
  bool add_segment(const Miss& miss, Effort effort, Search& search);
  bool wait_for_more(Miss& miss, Search& search);
  bool can_spill(const Miss& miss);
  void clear_the_way(const Miss& miss);

  Gpu& gpu_;
  SegmentStore& segments_;
  StreamTracker& streams_;
  PoolSet& pools_;
  RetiredRanges& retired_;
  IdleMemory& idle_;
  Collector& collector_;
  Remapper& remapper_;
  Room& room_;
  Policy& policy_;
  Usage& usage_;
  std::pmr::memory_resource* memory_;
};

}  // namespace repage
