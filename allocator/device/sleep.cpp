#include "allocator/device/sleep.h"

#include <utility>

#include "allocator/base/error.h"
#include "allocator/device/blocks.h"
#include "allocator/device/idle.h"
#include "allocator/device/policy.h"
#include "allocator/device/progress.h"
#include "allocator/device/segments.h"
#include "allocator/device/serve.h"
#include "allocator/device/sweep.h"

namespace repage {
namespace {

// A pinned pool's free blocks are saved too: a graph may keep values there between replays.
bool has_contents(const Pool& pool, const Block* block) {
  return block->state == State::kLive || (pool.pinned() && block->state == State::kFree);
}

void save(Slumber& slumber, Range range) {
  if (!range.size) return;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays)
  Slumber::Saved saved{range, std::make_unique_for_overwrite<std::byte[]>(range.size)};
  driver().copy_to_host(static_cast<void*>(saved.bytes.get()), CUdeviceptr{bits(range.begin)}, range.size);
  slumber.saved.push_back(std::move(saved));
}

// One copy for each run of adjacent blocks.
void save_region(Slumber& slumber, const Pool& pool, Block* region) {
  Range run;
  for (const Block* block : BlocksOf(region)) {
    if (!has_contents(pool, block)) continue;
    if (run.end() != block->address) save(slumber, std::exchange(run, {block->address, 0}));
    run.size += block->size;
  }
  save(slumber, run);
}

void check_may_sleep(Core& core, const Pool& pool) {
  if (!pool.paged)
    fail(REPAGE_UNSUPPORTED, "pool '", pool.name, "' is of plain segments, which cannot sleep");
  for (const auto& [block, token] : core.exports) {
    if (cache_of(block).pool != &pool) continue;
    fail(REPAGE_UNSUPPORTED, "pool '", pool.name, "' cannot sleep: its block at ", block->address,
         " is shared with another process");
  }
}

Slumber plan_slumber(Core& core, Pool& pool, bool keep_contents) {
  Slumber slumber(&core.memory);
  for (Heap& heap : pool.heaps) {
    for (Block* region : heap.regions) {
      if (keep_contents) save_region(slumber, pool, region);
      for (const auto& [address, handle] : core.pages.overlapping(region->range())) {
        if (handle->tier == Tier::kDevice)
          slumber.unmapped.push_back({&heap, region, {address, handle->size}});
      }
    }
  }
  return slumber;
}

void note(Core& core, const Slumber::Unmapped& unmapped, void (Core::*what)(Range, const Cache&)) {
  (core.*what)(unmapped.range, unmapped.heap->caches.front());
}

// Pages whose blocks were all freed during the sleep need not come back.
void drop_freed_pages(Core& core, Pool& pool) {
  for (Heap& heap : pool.heaps) adopt_all(core, heap.cache_for(core.lanes.nobody()));
  Slumber& slumber = *pool.slumber;
  core.records.reserve(2 * slumber.unmapped.size());
  Block* near = nullptr;
  const Block* region = nullptr;
  std::erase_if(slumber.unmapped, [&](const Slumber::Unmapped& unmapped) {
    if (std::exchange(region, unmapped.region) != unmapped.region) near = unmapped.region->after;
    near = locate(near, unmapped.range.begin);
    if (near->state != State::kFree || near->end() < unmapped.range.end()) return false;
    Block* hole = carve(core.records, near, unmapped.range);
    hole->home = &unmapped.heap->holes;
    near = list_block(core.records, hole, State::kHole, 0);
    return true;
  });
}

void restore(Core& core, const Slumber::Saved& saved) {
  for (const auto& [address, handle] : core.pages.overlapping(saved.range)) {
    const Range part = saved.range.overlap({address, handle->size});
    const void* bytes = saved.bytes.get() + (part.begin - saved.range.begin);
    driver().copy_to_device(CUdeviceptr{bits(part.begin)}, bytes, part.size);
  }
}

void map_again(Core& core, Slumber& slumber) {
  std::pmr::vector<Piece> pieces(&core.memory);
  size_t bytes = 0;
  const Block* region = nullptr;
  for (const Slumber::Unmapped& unmapped : slumber.unmapped) {
    pieces.push_back(
        {unmapped.range, Tier::kDevice, {}, std::exchange(region, unmapped.region) != unmapped.region});
    bytes += unmapped.range.size;
  }
  if (!make_room(core, bytes, true, Effort::kOrdinary) || !core.pages.place(pieces, true).done) {
    ++core.counters.failures;
    throw Shortage{bytes, false};
  }
  for (const Slumber::Unmapped& unmapped : slumber.unmapped) note(core, unmapped, &Core::note_backed);
  slumber.unmapped.clear();
}

// Handles that the driver will not let go stay resident, and off the list.
void unmap_all(Core& core, Slumber& slumber) noexcept {
  std::erase_if(slumber.unmapped, [&core](const Slumber::Unmapped& unmapped) {
    if (!core.pages.unmap(unmapped.range)) return true;
    note(core, unmapped, &Core::note_unbacked);
    return false;
  });
}

}  // namespace

void sleep(Core& core, Pool& pool, bool keep_contents) {
  if (pool.slumber) return;
  check_may_sleep(core, pool);
  const DriverScope scope(core.gpu.context());
  refuse_in_capture(core, nullptr, "sleeping");
  wait_for_device(core, nullptr);
  for (Heap& heap : pool.heaps) {
    if (!pool.pinned()) release_idle(core, heap);
  }
  if (core.stale) fail(REPAGE_DRIVER_ERROR, "the driver would not unmap idle pages");
  pool.slumber.emplace(plan_slumber(core, pool, keep_contents));
  forget_recent_caches(core, pool);
  const size_t handles = pool.slumber->unmapped.size();
  unmap_all(core, *pool.slumber);
  if (pool.slumber->unmapped.size() < handles)
    warn("a pool sleeps with some of its pages, which the driver would not unmap");
  // What was given up is for other programs too, so it must not count as room for a cache.
  forget_demand(core);
}

void wake(Core& core, Pool& pool) {
  if (!pool.slumber) return;
  const DriverScope scope(core.gpu.context());
  refuse_in_capture(core, nullptr, "waking");
  wait_for_device(core, nullptr);
  if (!pool.pinned()) drop_freed_pages(core, pool);
  pool_finished_blocks(core, core.lanes.nobody());
  Slumber& slumber = *pool.slumber;
  const std::pmr::vector<Slumber::Unmapped> needed(slumber.unmapped, &core.memory);
  map_again(core, slumber);
  try {
    for (const Slumber::Saved& saved : slumber.saved) restore(core, saved);
    // A copy from pageable memory may return before it has landed.
    wait_for_device(core, nullptr);
  } catch (...) {
    if (attempt([&] { wait_for_device(core, nullptr); })) {
      slumber.unmapped = needed;  // within its capacity, so this cannot fail
      unmap_all(core, slumber);
    }
    throw;
  }
  pool.slumber.reset();
}

void abandon_slumber(Core& core, Pool& pool) {
  if (pool.live)
    fail(REPAGE_ASLEEP, "pool '", pool.name, "' is asleep with live blocks; wake it or free them first");
  const DriverScope scope(core.gpu.context());
  refuse_in_capture(core, nullptr, "destroying a sleeping pool");
  wait_for_device(core, nullptr);
  drop_freed_pages(core, pool);
  pool.slumber.reset();
  pool.dead = pool.drained = true;
}

}  // namespace repage
