#pragma once

#include <list>
#include <memory_resource>
#include <optional>
#include <thread>

#include "allocator/backing/directory.h"
#include "allocator/backing/tally.h"
#include "allocator/driver/gpu.h"
#include "repage/framework.h"

namespace repage {

// A pool's custom allocator: the functions of repage_fw_pool_options. They are the program's code, and so run
// only while the allocator's lock is not held.
using SegmentSource = repage_fw_pool_options;

// A free that must wait until the lock is released. It goes to the pool's custom allocator, if there is one,
// and otherwise to cuMemFree, which waits for the device. An empty range means that the pool is gone, and
// that its allocator will hear no more.
//
// The thread that deferred it also runs it. Another would be stalled for nothing, and might call the custom
// allocator after the program, whose call has returned, has destroyed it.
struct DeferredRelease {
  SegmentSource source;
  Range range;
  std::thread::id thread = std::this_thread::get_id();
  bool running = false;

  // Returns false if the driver would not take the segment.
  bool run(Gpu& gpu) const noexcept;
};

// Plain segments: ordinary allocations, from cuMemAlloc or a custom allocator, which cannot be remapped and
// go back only whole.
//
// Invariant: every segment that was added is counted until it has been freed or its release has been
// deferred. Members that call the driver run inside a DriverScope.
class SegmentStore {
 public:
  // The host memory that adding a custom allocator's segment takes, or giving it back unused.
  class Receipt {
    friend class SegmentStore;
    explicit Receipt(std::pmr::memory_resource* memory) : release_(1, memory) {}

    Directory::Slot slot_ = Directory::new_slot();
    std::pmr::list<DeferredRelease> release_;
  };

  SegmentStore(Gpu& gpu, std::pmr::memory_resource* memory)
      : gpu_(gpu), deferred_(memory), spare_(memory), refused_(memory) {}

  // From cuMemAlloc. Empty if the card is full.
  std::optional<Address> allocate(size_t size);

  // The caller gets a receipt, calls the custom allocator, and then either adds or rejects what that gave.
  Receipt new_receipt() const { return Receipt(deferred_.get_allocator().resource()); }
  void add(Receipt receipt, Range segment) noexcept;
  void reject(Receipt receipt, const SegmentSource& source, Range segment) noexcept;

  // Gets the host memory for so many of the next two, which otherwise may throw.
  void prepare_to_defer(size_t count) { spare_.resize(count); }
  void defer_release(const SegmentSource& source, Range segment);
  void defer_finish(const SegmentSource& source);
  bool has_deferred() const { return !deferred_.empty(); }
  size_t deferred_count() const { return deferred_.size(); }
  // This thread's oldest, which stays listed until it has ended. Null if it has none, or is running one.
  const DeferredRelease* start_deferred() noexcept;
  void end_deferred(const DeferredRelease* started, bool released) noexcept;
  bool this_thread_has_deferred() const;
  // Segments that the driver would not take stay listed, until they are deferred again.
  void retry_refused() noexcept;
  const std::pmr::list<DeferredRelease>& refused() const { return refused_; }
  size_t refused_bytes() const;

  size_t held() const { return held_; }
  // The part of held() that came from cuMemAlloc.
  size_t from_driver() const { return tally_.own(); }
  // No longer in held(), and not yet back with the driver or their custom allocators.
  size_t deferred_bytes() const;

 private:
  void defer(const DeferredRelease& release);
  void forget(Range segment) noexcept;

  Gpu& gpu_;
  std::pmr::list<DeferredRelease> deferred_;
  std::pmr::list<DeferredRelease> spare_;
  std::pmr::list<DeferredRelease> refused_;
  size_t held_ = 0;
  Tally tally_{gpu_.ordinal()};
};

}  // namespace repage
