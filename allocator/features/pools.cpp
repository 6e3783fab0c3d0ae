#include "allocator/features/pools.h"

#include "allocator/base/error.h"

namespace repage {

void destroy_pool(Section& held, Sleep& sleep, repage_pool* handle) {
  Pool& pool = Sleep::pool_at_rest(held, handle);
  PoolSet::check_may_destroy(pool);
  const bool was_asleep = pool.asleep();
  if (was_asleep) sleep.abandon(held, pool);
  const bool was_routing = held->pools.capture_hints().routed;
  held->stock.keep_only(&pool, 0);
  held->pools.destroy(pool, was_asleep);
  if (was_routing && !held->pools.capture_hints().routed) held->streams.captures_have_ended();
  attempt([&] {
    if (held->stock.has_unwanted() && !held.capturing()) held->stock.release_unwanted();
  });
  if (pool.keeps_pages()) return;
  attempt([&] {
    if (!held.capturing()) held->collector.collect(nullptr);
  });
}

void drop_destroyed_pools(Section& held) {
  if (!held->idle.bytes_after_waiting(/*only_destroyed_pools=*/true)) return;
  held.refuse_in_capture("trimming");
  held.wait({});
}

void set_pool_flag(Parts& parts, repage_pool* handle, repage_fw_pool_flag flag, bool on) {
  const bool was_routing = parts.pools.capture_hints().routed;
  parts.pools.set_flag(parts.pools.pool(handle), flag, on);
  if (was_routing == parts.pools.capture_hints().routed) return;
  was_routing ? parts.streams.captures_have_ended() : parts.streams.captures_may_begin();
}

void set_limits(Section& held, const Supply& supply, repage_pool* handle, const Limits& limits) {
  Pool& pool = held->pools.pool_or_default(handle);
  const PoolSet::InUse in_use(pool);
  const Limits before = pool.limits();
  held->usage.set_limits(pool, limits);
  try {
    supply.fill_minimum(held, pool);
  } catch (...) {
    if (pool.is_open()) held->usage.set_limits(pool, before);
    throw;
  }
  if (pool.reserved() <= limits.cap || !pool.gives_memory_away()) return;
  attempt([&] {
    if (held.capturing()) return;
    held->collector.collect(nullptr);
    for (Heap& heap : pool.heaps()) held->idle.release(heap, excess(pool.reserved(), limits.cap));
  });
}

}  // namespace repage
