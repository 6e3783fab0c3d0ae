#include "allocator/supply/idle_memory.h"

namespace repage {

std::pmr::vector<IdleHandle> IdleMemory::handles(const Wanted& wanted) {
  std::pmr::vector<IdleHandle> idle(memory_);
  size_t missing = wanted.bytes;
  std::pmr::unordered_map<const Pool*, size_t> listed(memory_);  // of other pools that have a minimum
  const auto take_from = [&](const Cache& cache) {
    const Pool& pool = pool_of(cache.heap());
    const bool is_own = &pool == wanted.pool;
    if (!missing || cache.tier() != wanted.tier || !pool.paged() || !pool.gives_memory_away()) return;
    if (wanted.only_own && !is_own) return;
    if (!cache.heap().large() && cache.bytes() < wanted.least_small_cache) return;
    const size_t before = idle.size();
    size_t found = add_handles(cache, wanted, missing, idle);
    if (!is_own && pool.surplus() != kUnlimited && wanted.tier == Tier::kDevice) {
      size_t& bytes = listed[&pool];
      for (size_t i = before; i < idle.size(); ++i) bytes += idle[i].range.size;
      for (; bytes > pool.surplus(); idle.pop_back()) {
        bytes -= idle.back().range.size;
        found = excess(found, idle.back().range.size);
      }
    }
    missing = excess(missing, found);
  };
  const auto take_from_other = [&](const Cache& cache) {
    if (&cache != wanted.taker && &cache != wanted.first) take_from(cache);
  };
  if (wanted.first) take_from(*wanted.first);
  if (wanted.taker) take_from(*wanted.taker);
  if (wanted.reach == Reach::kEverywhere) {
    pools_.for_each_heap([&](const Pool& /*pool*/, const Heap& heap) {
      std::ranges::for_each(heap.caches(), take_from_other);
    });
  }
  // A donor that falls short has nothing more to give, so each is searched in vain only once for each survey.
  while (missing && wanted.reach == Reach::kNear && !wanted.only_own && !donors_.empty()) {
    take_from_other(*donors_.back());
    if (missing) donors_.pop_back();
  }
  return idle;
}

void IdleMemory::find_donors() {
  donors_.clear();
  pools_.for_each_heap([this](const Pool& pool, const Heap& heap) {
    for (const Cache& cache : heap.caches()) {
      if (!cache.empty() && cache.tier() == Tier::kDevice && pool.gives_memory_away())
        donors_.push_back(&cache);
    }
  });
  std::ranges::sort(
      donors_, {}, [](const Cache* cache) { return std::pair(cache->bytes(), cache->largest()->address()); });
}

size_t IdleMemory::bytes() const {
  size_t bytes = 0;
  for (const Pool& pool : pools_) bytes += std::min(bytes_in(pool), pool.surplus());
  return bytes;
}

size_t IdleMemory::bytes_in(const Pool& pool) const {
  size_t bytes = 0;
  for (const Heap& heap : pool.heaps()) {
    for (const Cache& cache : heap.caches()) {
      if (cache.tier() == Tier::kDevice && pool.gives_memory_away())
        cache.for_each(page_size_, [&](Block* block) { bytes += idle_part(pool, block, block); });
    }
  }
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

void IdleMemory::set_aside(size_t bytes, const Pool* taker, Timeline& keeper, WaitFor purpose) {
  std::pmr::vector<Block*> blocks(memory_);
  pools_.for_each_heap([&](const Pool& pool, const Heap& heap) {
    const bool can_serve = pool.gives_memory_away() || (&pool == taker && pool.releases_when_short());
    if (!can_serve || heap.role() > Heap::Role::kLarge) return;
    for (const Cache& cache : heap.caches()) {
      // Two requests that took from each other's keeper would both wait in vain, again and again.
      const bool is_kept = cache.timeline().is_orphaned() && !cache.timeline().settled();
      if (cache.tier() != Tier::kDevice || is_kept) continue;
      const Epoch covered = StreamTracker::last_epoch_covered(cache.timeline(), purpose);
      cache.for_each(page_size_, [&](Block* block) {
        if (block->epoch() <= covered) blocks.push_back(block);
      });
    }
  });
  std::ranges::sort(blocks, std::greater{},
                    [&](const Block* block) { return std::pair(&pool_of(block) == taker, block->size()); });
  std::pmr::unordered_map<const Pool*, size_t> given(memory_);
  for (Block* block : blocks) {
    if (!bytes) break;
    const Pool& pool = pool_of(block);
    size_t& so_far = given[&pool];
    const Range run = idle_end_of(block, bytes, &pool == taker ? kUnlimited : pool.surplus() - so_far);
    if (!run.size) continue;
    Cache& kept = heap_of(block).cache_for(keeper);
    kept.heap().reserve_records(2);
    kept.heap().set_aside(block, run, kept);
    so_far += run.size;
    bytes = excess(bytes, run.size);
  }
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
  if (!heap.account().paged()) return release_segments(heap, bytes);
  if (bytes == kUnlimited) release_pages(heap, Tier::kHost, kUnlimited);
  return release_pages(heap, Tier::kDevice, bytes);
}

size_t IdleMemory::release(std::span<IdleHandle> handles) {
  const size_t before = pages_.held(Tier::kDevice);
  retired_.prepare(handles, nullptr);
  if (!handles.empty()) heap_of(handles.front().block).reserve_records(2 * handles.size());
  retired_.retire(handles, nullptr);
  if (!handles.empty()) retired_.note_device_wait();  // a handle goes only with its last address
  retired_.unmap_unused();
  return before - pages_.held(Tier::kDevice);
}

void IdleMemory::release(Tier tier) {
  pools_.for_each_heap([&](const Pool& pool, Heap& heap) {
    if (pool.paged() && pool.gives_memory_away()) release_pages(heap, tier, kUnlimited);
  });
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

// Whether memory that its stream may still be using can go from `cache` to `taker`, in stream order.
bool IdleMemory::may_take_in_order(const Cache* taker, const Cache& cache) const {
  // PyTorch never gives a large block's memory to a small one, or one pool's to another, and programs that
  // still read a freed block on another stream count on that.
  const bool may_share = taker && (!streams_.separate() || &cache.heap() == &taker->heap());
  return may_share && &cache.timeline() == &taker->timeline() && RetiredRanges::may_linger_in(cache.heap());
}

// Small blocks go first, since they are the least likely to serve a request where they are. Both functions
// stop at `bytes` of the handles that are wanted, and return how many such bytes they found.
size_t IdleMemory::add_handles(const Cache& cache, const Wanted& wanted, size_t bytes,
                               std::pmr::vector<IdleHandle>& out) const {
  const bool in_order = may_take_in_order(wanted.taker, cache);
  const size_t most_fruitless = wanted.reach == Reach::kNear ? Tuning::kFruitlessBlocks : kUnlimited;
  // A block of twice a handle's size must hold one. Smaller ones may not, however many there are.
  const size_t sure = 2 * wanted.handle_size;
  size_t found = 0;
  const auto search = [&](size_t from, size_t below) {
    size_t fruitless = 0;
    cache.for_each_while(from, [&](Block* block) {
      if (block->size() >= below) return block->size() < below + below / 16;  // a bin is not sorted
      const size_t more = in_order || is_unused(block) ? add_handles(block, wanted, bytes - found, out) : 0;
      found += more;
      return found < bytes && (more || ++fruitless < most_fruitless);
    });
  };
  const size_t likely = cache.heap().role() == Heap::Role::kLarge && wanted.reach == Reach::kNear
                            ? wanted.handle_size
                            : page_size_;
  if (!wanted.least_block) search(likely, sure);
  if (found < bytes) search(std::max(sure, wanted.least_block), FreeIndex::kSizeBound);
  return found;
}

// A block is eaten from an end beside a hole, if it has one, so that the rest stays in one piece.
size_t IdleMemory::add_handles(Block* block, const Wanted& wanted, size_t bytes,
                               std::pmr::vector<IdleHandle>& out) const {
  const bool may_release = wanted.may_release && is_unused(block);
  size_t found = 0, fruitless = 0;
  const auto add_each = [&](auto mapping, auto end) {
    for (; mapping != end && found < bytes; ++mapping) {
      const Handle& handle = *mapping->second;
      const Range range{mapping->first, handle.size};
      if (range.overlap(block->range()).size != range.size || range.overlap(wanted.spared).size) continue;
      out.push_back({block, range, may_release && handle.mappings == 1});
      if (handle.size == wanted.handle_size || out.back().releasable) {
        found += handle.size;
      } else if (wanted.reach == Reach::kNear && ++fruitless == Tuning::kFruitlessBlocks) {
        return;
      }
    }
  };
  const auto [first, last] = pages_.overlapping(block->range());
  if (block->before()->state() == State::kHole && block->after()->state() != State::kHole) {
    add_each(first, last);
  } else {
    add_each(std::reverse_iterator(last), std::reverse_iterator(first));
  }
  return found;
}

// The bytes of whole handles, or of a whole segment, in a run of neighbouring blocks.
size_t IdleMemory::idle_part(const Pool& pool, const Block* first, const Block* last) const {
  const Range run = Range::between(first->address(), last->end());
  if (!pool.paged()) return first->before() == last->after() ? run.size : 0;
  size_t bytes = 0;
  pages_.for_each_inside(run, [&](Range range, const Handle& /*handle*/) { bytes += range.size; });
  return bytes;
}

// The last whole handles of a free block, for about `bytes` and never more than `at_most`; or its segment.
Range IdleMemory::idle_end_of(const Block* block, size_t bytes, size_t at_most) const {
  if (!pool_of(block).paged())
    return block->is_whole_region() && block->size() <= at_most ? block->range() : Range{};
  Range run;
  const auto [first, last] = pages_.overlapping(block->range());
  for (auto next = last; next != first && run.size < bytes;) {
    const Range handle{(--next)->first, next->second->size};
    if (handle.overlap(block->range()).size != handle.size) continue;
    if (run.size + handle.size > at_most) break;
    run = {handle.begin, run.size + handle.size};
  }
  return run;
}

size_t IdleMemory::release_pages(Heap& heap, Tier tier, size_t bytes) {
  std::pmr::vector<IdleHandle> idle(memory_);
  for (const Cache& cache : heap.caches()) {
    if (cache.tier() == tier)
      add_handles(cache, {nullptr, {}, bytes, page_size_, true, Reach::kEverywhere}, bytes, idle);
  }
  if (tier == Tier::kHost) return idle.empty() ? 0 : release(idle);
  size_t count = 0;
  for (size_t chosen = 0; count < idle.size() && chosen < bytes; ++count) {
    chosen += idle[count].range.size;
    if (chosen > pool_of(heap).surplus()) break;
  }
  return release(std::span(idle).first(count));
}

size_t IdleMemory::release_segments(Heap& heap, size_t bytes, Moment used_before) {
  const Pool& pool = pool_of(heap);
  size_t released = 0;
  for (size_t i = heap.regions().size(); i-- > 0 && released < bytes;) {
    Block* region = heap.regions()[i];
    const Block* block = region->after();
    if (block->state() != State::kFree || !block->is_whole_region() || !is_unused(block)) continue;
    if (block->size() > pool.surplus() || Heap::last_use_of(region) >= used_before) continue;
    segments_.defer_release(pool.source(), block->range());
    // Whoever registered the segment has to hear of it before it goes.
    heap.note_unbacked(block->range(), cache_of(block));
    released += block->size();
    heap.remove_region(region);
  }
  return released;
}

}  // namespace repage
