#include "allocator/engine/residency.h"

#include <utility>

#include "allocator/base/error.h"

namespace repage {

std::pmr::vector<Range> Residency::prepare_to_sleep(Pool& pool, bool keep_contents) {
  for (Heap& heap : pool.heaps()) {
    if (!pool.keeps_pages()) idle_.release(heap);
  }
  if (retired_.has_unused()) fail(REPAGE_DRIVER_ERROR, "the driver would not unmap idle pages");
  std::pmr::vector<Range> runs(memory());  // one copy for each run of neighbouring blocks
  if (!keep_contents) return runs;
  // A graph may keep values in its pool's free blocks between replays, so those are saved too. Host pages
  // stay.
  const auto has_contents = [&](const Block* block) {
    return (block->state() == State::kLive || (pool.keeps_pages() && block->state() == State::kFree)) &&
           tier_of(block) == Tier::kDevice;
  };
  for (const Heap& heap : pool.heaps()) {
    for (Block* region : heap.regions()) {
      for (const Block* block : BlocksOf(region)) {
        if (!has_contents(block)) continue;
        if (!has_contents(block->before())) runs.push_back({block->address(), 0});
        runs.back().size += block->size();
      }
    }
  }
  return runs;
}

void Residency::sleep(Pool& pool, HostCopy contents) {
  std::pmr::vector<SavedHandle> handles(memory());
  for (Heap& heap : pool.heaps()) {
    for (Block* region : heap.regions()) {
      pages_.for_each_inside(region->range(), [&](Range range, const Handle& handle) {
        if (handle.tier == Tier::kDevice) handles.push_back({&heap, region, range, true});
      });
    }
  }
  const SavedRanges& saved =
      sleepers_.emplace(&pool, SavedRanges{std::move(contents), std::move(handles)}).first->second;
  unmap(pool);
  if (std::ranges::any_of(saved.handles, &SavedHandle::mapped))
    warn("a pool sleeps with some of its pages, which the driver would not unmap");
}

size_t Residency::map_again(Pool& pool) {
  if (!pool.keeps_pages()) drop_freed_pages(pool);
  idle_.join_unused_blocks(streams_.unowned());
  auto& handles = sleepers_.at(&pool).handles;
  std::pmr::vector<Piece> pieces(memory());
  size_t bytes = 0;
  const Block* region = nullptr;
  for (const SavedHandle& handle : handles) {
    if (handle.mapped) continue;
    pieces.push_back(
        {handle.range, Tier::kDevice, {}, std::exchange(region, handle.region) != handle.region});
    bytes += handle.range.size;
  }
  const size_t needed = std::max(bytes, excess(pool.limits().minimum, pool.reserved()));
  if (!reclaimer_.make_room(pool, needed) || !pages_.place(pieces, true).done) return needed;
  room_.note_growth();
  for (SavedHandle& handle : handles) {
    if (!std::exchange(handle.mapped, true))
      handle.heap->note_backed(handle.range, handle.heap->caches().front());
  }
  return 0;
}

std::pmr::vector<Range> Residency::parts_to_restore(const Pool& pool) const {
  std::pmr::vector<Range> parts(memory());
  for (const Range& saved : sleepers_.at(&pool).contents.ranges()) {
    for (const auto& [address, handle] : pages_.overlapping(saved))
      parts.push_back(saved.overlap({address, handle->size}));
  }
  return parts;
}

// Handles that the driver will not let go stay resident.
void Residency::unmap(const Pool& pool) noexcept {
  for (SavedHandle& handle : sleepers_.find(&pool)->second.handles) {
    if (!handle.mapped || !pages_.unmap(handle.range)) continue;
    handle.mapped = false;
    handle.heap->note_unbacked(handle.range, handle.heap->caches().front());
  }
}

void Residency::drop_freed_pages(Pool& pool) {
  auto& handles = sleepers_.at(&pool).handles;
  for (Heap& heap : pool.heaps()) heap.adopt_unused(heap.cache_for(streams_.unowned()));
  pool.small_heap().reserve_records(2 * handles.size());
  Block* near = nullptr;
  const Block* region = nullptr;
  std::erase_if(handles, [&](const SavedHandle& handle) {
    if (std::exchange(region, handle.region) != handle.region) near = handle.region->after();
    near = locate(near, handle.range.begin);
    if (handle.mapped || near->state() != State::kFree || near->end() < handle.range.end()) return false;
    near = handle.heap->make_hole(near, handle.range);
    return true;
  });
}

void Residency::forget(Pool& pool) noexcept {
  sleepers_.erase(&pool);
  pools_.set_asleep(pool, false);
}

size_t Residency::sleeping_bytes() const {
  size_t bytes = 0;
  for (const auto& [pool, saved] : sleepers_) {
    for (const SavedHandle& handle : saved.handles) bytes += handle.mapped ? 0 : handle.range.size;
  }
  return bytes;
}

}  // namespace repage
