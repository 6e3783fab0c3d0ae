#include "allocator/device/idle.h"

#include <utility>

#include "allocator/device/progress.h"
#include "allocator/device/segments.h"

namespace repage {
namespace {

bool gives_memory_away(const Pool& pool) { return !pool.pinned() && !pool.slumber; }

template <class Visit>
void for_each_whole_handle(Core& core, Range range, Visit&& visit) {
  for (const auto& [address, handle] : core.pages.overlapping(range)) {
    if (address >= range.begin && address + handle->size <= range.end())
      visit(Range{address, handle->size}, *handle);
  }
}

// A buffer cannot step around a stale address when it grows again, so its pages go only when they can be
// unmapped at once.
bool may_stay_stale(const Heap& heap) { return heap.role != Heap::Role::kBuffer; }

void make_stale(Core& core, Block* block, Range range, Lane* taker) noexcept {
  Block* piece = carve(core.records, block, range);
  core.note_unbacked(range, cache_of(piece));
  const bool unused = core.lanes.separate() && lane_of(piece).has_passed(piece->epoch);
  if (Heap& heap = *cache_of(piece).heap; taker && may_stay_stale(heap) && !unused) {
    piece->home = &heap.cache_for(*taker);
    piece->epoch = taker->stamped;
  }
  piece->state = State::kStale;
  piece->next = std::exchange(core.lanes.separate() && !unused ? core.stale_until_wait : core.stale, piece);
  core.stale_bytes += piece->size;
  ++lane_of(piece).users;
}

size_t release_idle_pages(Core& core, Heap& heap, size_t bytes) {
  std::pmr::vector<IdleHandle> idle(&core.memory);
  for (const Cache& cache : heap.caches) {
    if (cache.tier == Tier::kDevice || bytes == kUnlimited) add_idle_handles(core, cache, nullptr, {}, idle);
  }
  size_t count = 0;
  for (size_t chosen = 0; count < idle.size() && chosen < bytes; ++count) chosen += idle[count].range.size;
  const size_t before = core.held();
  release_handles(core, std::span(idle).first(count));
  return before - core.held();
}

}  // namespace

void add_idle_handles(Core& core, const Cache& cache, const Cache* taker, Range spared,
                      std::pmr::vector<IdleHandle>& out) {
  // PyTorch never gives a large block's memory to a small one, or one pool's to another, and programs that
  // still read a freed block on another stream count on that.
  const bool may_share = taker && (!core.lanes.separate() || cache.heap == taker->heap);
  const bool in_order = may_share && cache.lane == taker->lane && may_stay_stale(*cache.heap);
  cache.for_each(core.gpu.page_size(), [&](Block* block) {
    const bool finished = cache.lane->has_passed(block->epoch);
    if (!finished && !in_order) return;
    for_each_whole_handle(core, block->range(), [&](Range range, const Handle& handle) {
      if (!range.overlap(spared).size)
        out.push_back({block, range, handle.tier, finished && handle.mappings == 1});
    });
  });
}

std::pmr::vector<IdleHandle> idle_handles(Core& core, const Cache* taker, Range spared) {
  std::pmr::vector<IdleHandle> idle(&core.memory);
  core.for_each_heap([&](Pool& pool, Heap& heap) {
    if (!pool.paged || !gives_memory_away(pool)) return;
    for (const Cache& cache : heap.caches) add_idle_handles(core, cache, taker, spared, idle);
  });
  return idle;
}

void pool_finished_blocks(Core& core, Lane& lane) {
  core.for_each_heap([&](Pool& pool, Heap& heap) {
    if (!gives_memory_away(pool)) return;
    for (const Tier tier : {Tier::kDevice, Tier::kHost}) {
      const auto in_use = [tier](const Cache& cache) { return cache.tier == tier && !cache.empty(); };
      if (std::ranges::count_if(heap.caches, in_use) > 1) adopt_all(core, heap.cache_for(lane, tier));
    }
  });
}

void prepare_to_vacate(Core& core, std::span<const IdleHandle> handles, Lane* taker, size_t more_records) {
  for (const IdleHandle& handle : handles) {
    if (taker) cache_of(handle.block).heap->cache_for(*taker);
  }
  core.records.reserve(2 * handles.size() + more_records);
}

void vacate(Core& core, std::span<IdleHandle> handles, Lane* taker) noexcept {
  // From the top down, because a block still stands for what lies below a cut.
  std::ranges::sort(handles, std::greater{}, [](const IdleHandle& handle) { return handle.range.begin; });
  for (size_t i = 0; i < handles.size();) {
    Block* block = handles[i].block;
    Range run = handles[i].range;
    for (++i; i < handles.size() && handles[i].block == block && handles[i].range.end() == run.begin; ++i) {
      run = Range::between(handles[i].range.begin, run.end());
    }
    make_stale(core, block, run, taker);
  }
}

void unmap_stale(Core& core) noexcept {
  core.pages.tidy();
  for (Block** link = &core.stale; *link;) {
    Block* block = *link;
    if (!lane_of(block).has_passed(block->epoch) || !core.pages.unmap(block->range())) {
      link = &block->next;
      continue;
    }
    *link = block->next;
    core.stale_bytes -= block->size;
    --lane_of(block).users;
    block->home = &cache_of(block).heap->holes;
    list_block(core.records, block, State::kHole, 0);
  }
}

void release_handles(Core& core, std::span<IdleHandle> handles) {
  prepare_to_vacate(core, handles, nullptr, 0);
  vacate(core, handles, nullptr);
  unmap_stale(core);
}

size_t release_idle(Core& core, Heap& heap, size_t bytes) {
  return heap.pool->paged ? release_idle_pages(core, heap, bytes) : release_idle_segments(core, heap, bytes);
}

size_t release_idle(Core& core, size_t bytes, Releasing what) {
  size_t released = 0;
  core.for_each_heap([&](Pool& pool, Heap& heap) {
    if (what == (pool.paged ? Releasing::kSegments : Releasing::kPages)) return;
    if (!gives_memory_away(pool) || released >= bytes) return;
    released += release_idle(core, heap, bytes == kUnlimited ? bytes : bytes - released);
  });
  return released;
}

size_t sleeping_bytes(const Core& core) {
  size_t bytes = 0;
  for (const Pool& pool : core.pools) {
    if (!pool.slumber) continue;
    for (const Slumber::Unmapped& unmapped : pool.slumber->unmapped) bytes += unmapped.range.size;
  }
  return bytes;
}

size_t awake_bytes(const Core& core) {
  size_t awake = 0;
  for (const Pool& pool : core.pools) awake += pool.slumber ? 0 : pool.live;
  return awake;
}

size_t unused_bytes(const Core& core) {
  return excess(core.held(), excess(awake_bytes(core), core.counters.spilled.now()));
}

size_t idle_bytes_after_waiting(Core& core) {
  const auto is_freed = [](const Block* block) {
    return block->state == State::kFree || block->state == State::kPending;
  };
  size_t bytes = 0;
  core.for_each_block([&](const Heap& heap, const Block* block) {
    const Pool& pool = *heap.pool;
    if (!(gives_memory_away(pool) || pool.dead) || !is_freed(block) || is_freed(block->before)) return;
    const Block* last = block;
    while (is_freed(last->after)) last = last->after;
    const Range run = Range::between(block->address, last->end());
    if (pool.paged)
      return for_each_whole_handle(core, run, [&](Range range, const Handle&) { bytes += range.size; });
    if (block->before == last->after) bytes += run.size;
  });
  return bytes;
}

size_t idle_bytes(Core& core) {
  size_t bytes = 0;
  core.for_each_heap([&](Pool& pool, Heap& heap) {
    if (!gives_memory_away(pool)) return;
    for (const Cache& cache : heap.caches) {
      if (cache.tier != Tier::kDevice) continue;
      cache.for_each(core.gpu.page_size(), [&](Block* block) {
        if (!pool.paged && is_whole_region(block)) bytes += block->size;
        if (pool.paged)
          for_each_whole_handle(core, block->range(),
                                [&](Range range, const Handle&) { bytes += range.size; });
      });
    }
  });
  return bytes;
}

}  // namespace repage
