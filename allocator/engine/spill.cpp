// DeviceAllocator: blocks on host pages.

#include <utility>

#include "allocator/base/error.h"
#include "allocator/engine/device_allocator.h"

namespace repage {

void DeviceAllocator::unspill(repage_pool* handle, size_t& moved) {
  const Call call(*this, mutex_);
  pools_.pool_or_default(handle).refuse_if_asleep();
  if (!pages_.held(Tier::kHost)) return;
  const DriverScope scope(gpu_.context());
  constexpr const char* kWhat = "bringing spilled pages home";
  collector_.refuse_in_capture(nullptr, kWhat);
  wait({.purpose = WaitFor::kAllMemory});
  collector_.refuse_in_capture(nullptr, kWhat);
  Pool& pool = pools_.pool_or_default(handle);
  pool.refuse_if_asleep();
  host_tier_.bring_home(pool, moved);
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
  return {block->size(),
          block->has(kSpilled) ? pages_.bytes_in(block->range(), Tier::kHost) : 0,
          timeline.name().handle,
          pool.handle(),
          replaceable,
          block->era()};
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

// `live` has just been published, and may have host pages.
void DeviceAllocator::note_host_pages(Block* live, bool preferred) noexcept {
  const size_t on_host = pages_.bytes_in(live->range(), Tier::kHost);
  if (!on_host) return;
  preferred ? heap_of(live).mark_prefers_host(live) : host_tier_.note_spill();
  heap_of(live).mark_spilled(live, on_host);
  host_tier_.note_use();
  if (preferred || std::exchange(spill_announced_, true)) return;
  attempt([&, limit = policy_.settings().spill, hook = on_first_spill_] {
    const std::string notice =
        concat("GPU ", gpu_.ordinal(), " is full, so ", Bytes{on_host}, " went to host memory, and up to ",
               Bytes{limit}, " may. Work on those pages is much slower.");
    hook.function ? hook.function(hook.user, notice.c_str()) : warn(notice.c_str());
  });
}

// The request that happens to do this does not depend on it. After a failure, or in a capture, a later one
// tries.
void DeviceAllocator::release_due_host_pages() noexcept {
  if (!host_tier_.has_idle_pages()) return host_tier_.cancel_release();
  host_tier_.postpone_release();
  attempt([this]() REPAGE_REQUIRES(mutex_) {
    const DriverScope scope(gpu_.context());
    const uint64_t traffic = usage_.now().spilled.added() + usage_.now().spilled.removed();
    // Host pages that another thread used during the wait have set the timer again.
    if (release_idle_host_pages() && traffic == usage_.now().spilled.added() + usage_.now().spilled.removed())
      host_tier_.cancel_release();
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
