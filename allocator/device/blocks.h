#pragma once

// A block's life from allocation to reuse. The inline functions are the whole of a cache hit and of a plain
// free.

#include "allocator/device/core.h"

namespace repage {

// Small blocks come and go too often to shop around for; where a large one lands decides what stays movable.
inline size_t patience_for(const Cache& cache) { return cache.large ? 16 : 1; }

inline void count_live(Core& core, const Cache& cache, size_t size, size_t requested) noexcept {
  Counters& counters = core.counters;
  counters.blocks.add(cache.large, 1);
  counters.bytes.add(cache.large, size);
  counters.active_blocks.add(cache.large, 1);
  counters.active_bytes.add(cache.large, size);
  counters.requested.add(cache.large, requested);
  Pool& pool = *cache.pool;
  pool.live += size;
  if (pool.live > pool.peak_live) pool.peak_live = pool.live;
  ++cache.lane->users;
}

inline void count_freed(Core& core, const Cache& cache, size_t size) noexcept {
  core.counters.blocks.remove(cache.large, 1);
  core.counters.bytes.remove(cache.large, size);
  cache.pool->live -= size;
}

inline void count_reusable(Core& core, const Cache& cache, size_t size, size_t requested) noexcept {
  core.counters.active_blocks.remove(cache.large, 1);
  core.counters.active_bytes.remove(cache.large, size);
  core.counters.requested.remove(cache.large, requested);
  --cache.lane->users;
}

// Makes an unlisted block live, on the stream of its home.
inline void begin_life(Core& core, Block* block, size_t requested) noexcept {
  block->state = State::kLive;
  block->marks = 0;
  block->requested = requested;
  count_live(core, cache_of(block), block->size, requested);
  core.emit(REPAGE_FW_ALLOC, {block->address, requested}, cache_of(block));
}

// Takes `size` bytes from the cache in which `best` fits them best. A harmless block leaves that place to one
// that stays, and short-lived blocks go to the far end, where they leave no gaps between those that last.
inline Block* carve_as_guessed(Core& core, Block* best, size_t size, const Guess& guess) noexcept {
  if (guess.harmless && best->home->largest()->size > best->size) best = best->home->largest();
  return guess.short_lived ? carve_back(core.records, best, size) : carve_front(core.records, best, size);
}

// Serves a request of 1 to FreeIndex::kSizeBound / 2 bytes from the stream's own cache, or returns null.
inline Block* try_hit(Core& core, const repage_pool* handle, const StreamName& stream, size_t requested,
                      bool transient) noexcept {
  Lane* lane = core.lanes.recent(stream);
  if (!lane || (transient && lane->status != Lane::Status::kTransient)) return nullptr;
  const size_t size = round_up(requested, kQuantum);
  Cache* cache = lane->recent[size > kLargestSmallBlock];
  if (!cache) return nullptr;
  const Pool* pool = cache->pool;
  const bool wanted = handle ? pool->handle() == handle : pool == &core.default_pool();
  if (!wanted || pool->live + size > pool->budget) return nullptr;
  Block* found = cache->find(size, patience_for(*cache));
  if (!found || !core.records.has(1) || !core.live.has_room()) return nullptr;
  Block* block = nullptr;
  if (cache->large) {
    const Guess guess = core.forecast.on_request(size);
    block = carve_as_guessed(core, found, size, guess);
    block->epoch = guess.tag;
  } else {
    block = carve_front(core.records, found, size);
  }
  core.live.insert(block);
  begin_life(core, block, requested);
  return block;
}

// Ends the life of a block that is no longer in the live table and has no marks.
inline void end_life(Core& core, Block* block) noexcept {
  Cache& cache = cache_of(block);
  core.emit(REPAGE_FW_FREE_REQUESTED, {block->address, block->requested}, cache);
  core.emit(REPAGE_FW_FREE_COMPLETED, {block->address, block->requested}, cache);
  if (cache.large) core.forecast.on_free(block->size, block->epoch);
  count_freed(core, cache, block->size);
  count_reusable(core, cache, block->size, block->requested);
  list_block(core.records, block, State::kFree, cache.lane->stamp());
}

// Frees the live block behind `link`, whatever its marks. If this throws, the block is still live.
void free_block(Core& core, Block** link);
// Hands a live block to another stream, as if that one had allocated it.
void move_to_lane(Block* block, Lane& lane);
void record_use(Core& core, Block* block, Lane& lane, bool lasts_until_free);
// Makes reusable the pending blocks whose last use was on `lane` and has passed.
void finish_uses(Core& core, Lane& lane);
// Any block that holds `address`, or null. It takes time in proportion to the blocks of the region.
Block* block_around(Core& core, Address address);
Block* region_around(const Heap& heap, Address address);

}  // namespace repage
