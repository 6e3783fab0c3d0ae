// DeviceAllocator: blocks on host pages.

#include <utility>

#include "allocator/base/error.h"
#include "allocator/engine/device_allocator.h"

namespace repage {

constexpr const char* kUnspilling = "bringing spilled pages home";

void DeviceAllocator::unspill(repage_pool* handle, size_t& moved) {
  const Call call(*this, mutex_);
  pools_.pool_or_default(handle).refuse_if_asleep();
  host_tier_.close_gaps();
  if (!pages_.held(Tier::kHost)) return;
  const DriverScope scope(gpu_.context());
  collector_.refuse_in_capture(nullptr, kUnspilling);
  wait({.purpose = WaitFor::kAllMemory});
  collector_.refuse_in_capture(nullptr, kUnspilling);
  for (const Range run : host_tier_.spilled_runs(pools_.pool_or_default(handle))) {
    if (bring_home(handle, run)) moved += run.size;  // if not, a smaller one may still fit
  }
  host_tier_.release_idle_pages();
}

// Runs inside a DriverScope, and copies without the lock.
bool DeviceAllocator::bring_home(repage_pool* handle, Range run) {
  HostTier::Trip trip(host_tier_, pools_.pool_or_default(handle), run);
  if (!trip.begin()) return false;
  {
    const Unlocked unlocked(mutex_);
    trip.copy();
  }
  collector_.refuse_in_capture(nullptr, kUnspilling);
  return trip.end();
}

void DeviceAllocator::set_spill_hook(void (*hook)(void*, const char*), void* user) {
  const Call call(*this, mutex_);
  on_first_spill_ = {hook, user};
}

repage_fw_placement DeviceAllocator::placement_of(Address address) {
  const Call call(*this, mutex_);
  const Block* block = *live_link(address);
  const Pool& pool = pool_of(block);
  const Timeline& timeline = timeline_of(block);
  const bool replaceable = pool.is_open() && pool.paged() && pool.gives_memory_away() &&
                           !timeline.is_transient() && !block->has(kUsedElsewhere) && !block->has(kExported);
  return {block->size(), block->has(kSpilled) ? block->size() : 0, timeline.name().handle, pool.handle(),
          replaceable, block->era()};
}

repage_fw_period DeviceAllocator::end_period() {
  const Call call(*this, mutex_);
  const Counters& counters = usage_.now();
  repage_fw_period period{std::min(gpu_.capacity(), policy_.limit()), usage_.least_spilled(),
                          usage_.spill_rise(), counters.spilled.now(), 0};
  if (period.spilled) {
    const DriverScope scope(gpu_.context());
    period.spare = excess(reclaimer_.available(), counters.bytes.period_peak() - counters.bytes.now());
  }
  usage_.begin_period();
  return period;
}

// `live` has just been published, and lies on host pages.
void DeviceAllocator::note_host_pages(Block* live, bool preferred) noexcept {
  if (!preferred) host_tier_.note_spill();
  heap_of(live).mark_spilled(live, preferred);
  host_tier_.note_use();
  if (preferred || std::exchange(spill_announced_, true)) return;
  attempt([&, limit = policy_.settings().spill, hook = on_first_spill_] {
    const std::string notice =
        concat("GPU ", gpu_.ordinal(), " is full, so ", Bytes{live->size()},
               " went to host memory, and up to ", Bytes{limit}, " may. Work on those pages is much slower.");
    hook.function ? hook.function(hook.user, notice.c_str()) : warn(notice.c_str());
  });
}

// Runs inside a DriverScope. Returns whether it waited for the device, and so let go of the lock.
bool DeviceAllocator::release_idle_host_pages() {
  if (!host_tier_.has_idle_pages() || collector_.capture_under_way(nullptr)) return false;
  wait({});
  if (!collector_.capture_under_way(nullptr)) host_tier_.release_idle_pages();
  return true;
}

}  // namespace repage
