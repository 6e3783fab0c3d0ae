// DeviceAllocator: a pool's budget, minimum and cap. Room and IdleMemory leave each pool its minimum, and
// Remapper and Reclaimer keep it under its cap.

#include "allocator/base/error.h"
#include "allocator/engine/device_allocator.h"

namespace repage {

void DeviceAllocator::set_limits(repage_pool* handle, const Limits& limits) {
  const Call call(*this, mutex_);
  Pool& pool = pools_.pool_or_default(handle);
  const PoolSet::InUse in_use(pool);
  const Limits before = pool.limits();
  usage_.set_limits(pool, limits);
  try {
    // One block as large as all that it lacks and all its idle pages, which would be taken first.
    if (pool.owed()) map_ahead(pool, round_down(pool.owed() + idle_.bytes_in(pool), gpu_.page_size()));
  } catch (...) {
    if (pool.is_open()) usage_.set_limits(pool, before);
    throw;
  }
  if (pool.reserved() <= limits.cap || !pool.gives_memory_away()) return;
  attempt([&]() REPAGE_REQUIRES(mutex_) {
    const DriverScope scope(gpu_.context());
    if (collector_.capture_under_way(nullptr)) return;
    collector_.collect(nullptr);
    for (Heap& heap : pool.heaps()) idle_.release(heap, excess(pool.reserved(), limits.cap));
  });
}

void DeviceAllocator::get_within_budget(const Order& order, int& empty_claims) {
  Pool& pool = order.pool;
  const auto most = [&] { return std::min(pool.budget(), pool.limits().cap); };
  const auto over = [&] { return excess(pool.live() + order.size(), most()); };
  while (over()) {
    if ((order.size() <= most() && ask_to_evict(&pool, over(), empty_claims)) || !over()) continue;
    if (most() < pool.budget()) fail_over_cap(pool, order.size());
    usage_.count_failure(pool);
    fail(REPAGE_OVER_BUDGET, "over budget: pool '", pool.name(), "' holds ", Bytes{pool.live()}, " of its ",
         Bytes{pool.budget()}, " and was asked for ", Bytes{order.size()});
  }
}

// For a request that found no memory: how much the pool's cap lacks, or 0 if the device was in the way.
size_t DeviceAllocator::over_cap(const Pool& pool, size_t size) {
  if (pool.limits().cap == kUnlimited) return 0;
  const size_t usable = pool.room_under_cap() + idle_.bytes_in(pool);
  if (size > usable) return size - usable;
  const size_t with_its_ends = size + 2 * gpu_.page_size();
  const DriverScope scope(gpu_.context());
  return with_its_ends > pool.room_under_cap() && with_its_ends <= reclaimer_.available() ? gpu_.page_size()
                                                                                          : 0;
}

void DeviceAllocator::fail_over_cap(Pool& pool, size_t size) {
  usage_.count_failure(pool);
  fail(REPAGE_OVER_BUDGET, "over its cap: pool '", pool.name(), "' may hold ", Bytes{pool.limits().cap},
       " and was asked for ", Bytes{size}, ". Its ", Bytes{pool.live()}, " of live blocks keep ",
       Bytes{pool.reserved() - idle_.bytes_in(pool)}, " of pages in use");
}

}  // namespace repage
