#pragma once

#include "allocator/backing/page_store.h"
#include "allocator/base/host_memory.h"
#include "allocator/engine/miss.h"
#include "allocator/heap/pool_set.h"
#include "allocator/policy/policy.h"

namespace repage {

// How much device memory an allocator holds, and how much more it may take. It only reads its parts.
class Room {
 public:
  Room(const Gpu& gpu, const PageStore& pages, const SegmentStore& segments, const StreamTracker& streams,
       const PoolSet& pools, const Usage& usage, const Policy& policy)
      : gpu_(gpu),
        pages_(pages),
        segments_(segments),
        streams_(streams),
        pools_(pools),
        usage_(usage),
        policy_(policy) {}

  size_t held() const {
    return pages_.held(Tier::kDevice) + segments_.held() + segments_.refused_bytes() + streams_.token_bytes();
  }
  size_t peak_held() const { return peak_held_; }
  // Call it when memory has been taken for good.
  void note_growth() noexcept { peak_held_ = std::max(peak_held_, held()); }
  // Held but not live: an upper bound on what a request can get without growth.
  size_t unused() const { return excess(held(), excess(pools_.awake_bytes(), usage_.now().spilled.now())); }

  // What is left after the minimums of pools other than `taker`. It asks the driver, inside a DriverScope.
  size_t on_device(const Pool* taker = nullptr, Effort effort = Effort::kOrdinary) const {
    const MemoryInfo info = gpu_.memory_info();
    const size_t free = effort == Effort::kInsist ? excess(info.total, held()) : info.free;
    const size_t room = policy_.room_on_device(free, held() + segments_.deferred_bytes());
    const size_t own = taker ? taker->owed() : 0;
    return round_down(std::max(excess(room, usage_.owed() - own), std::min(room, own)), gpu_.page_size());
  }

  // More host pages. With spill off, only requests that prefer the host ask, and they get what `spill:auto`
  // would give.
  size_t on_host() const {
    const Settings& settings = policy_.settings();
    const size_t held = pages_.held(Tier::kHost);
    if (settings.spill && !settings.spill_is_auto) return policy_.room_on_host(held);
    const HostMemory host = HostMemory::read(gpu_.host_node());
    return round_down(std::min(excess(host.share(local_ranks()), held), host.spare()), gpu_.page_size());
  }

  // How much of `room` may be taken for a request of `size` while idle memory could be moved instead.
  size_t within_slack(size_t room, size_t size) const {
    // A graph may have captured any block that was live at the time, and replay it after it was freed.
    // PyTorch's allocator leaves such a block mapped until memory runs out, so Repage does too.
    if (pools_.any_serves_a_graph()) return room;
    return policy_.room_within_slack(held(), room, pools_.awake_bytes(), size);
  }

 private:
  const Gpu& gpu_;
  const PageStore& pages_;
  const SegmentStore& segments_;
  const StreamTracker& streams_;
  const PoolSet& pools_;
  const Usage& usage_;
  const Policy& policy_;
  size_t peak_held_ = 0;
};

}  // namespace repage
