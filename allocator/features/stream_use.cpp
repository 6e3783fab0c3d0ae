#include "allocator/features/stream_use.h"

#include "allocator/base/error.h"

namespace repage {

void record_stream(Section& held, Address address, void* stream, std::optional<int> device, uint64_t flags) {
  Block* block = *held->live_link(address);
  // PyTorch records a stream without a driver call, so another thread may be about to capture it, and asking
  // for its id would ruin that. The stream lasts until the free, so its handle will do.
  const bool by_handle = flags & REPAGE_FW_FROM_TORCH && held->streams.separate();
  Timeline& user = held.timeline_for(stream, flags, device, by_handle);
  // The frees could not name a transient stream, and this call can.
  if (user.is_transient() && user.has_deferred_frees() && !by_handle && !held.capturing(&user))
    held->streams.catch_up_on(user);
  held.leave_driver();
  if (&user != &timeline_of(block) && held->streams.record_use(block, user, flags & REPAGE_FW_FROM_TORCH))
    heap_of(block).mark_used_by(block, user);
}

void forget_stream(Section& held, void* stream) {
  Timeline* timeline = driver_has_shut_down() ? nullptr : held->streams.find(stream);
  if (!timeline) return;
  held.use_driver();
  held->streams.close(*timeline);
  // A server that makes a stream for each request may never miss its cache again, so this is the time.
  attempt([&] {
    if (held.capturing()) return;
    held->streams.poll_closed();
    held->collector.sweep(nullptr);
  });
}

// A hit puts the whole free block that it is cut from in use again, whereas a miss takes only what it needs
// of memory that no stream owns.
void share_cache(Section& held, repage_pool* handle, void* stream) {
  Pool& pool = held->pools.pool_or_default(handle);
  StreamTracker& streams = held->streams;
  Timeline* timeline = driver_has_shut_down() || streams.separate() ? nullptr : streams.find(stream);
  if (!timeline || held.capturing(timeline)) return;
  streams.catch_up_on(*timeline);
  Heap& heap = pool.large_heap();
  const Cache* own = heap.find_cache(*timeline);
  if (own && pool.gives_memory_away()) heap.adopt_unused(*own, heap.cache_for(streams.unowned()));
}

void fence_while_named(Section& held, Timeline& timeline) noexcept {
  if (held->streams.separate() || timeline.settled()) return;
  attempt([&] {
    if (!held.capturing(&timeline)) held->streams.catch_up_on(timeline);
  });
}

void poll_pending(Section& held) noexcept {
  if (!held->usage.now().pending_bytes()) return;
  attempt([&] {
    if (!held.capturing()) held->collector.collect_pending();
  });
}

}  // namespace repage
