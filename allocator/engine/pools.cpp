// DeviceAllocator: pools, growable buffers, and the calls that fill or empty the cache.

#include "allocator/base/error.h"
#include "allocator/engine/device_allocator.h"

namespace repage {

repage_pool* DeviceAllocator::create_pool(const repage_fw_pool_options& options, std::string_view name,
                                          size_t budget) {
  const Call call(*this, mutex_);
  return pools_.create(options, name, budget).handle();
}

void DeviceAllocator::destroy_pool(repage_pool* handle) {
  const Call call(*this, mutex_);
  Pool& pool = pool_at_rest(handle);
  PoolSet::check_may_destroy(pool);
  const bool was_asleep = pool.asleep();
  if (was_asleep) abandon(pool);
  const bool was_routing = pools_.capture_hints().routed;
  pools_.destroy(pool, was_asleep);
  if (was_routing && !pools_.capture_hints().routed) end_routing();
  if (pool.keeps_pages()) return;
  attempt([this]() REPAGE_REQUIRES(mutex_) {
    const DriverScope scope(gpu_.context());
    if (!collector_.capture_under_way(nullptr)) collector_.collect(nullptr);
  });
}

void DeviceAllocator::set_pool_flag(repage_pool* handle, repage_fw_pool_flag flag, bool on) {
  const Call call(*this, mutex_);
  const bool was_routing = pools_.capture_hints().routed;
  pools_.set_flag(pools_.pool(handle), flag, on);
  if (was_routing == pools_.capture_hints().routed) return;
  was_routing ? end_routing() : streams_.captures_may_begin();
}

void DeviceAllocator::end_routing() noexcept {
  streams_.captures_have_ended();
  aging_.last_route_ended = Moment::clock::now();
}

void DeviceAllocator::prewarm(repage_pool* handle, size_t bytes) {
  const Call call(*this, mutex_);
  map_ahead(pools_.pool_or_default(handle), bytes);
}

void DeviceAllocator::map_ahead(Pool& pool, size_t bytes) {
  if (!bytes) return;
  Block* block = serve({.pool = pool, .request = {pool.handle(), bytes}, .ahead = true});
  heap_of(block).put_back(block);
}

void DeviceAllocator::restore(const Request& request, Range region, bool small,
                              std::span<const Range> backed) {
  const Call call(*this, mutex_);
  for (;;) {
    Pool& pool = pools_.pool_or_default(request.pool);
    pool.refuse_if_asleep();
    Heap& heap = small ? pool.small_heap() : pool.large_heap();
    const size_t handle_size = policy_.handle_size(heap.large(), std::min(gpu_.capacity(), policy_.limit()));
    Restoration restoration(heap, region, backed, gpu_, handle_size, &memory_);
    Cache& cache = heap.cache_for(timeline_for(request.stream, request.flags));
    {
      const DriverScope scope(gpu_.context());
      collector_.refuse_in_capture(nullptr, "restoring addresses");
      if (reclaimer_.make_room(pool, restoration.bytes()) && restoration.carry_out(cache, pages_))
        return room_.note_growth();
    }
    if (!await_deferred_releases())
      fail_short(pools_.pool_or_default(request.pool), restoration.bytes(), false);
  }
}

// A capture that begins during a wait ends the trim, and is no fault of the caller's.
void DeviceAllocator::trim(size_t keep) {
  const Call call(*this, mutex_);
  const DriverScope scope(gpu_.context());
  // PyTorch's empty_cache ends in cudaFree, which also waits for streams that were never recorded.
  const bool like_cuda_free = serves_torch_ && !streams_.separate();
  collector_.refuse_in_capture(nullptr, "trimming");
  bool disturbed = false;
  for (Reclaimer::Search search; const auto order = reclaimer_.next_wait_of_trim(search, like_cuda_free);) {
    disturbed |= wait(*order);
    if (collector_.capture_under_way(nullptr)) return;
  }
  reclaimer_.trim(keep);
  // Other threads' cache hits have put free blocks in use again. PyTorch locks them out, and releases those
  // too.
  const size_t left = disturbed && keeps_torchs_promises() ? excess(idle_.bytes_after_waiting(), keep) : 0;
  if (!left) return;
  wait({.set_aside = left});
  if (!collector_.capture_under_way(nullptr)) reclaimer_.trim(keep);
}

void DeviceAllocator::drop_destroyed_pools() {
  const Call call(*this, mutex_);
  if (!idle_.bytes_after_waiting(/*only_destroyed_pools=*/true)) return;
  const DriverScope scope(gpu_.context());
  collector_.refuse_in_capture(nullptr, "trimming");
  wait({});
}

Buffer& DeviceAllocator::create_buffer(repage_pool* handle, size_t max_size) {
  const Call call(*this, mutex_);
  Pool& pool = pools_.pool_or_default(handle);
  if (!gpu_.has_pages())
    fail(REPAGE_UNSUPPORTED, "growable buffers need virtual memory management, which is off");
  if (pool.keeps_pages() || !pool.paged())
    fail(REPAGE_INVALID_ARGUMENT, "growable buffers live in shared pools only");
  pool.refuse_if_asleep();
  const size_t size = round_up(max_size, gpu_.page_size());
  if (size > FreeIndex::kLargestRequest)
    fail(REPAGE_OUT_OF_ADDRESS_SPACE, "out of address space: a buffer can reserve at most ",
         Bytes{FreeIndex::kLargestRequest});
  Heap* heap = PoolSet::find_spare_heap(pool, size, Tuning::kSpareBuffersTried);
  if (!heap) {
    const DriverScope scope(gpu_.context());
    if (collector_.pay_towards_survey(0) && !collector_.capture_under_way(nullptr))
      collector_.collect(nullptr);
    heap = PoolSet::find_spare_heap(pool, size, Tuning::kSpareBuffersTried);
    if (!heap) remapper_.add_region(*(heap = &pools_.add_spare_heap(pool)), size, size);
  }
  return pools_.open_buffer(*heap, max_size, this);
}

void DeviceAllocator::back_buffer(Buffer& buffer, size_t size, void* stream) {
  const Call call(*this, mutex_);
  Pool& pool = pool_of(buffer.heap);
  pool.refuse_if_asleep();
  Block* block = serve({pool, {pool.handle(), round_up(size, gpu_.page_size()), kQuantum, stream}, &buffer});
  if (!block) return;
  buffer.heap.grow_buffer(block);
  buffer.backed = buffer.heap.first_block()->size();
}

void DeviceAllocator::shrink_buffer(Buffer& buffer, size_t size, void* stream) {
  const Call call(*this, mutex_);
  shrink(buffer, size, stream);
}

void DeviceAllocator::set_stream(Buffer& buffer, void* stream) {
  const Call call(*this, mutex_);
  if (buffer.backed)
    buffer.heap.move_to(buffer.heap.first_block(), buffer.heap.cache_for(timeline_for(stream, 0)));
}

void DeviceAllocator::destroy_buffer(Buffer& buffer, std::optional<void*> stream) {
  const Call call(*this, mutex_);
  shrink(buffer, 0, stream);
  pools_.close_buffer(buffer);
}

void DeviceAllocator::shrink(Buffer& buffer, size_t size, std::optional<void*> stream) {
  const size_t kept = round_up(size, gpu_.page_size());
  if (kept >= buffer.backed) return;
  Cache& cache =
      stream ? buffer.heap.cache_for(timeline_for(*stream, 0)) : cache_of(buffer.heap.first_block());
  buffer.heap.reserve_records(1);
  if (policy_.settings().release_after) note_use(buffer.heap.first_block());
  buffer.heap.shrink_buffer(kept, cache);
  buffer.backed = kept;
  if (stream && cache.timeline().is_transient()) fence_while_named(cache.timeline());
}

}  // namespace repage
