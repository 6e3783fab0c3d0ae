#include "allocator/features/buffers.h"

#include "allocator/base/error.h"
#include "allocator/features/stream_use.h"

namespace repage {

Buffer& create_buffer(Section& held, repage_pool* handle, size_t max_size, void* owner) {
  Pool& pool = held->pools.pool_or_default(handle);
  if (!held->gpu.has_pages())
    fail(REPAGE_UNSUPPORTED, "growable buffers need virtual memory management, which is off");
  if (pool.keeps_pages() || !pool.paged())
    fail(REPAGE_INVALID_ARGUMENT, "growable buffers live in shared pools only");
  pool.refuse_if_asleep();
  const size_t size = round_up(max_size, held->gpu.page_size());
  if (size > FreeIndex::kLargestRequest)
    fail(REPAGE_OUT_OF_ADDRESS_SPACE, "out of address space: a buffer can reserve at most ",
         Bytes{FreeIndex::kLargestRequest});
  // Only a survey shows that a destroyed buffer's pages are idle. Unless every new buffer paid towards one,
  // destroyed buffers would pile up while the card has room.
  if (held->collector.pay_towards_survey(0) && !held.capturing()) held->collector.collect(nullptr);
  Heap* heap = PoolSet::find_spare_heap(pool, size, Tuning::kSpareBuffersTried);
  if (!heap) heap = PoolSet::find_spare_heap(pool, size, kUnlimited);
  if (!heap) {
    held.use_driver();
    held->remapper.add_region(*(heap = &held->pools.add_spare_heap(pool)), size, size);
  }
  return held->pools.open_buffer(*heap, max_size, owner);
}

void back_buffer(Section& held, const Supply& supply, Buffer& buffer, size_t size, void* stream) {
  Pool& pool = pool_of(buffer.heap);
  pool.refuse_if_asleep();
  const Request request{pool.handle(), round_up(size, held->gpu.page_size()), kQuantum, stream};
  Block* block = supply.find_block(held, {pool, request, &buffer});
  if (!block) return;
  buffer.heap.grow_buffer(block);
  buffer.backed = buffer.heap.first_block()->size();
}

void set_buffer_stream(Section& held, Buffer& buffer, void* stream) {
  if (buffer.backed)
    buffer.heap.move_to(buffer.heap.first_block(), buffer.heap.cache_for(held.timeline_for(stream, 0)));
}

void shrink_buffer(Section& held, Buffer& buffer, size_t size, std::optional<void*> stream) {
  const size_t kept = round_up(size, held->gpu.page_size());
  if (kept >= buffer.backed) return;
  Cache& cache =
      stream ? buffer.heap.cache_for(held.timeline_for(*stream, 0)) : cache_of(buffer.heap.first_block());
  buffer.heap.reserve_records(1);
  held->note_last_use(buffer.heap.first_block());
  buffer.heap.shrink_buffer(kept, cache);
  buffer.backed = kept;
  if (stream && cache.timeline().is_transient()) fence_while_named(held, cache.timeline());
}

void destroy_buffer(Section& held, Buffer& buffer, std::optional<void*> stream) {
  shrink_buffer(held, buffer, 0, stream);
  held->pools.close_buffer(buffer);
}

}  // namespace repage
