#pragma once

#include <span>
#include <vector>

#include "allocator/backing/page_store.h"
#include "allocator/heap/heap.h"
#include "allocator/policy/mapping_plan.h"
#include "allocator/streams/stream_tracker.h"

namespace repage {

// The addresses that idle handles have left.
//
// Unmapping does not wait for kernels. So when a handle moves, it is mapped at its new address at once, and
// the old one is *retired*: it stays mapped, and no block may use it, until no kernel can. Then it is
// unmapped, and becomes a hole. Releasing a handle is the same, with no new address.
class RetiredRanges {
 public:
  RetiredRanges(PageStore& pages, const StreamTracker& streams, std::pmr::memory_resource* memory)
      : pages_(pages), streams_(streams), ranges_(memory), until_device_wait_(memory) {}

  // A buffer cannot step around a retired range when it grows again, so its pages go only when they can be
  // unmapped at once.
  static bool may_linger_in(const Heap& heap) { return heap.role() != Heap::Role::kBuffer; }

  // Gets the host memory that retire() needs.
  void prepare(std::span<const IdleHandle> handles, Timeline* taker);
  // Takes two records for each handle, and reorders the handles. With a `taker`, the addresses stay mapped
  // until that stream has passed this point, as they would have if it had reused them in place.
  void retire(std::span<IdleHandle> handles, Timeline* taker) noexcept;
  // Lets unmap_unused() have about `most` bytes of those that the waits for the device have covered. Returns
  // whether there were any.
  bool note_device_wait(size_t most = kUnlimited) noexcept;
  // Unmaps those that no kernel can use any more. Runs inside a DriverScope and outside any capture.
  void unmap_unused() noexcept;

  bool empty() const { return count() == 0; }
  size_t count() const { return ranges_.size() + until_device_wait_.size(); }
  size_t bytes() const { return bytes_; }
  // Whether some may be the last addresses of handles that are to be released.
  bool hold_memory() const { return hold_memory_; }
  // Whether some could be unmapped, and were not.
  bool has_unused() const {
    return std::ranges::any_of(ranges_, [](const Block* retired) { return is_unused(retired); });
  }
  // Those that a wait for one stream could make unused.
  std::span<Block* const> awaiting_streams() const { return ranges_; }

 private:
  void retire_run(Block* free, Range run, Timeline* taker) noexcept;

  PageStore& pages_;
  const StreamTracker& streams_;
  std::pmr::vector<Block*> ranges_;  // oldest first
  std::pmr::vector<Block*>
      until_device_wait_;  // of separate streams: there is no use in looking at them before
  size_t bytes_ = 0;
  bool hold_memory_ = false;
};

}  // namespace repage
