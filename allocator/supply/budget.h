#pragma once

#include "allocator/backing/page_store.h"
#include "allocator/heap/pool_set.h"
#include "allocator/policy/policy.h"
#include "allocator/supply/miss.h"

namespace repage {

// How much memory an allocator holds, and how much more a pool may take. The answer is the least of what the
// driver has free beyond the headroom, what the `limit` and PyTorch's memory fraction allow, what other
// pools' minimums leave, and the pool's own cap.
//
// Invariant: it only reads the other parts. Members that say how much may be taken ask the driver, inside a
// DriverScope.
class Budget {
 public:
  Budget(const Gpu& gpu, const PageStore& pages, const SegmentStore& segments, const StreamTracker& streams,
         const PoolSet& pools, const Usage& usage, const Policy& policy)
      : gpu_(gpu),
        pages_(pages),
        segments_(segments),
        streams_(streams),
        pools_(pools),
        usage_(usage),
        policy_(policy) {}

  // ---- What is held ----

  size_t held() const {
    return pages_.held(Tier::kDevice) + segments_.held() + segments_.refused_bytes() + streams_.token_bytes();
  }
  size_t peak_held() const { return peak_held_; }
  // Call it when memory has been taken for good.
  void note_growth() noexcept { peak_held_ = std::max(peak_held_, held()); }
  // Held but not live: an upper bound on what a request can get without growth.
  size_t unused() const { return excess(held(), excess(usage_.awake_bytes(), usage_.now().spilled.now())); }

  // What requests have taken of the soft headroom, and not yet given back.
  size_t headroom_taken() const { return headroom_taken_; }
  void note_headroom_taken(size_t bytes) noexcept { headroom_taken_ += bytes; }
  // The same, less what has come free since. It asks the driver, inside a DriverScope.
  size_t headroom_owed();

  // ---- What may be taken ----

  // The smaller of the `limit` setting and the memory fraction.
  size_t limit() const;
  // The `headroom` setting, which is never entered. With `auto` it is 0, and a soft headroom takes its place.
  size_t hard_headroom() const { return policy_.settings().headroom.value_or(Amount{}).of(gpu_.capacity()); }
  size_t soft_headroom(size_t free) const { return policy_.soft_headroom(held() + free); }
  // What the limit and the hard headroom allow, when the driver has `free` bytes.
  size_t allowed_of(size_t free) const;
  // What is left of that after the soft headroom, and the minimums of pools other than `taker`.
  struct Room {
    size_t bytes;
    size_t headroom;  // what a greater effort would add
  };
  Room room(const Pool* taker, Effort effort) const;
  size_t on_card(const Pool* taker = nullptr, Effort effort = Effort::kOrdinary) const {
    return room(taker, effort).bytes;
  }
  // The same, within the pool's cap.
  size_t for_pool(const Pool& taker, Effort effort = Effort::kOrdinary) const {
    return std::min(on_card(&taker, effort), round_down(taker.room_under_cap(), gpu_.page_size()));
  }
  // How much of `room` may be taken for a request of `size` while idle memory could be moved instead.
  size_t within_slack(size_t room, size_t size) const;
  // More host pages. With spill off, only requests that prefer the host ask, and they get what `spill:auto`
  // would give. `given_back` is other host memory that would be released first.
  size_t on_host(size_t given_back = 0) const;

 private:
  const Gpu& gpu_;
  const PageStore& pages_;
  const SegmentStore& segments_;
  const StreamTracker& streams_;
  const PoolSet& pools_;
  const Usage& usage_;
  const Policy& policy_;
  size_t peak_held_ = 0;
  size_t headroom_taken_ = 0;
};

}  // namespace repage
