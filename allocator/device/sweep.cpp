#include "allocator/device/sweep.h"

#include "allocator/device/idle.h"
#include "allocator/device/progress.h"

namespace repage {
namespace {

// Returns whether nothing is left of it.
bool wind_down(Core& core, Pool& pool) {
  bool empty = true;
  for (Heap& heap : pool.heaps) {
    for (const Tier tier : {Tier::kDevice, Tier::kHost}) {
      if (heap.caches.size() > 1) adopt_all(core, heap.cache_for(core.lanes.nobody(), tier));
    }
    release_idle(core, heap);
    free_empty_regions(core, heap);
    empty = empty && heap.regions.empty();
  }
  if (empty && pool.options.finish) core.farewells.push_back({pool.options, {}});
  return empty;
}

void sweep_pools(Core& core) {
  for (auto pool = core.pools.begin(); pool != core.pools.end();) {
    pool->heaps.remove_if([&core](Heap& heap) {
      if (heap.role != Heap::Role::kSpareBuffer) return false;
      free_empty_regions(core, heap);
      return heap.regions.empty();
    });
    const bool gone = pool->dead && !pool->pinned() && !pool->requests && wind_down(core, *pool);
    if (gone) forget_recent_caches(core, *pool);
    pool = gone ? core.pools.erase(pool) : std::next(pool);
  }
}

// Returns whether the lane has no cache left. A pinned pool's free blocks stay with their stream.
bool empty_caches(Core& core, Lane& lane) {
  lane.recent = {};
  bool all = true;
  core.for_each_heap([&](Pool& pool, Heap& heap) {
    for (auto cache = heap.caches.begin(); cache != heap.caches.end();) {
      if (cache->lane == &lane && !cache->empty() && !pool.pinned()) {
        Cache& heir = heap.cache_for(core.lanes.nobody(), cache->tier);
        cache->for_each(0, [&](Block* block) { adopt(core, block, heir); });
      }
      const bool gone = cache->lane == &lane && cache->empty();
      all = all && (gone || cache->lane != &lane);
      cache = gone ? heap.caches.erase(cache) : std::next(cache);
    }
  });
  return all;
}

}  // namespace

void sweep(Core& core, const Lane* caller) {
  sweep_pools(core);
  for (auto next = core.lanes.begin(); next != core.lanes.end();) {
    Lane& lane = *next++;
    const bool unused = &lane != caller && !lane.users && lane.settled() && lane.fences.empty();
    if (unused && lane.status != Lane::Status::kOpen && empty_caches(core, lane)) core.lanes.erase(lane);
  }
}

void free_empty_regions(Core& core, Heap& heap) noexcept {
  if (core.pages.has_leftovers()) return;
  std::erase_if(heap.regions, [&core](Block* region) {
    const Block* first = region->after;
    if (first->state != State::kHole || !is_whole_region(first) || !core.gpu.unreserve(region->range()))
      return false;
    core.counters.address_bytes -= region->size;
    directory().remove(region->range(), &core);
    close_region(core.records, region);
    return true;
  });
}

void forget_recent_caches(Core& core, const Pool& pool) noexcept {
  for (Lane& lane : core.lanes) {
    for (Cache*& cache : lane.recent) {
      if (cache && cache->pool == &pool) cache = nullptr;
    }
  }
}

}  // namespace repage
