#include "allocator/engine/idle_memory.h"

namespace repage {

std::pmr::vector<IdleHandle> IdleMemory::handles(const Cache* taker, Range spared) const {
  std::pmr::vector<IdleHandle> idle(memory_);
  pools_.for_each_heap([&](const Pool& pool, const Heap& heap) {
    if (!pool.paged() || !pool.gives_memory_away()) return;
    for (const Cache& cache : heap.caches()) add_handles(cache, taker, spared, idle);
  });
  return idle;
}

size_t IdleMemory::bytes() const {
  size_t bytes = 0;
  pools_.for_each_heap([&](const Pool& pool, const Heap& heap) {
    if (!pool.gives_memory_away()) return;
    for (const Cache& cache : heap.caches()) {
      if (cache.tier() == Tier::kDevice)
        cache.for_each(page_size_, [&](Block* block) { bytes += idle_part(pool, block, block); });
    }
  });
  return bytes;
}

size_t IdleMemory::bytes_after_waiting(bool only_destroyed_pools) const {
  const auto is_freed = [](const Block* block) {
    return block->state() == State::kFree || block->state() == State::kPending;
  };
  size_t bytes = 0;
  pools_.for_each_block([&](const Heap& heap, const Block* first) {
    const Pool& pool = pool_of(heap);
    if ((pool.is_open() && (only_destroyed_pools || !pool.gives_memory_away())) || !is_freed(first) ||
        is_freed(first->before()))
      return;
    const Block* last = first;
    while (is_freed(last->after())) last = last->after();
    bytes += idle_part(pool, first, last);
  });
  return bytes;
}

void IdleMemory::join_unused_blocks(Timeline& timeline) {
  pools_.for_each_heap([&](const Pool& pool, Heap& heap) {
    if (!pool.gives_memory_away()) return;
    for (const Tier tier : {Tier::kDevice, Tier::kHost}) {
      const auto in_use = [tier](const Cache& cache) { return cache.tier() == tier && !cache.empty(); };
      if (std::ranges::count_if(heap.caches(), in_use) > 1) heap.adopt_unused(heap.cache_for(timeline, tier));
    }
  });
}

size_t IdleMemory::release(size_t bytes, Kind kind) {
  size_t released = 0;
  pools_.for_each_heap([&](const Pool& pool, Heap& heap) {
    const bool wanted = kind != (pool.paged() ? Kind::kSegments : Kind::kPages);
    if (wanted && pool.gives_memory_away() && released < bytes)
      released += release(heap, bytes == kUnlimited ? bytes : bytes - released);
  });
  return released;
}

size_t IdleMemory::release(Heap& heap, size_t bytes) {
  return heap.account().paged() ? release_pages(heap, bytes) : release_segments(heap, bytes);
}

size_t IdleMemory::release(std::span<IdleHandle> handles) {
  const size_t before = pages_.held(Tier::kDevice);
  retired_.prepare(handles, nullptr);
  if (!handles.empty()) heap_of(handles.front().block).reserve_records(2 * handles.size());
  retired_.retire(handles, nullptr);
  retired_.unmap_unused();
  return before - pages_.held(Tier::kDevice);
}

void IdleMemory::release_addresses(Heap& heap) noexcept {
  if (pages_.has_leftovers()) return;
  for (size_t i = 0; i < heap.regions().size();) {
    Block* region = heap.regions()[i];
    const Block* first = region->after();
    if (first->state() == State::kHole && first->is_whole_region() && pages_.unreserve(region->range())) {
      heap.remove_region(region);
    } else {
      ++i;
    }
  }
}

void IdleMemory::add_handles(const Cache& cache, const Cache* taker, Range spared,
                             std::pmr::vector<IdleHandle>& out) const {
  // PyTorch never gives a large block's memory to a small one, or one pool's to another, and programs that
  // still read a freed block on another stream count on that.
  const bool may_share = taker && (!streams_.separate() || &cache.heap() == &taker->heap());
  const bool in_order =
      may_share && &cache.timeline() == &taker->timeline() && RetiredRanges::may_linger_in(cache.heap());
  cache.for_each(page_size_, [&](Block* block) {
    const bool unused = is_unused(block);
    if (!unused && !in_order) return;
    pages_.for_each_inside(block->range(), [&](Range range, const Handle& handle) {
      if (!range.overlap(spared).size)
        out.push_back({block, range, handle.tier, unused && handle.mappings == 1});
    });
  });
}

// The bytes of whole handles, or of a whole segment, in a run of neighbouring blocks.
size_t IdleMemory::idle_part(const Pool& pool, const Block* first, const Block* last) const {
  const Range run = Range::between(first->address(), last->end());
  if (!pool.paged()) return first->before() == last->after() ? run.size : 0;
  size_t bytes = 0;
  pages_.for_each_inside(run, [&](Range range, const Handle& /*handle*/) { bytes += range.size; });
  return bytes;
}

size_t IdleMemory::release_pages(Heap& heap, size_t bytes) {
  std::pmr::vector<IdleHandle> idle(memory_);
  for (const Cache& cache : heap.caches()) {
    if (cache.tier() == Tier::kDevice || bytes == kUnlimited) add_handles(cache, nullptr, {}, idle);
  }
  size_t count = 0;
  for (size_t chosen = 0; count < idle.size() && chosen < bytes; ++count) chosen += idle[count].range.size;
  return release(std::span(idle).first(count));
}

size_t IdleMemory::release_segments(Heap& heap, size_t bytes) {
  const Pool& pool = pool_of(heap);
  size_t released = 0;
  for (size_t i = heap.regions().size(); i-- > 0 && released < bytes;) {
    Block* region = heap.regions()[i];
    const Block* block = region->after();
    if (block->state() != State::kFree || !block->is_whole_region() || !is_unused(block)) continue;
    if (pool.has_custom_allocator()) segments_.defer_release(pool.source(), block->range());
    // Whoever registered the segment has to hear of it before it goes.
    heap.note_unbacked(block->range(), cache_of(block));
    if (!pool.has_custom_allocator() && !segments_.free(block->range())) {
      heap.note_backed(block->range(), cache_of(block));
      continue;
    }
    released += block->size();
    heap.remove_region(region);
  }
  return released;
}

}  // namespace repage
