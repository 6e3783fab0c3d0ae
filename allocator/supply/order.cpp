#include "allocator/supply/order.h"

#include "allocator/base/error.h"

namespace repage {

Miss Order::miss(Section& held) const {
  if (!pool.is_open()) fail(REPAGE_INVALID_ARGUMENT, "the pool was destroyed while the request was served");
  pool.refuse_if_asleep();
  if (for_minimum) {
    const size_t page = held->gpu.page_size();
    return {.cache = &pool.large_heap().cache_for(held->streams.unowned()),
            .size = std::min(round_up(pool.owed(), page), round_down(pool.room_under_cap(), page)),
            .adds = true};
  }
  if (ahead) return {&pool.heap_for(size()).cache_for(held->streams.unowned()), size()};
  Timeline& timeline = held.serve(request.stream, request.flags);
  if (buffer) return {&buffer->heap.cache_for(timeline), size(), kQuantum, buffer->address + buffer->backed};
  const bool may_hit = !pool.no_split() && !pool.watches_for_captures();
  Cache& cache = held->pools.recent().cache_in(pool.heap_for(size()), timeline, may_hit);
  return {&cache, size(), request.alignment, {}, prediction};
}

}  // namespace repage
