#pragma once

#include <exception>

#include "allocator/engine/collector.h"
#include "allocator/engine/remapper.h"

namespace repage {

// The ways to get memory, cheapest first, for requests, wakes, restores and trims alike.
//
// Invariant: nothing is waited for while there is room to grow, and cached memory goes before anything
// spills. It never waits itself, but tells its caller what to wait for. It runs inside a DriverScope.
class Reclaimer {
 public:
  // The waits for the device that one request or wake has made.
  struct DeviceWaits {
    int count = 0;
    bool disturbed = false;  // set by the caller: other threads were at work during the last one
  };

  // One request's search. It outlives a call of obtain() when the caller has to let go of its lock in
  // between.
  struct Search {
    Block* block = nullptr;                // the result: a taken block
    size_t segment_wanted = 0;             // or: ask the pool's custom allocator for a segment of this size
    std::optional<WaitOrder> wait_wanted;  // or: wait
    // Set by the caller when the custom allocator gave nothing, and cleared when memory has come free.
    bool segment_refused = false;
    bool surveyed = false;  // every stream has been polled for this request
    const Timeline* stamped = nullptr;
    Epoch began = 0;
    size_t stream_waits = 0;
    DeviceWaits device_waits;
    std::exception_ptr out_of_addresses;

    bool has_waited() const { return stream_waits || device_waits.count; }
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

  // Tries each way in turn, until `search` has a block, or wants a segment or a wait. It has none of them if
  // the device is full, or if segments must be released first.
  void obtain(Miss& miss, Search& search);
  // Returns a taken block that lies wholly on host pages, or null.
  Block* take_on_host(Miss miss);
  // Releases unused idle memory so that `bytes` more fit within the slack. Returns whether they fit on the
  // device.
  bool make_room(const Pool& taker, size_t bytes, bool may_release = true, Effort effort = Effort::kOrdinary);
  // The largest request that would succeed now without waiting or spilling.
  size_t available() const { return room_.on_device() + idle_.bytes(); }

  // The next wait for the device that could help to find `bytes` for `taker`, if there is one.
  std::optional<WaitOrder> next_device_wait(const Pool& taker, size_t bytes, DeviceWaits& waits);

  // A trim calls the first until it gives no more waits, and then the second, which releases idle memory
  // beyond `keep` bytes. It waits only if memory can then be released. With `like_cuda_free`, the last wait
  // is always for the whole device.
  std::optional<WaitOrder> next_wait_of_trim(Search& search, bool like_cuda_free);
  void trim(size_t keep);

 private:
  // Each way returns whether the search is over.
  bool by_clearing_the_way(Miss& miss, Search& search);
  bool from_nearby(Miss& miss, Search& search);
  bool from_anywhere(Miss& miss, Search& search);
  bool without_waiting(Miss& miss, Search& search);
  bool by_borrowing(Miss& miss, Search& search);
  bool by_waiting(Miss& miss, Search& search);
  bool by_freeing_segments(Miss& miss, Search& search);
  bool as_a_last_resort(Miss& miss, Search& search);

  bool grow(const Miss& miss, Effort effort, Search& search);
  bool add_segment(const Miss& miss, Effort effort, Search& search);
  size_t in_tokens() const;
  bool may_wait_for_a_stream(const Search& search) const;
  bool may_spill(const Miss& miss) const;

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
