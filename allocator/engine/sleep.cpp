// DeviceAllocator: putting pools to sleep and waking them. The waits and the copies run without the lock.

#include "allocator/base/error.h"
#include "allocator/engine/device_allocator.h"

namespace repage {

// While this lives, no other thread puts the pool to sleep, wakes it or destroys it.
class DeviceAllocator::Transit {
 public:
  Transit(Pool& pool, Transits& all) : pool_(pool), all_(all) {
    PoolSet::set_in_transit(pool, true);
    ++all.begun;
  }
  Transit(const Transit&) = delete;
  Transit& operator=(const Transit&) = delete;
  ~Transit() {
    PoolSet::set_in_transit(pool_, false);
    ++all_.ended;
    all_.ended.notify_all();
  }

 private:
  Pool& pool_;
  Transits& all_;
};

void DeviceAllocator::sleep(repage_pool* handle, bool keep_contents) {
  const Call call(*this, mutex_);
  Pool& pool = pool_at_rest(handle);
  if (pool.asleep()) return;
  if (!pool.paged())
    fail(REPAGE_UNSUPPORTED, "pool '", pool.name(), "' is of plain segments, which cannot sleep");
  for (const Heap& heap : pool.heaps()) {
    for (const Block* region : heap.regions()) {
      if (const auto shared = exports_.first_in(region->range()))
        fail(REPAGE_UNSUPPORTED, "pool '", pool.name(), "' cannot sleep: its block at ", *shared,
             " is shared with another process");
    }
  }
  const DriverScope scope(gpu_.context());
  collector_.refuse_in_capture(nullptr, "sleeping");
  const Transit transit(pool, transits_);
  pools_.set_asleep(pool, true);  // from here on it takes no request, and no page leaves it
  try {
    wait({.purpose = WaitFor::kAllMemory});
    collector_.refuse_in_capture(nullptr, "sleeping");
    HostCopy contents(gpu_.context(), residency_.prepare_to_sleep(pool, keep_contents));
    {
      const Unlocked unlocked(mutex_);
      contents.save();
    }
    collector_.refuse_in_capture(nullptr, "sleeping");
    residency_.sleep(pool, std::move(contents));
  } catch (...) {
    pools_.set_asleep(pool, false);
    throw;
  }
  // What was given up is for other programs too, so it must not count as room for a cache.
  policy_.forget_peak();
}

// Each `continue` follows a time without the lock.
void DeviceAllocator::wake(repage_pool* handle) {
  const Call call(*this, mutex_);
  Reclaimer::DeviceWaits waits;
  for (Pleas pleas;;) {
    Pool& pool = pool_at_rest(handle);
    if (!pool.asleep()) return;
    size_t needed = 0;
    {
      const DriverScope scope(gpu_.context());
      collector_.refuse_in_capture(nullptr, "waking");
      collector_.collect(nullptr);
      needed = residency_.map_again(pool);
      if (!needed) return restore_contents(pool);
      if (const auto order =
              segments_.has_deferred() ? std::nullopt : reclaimer_.next_device_wait(pool, needed, waits)) {
        waits.disturbed = wait(*order);
        continue;
      }
    }
    waits = {};
    const PoolSet::InUse in_use(pool);
    if (!may_have_freed_more(needed, pleas)) fail_short(pool, needed, false);
  }
}

// The pool, once no other thread has it in transit.
Pool& DeviceAllocator::pool_at_rest(repage_pool* handle) {
  while (pools_.pool(handle).in_transit()) await_transit();
  return pools_.pool(handle);
}

// Waits until some pool's sleep or wake has ended. Returns false if none is under way.
bool DeviceAllocator::await_transit() noexcept {
  const unsigned ended = transits_.ended;
  if (ended == transits_.begun) return false;
  const Unlocked unlocked(mutex_);
  transits_.ended.wait(ended);
  return true;
}

// Ends a wake whose pages are mapped, or else unmaps them again.
void DeviceAllocator::restore_contents(Pool& pool) {
  const Transit transit(pool, transits_);
  HostCopy& contents = residency_.contents(pool);
  try {
    if (const auto parts = residency_.parts_to_restore(pool); !parts.empty()) {
      {
        const Unlocked unlocked(mutex_);
        contents.restore(parts);
      }
      wait_for_copies();
    }
  } catch (...) {
    // Copies that may still be under way keep their pages, and the next wake makes them again.
    if (attempt([this]() REPAGE_REQUIRES(mutex_) { wait_for_copies(); })) residency_.unmap(pool);
    throw;
  }
  {
    const Unlocked unlocked(mutex_);
    contents.discard();
  }
  residency_.forget(pool);
}

// A copy from pageable memory may return before it has landed.
void DeviceAllocator::wait_for_copies() {
  wait({.purpose =
            collector_.capture_under_way(nullptr) ? WaitFor::kFreedBeforeCapture : WaitFor::kFreedMemory});
}

// Wakes a pool that is being destroyed, without any memory.
void DeviceAllocator::abandon(Pool& pool) {
  if (pool.live())
    fail(REPAGE_ASLEEP, "pool '", pool.name(), "' is asleep with live blocks; wake it or free them first");
  const DriverScope scope(gpu_.context());
  collector_.refuse_in_capture(nullptr, "destroying a sleeping pool");
  const Transit transit(pool, transits_);
  wait({});
  residency_.drop_freed_pages(pool);
  HostCopy& contents = residency_.contents(pool);
  {
    const Unlocked unlocked(mutex_);
    contents.discard();
  }
  residency_.forget(pool);
}

}  // namespace repage
