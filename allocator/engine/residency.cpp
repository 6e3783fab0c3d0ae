#include "allocator/engine/residency.h"

#include <utility>

#include "allocator/base/error.h"

namespace repage {

void Residency::sleep(Pool& pool, bool keep_contents) {
  collector_.wait_for_device(nullptr, WaitFor::kAllMemory);
  for (Heap& heap : pool.heaps()) {
    if (!pool.keeps_pages()) idle_.release(heap);
  }
  if (!retired_.empty()) fail(REPAGE_DRIVER_ERROR, "the driver would not unmap idle pages");
  SavedRanges& saved = sleepers_.emplace(&pool, save(pool, keep_contents)).first->second;
  pools_.set_asleep(pool, true);
  const size_t handles = saved.handles.size();
  unmap(saved);
  if (saved.handles.size() < handles)
    warn("a pool sleeps with some of its pages, which the driver would not unmap");
}

size_t Residency::wake(Pool& pool) {
  SavedRanges& saved = sleepers_.at(&pool);
  collector_.wait_for_device(nullptr);
  if (!pool.keeps_pages()) drop_freed_pages(pool, saved);
  idle_.join_unused_blocks(streams_.unowned());
  const std::pmr::vector<UnmappedHandle> needed(saved.handles, saved.handles.get_allocator());
  if (const size_t lacking = map_again(saved)) return lacking;
  try {
    for (const Copy& copy : saved.copies) copy_back(copy);
    collector_.wait_for_device(nullptr);  // a copy from pageable memory may return before it has landed
  } catch (...) {
    if (attempt([this] { collector_.wait_for_device(nullptr); })) {
      saved.handles = needed;  // within its capacity, so this cannot fail
      unmap(saved);
    }
    throw;
  }
  sleepers_.erase(&pool);
  pools_.set_asleep(pool, false);
  return 0;
}

void Residency::abandon(Pool& pool) {
  assert(!pool.live());
  collector_.wait_for_device(nullptr);
  drop_freed_pages(pool, sleepers_.at(&pool));
  sleepers_.erase(&pool);
  pools_.set_asleep(pool, false);
}

size_t Residency::sleeping_bytes() const {
  size_t bytes = 0;
  for (const auto& [pool, saved] : sleepers_) {
    for (const UnmappedHandle& handle : saved.handles) bytes += handle.range.size;
  }
  return bytes;
}

Residency::SavedRanges Residency::save(Pool& pool, bool keep_contents) const {
  auto* memory = sleepers_.get_allocator().resource();
  SavedRanges saved{std::pmr::vector<Copy>(memory), std::pmr::vector<UnmappedHandle>(memory)};
  // A graph may keep values in its pool's free blocks between replays, so those are saved too.
  const auto has_contents = [&](const Block* block) {
    return keep_contents &&
           (block->state() == State::kLive || (pool.keeps_pages() && block->state() == State::kFree));
  };
  for (Heap& heap : pool.heaps()) {
    for (Block* region : heap.regions()) {
      Range run;  // one copy for each run of neighbouring blocks
      for (const Block* block : BlocksOf(region)) {
        if (!has_contents(block)) continue;
        if (run.end() != block->address()) copy_out(saved, std::exchange(run, {block->address(), 0}));
        run.size += block->size();
      }
      copy_out(saved, run);
      pages_.for_each_inside(region->range(), [&](Range range, const Handle& handle) {
        if (handle.tier == Tier::kDevice) saved.handles.push_back({&heap, region, range});
      });
    }
  }
  return saved;
}

void Residency::copy_out(SavedRanges& saved, Range range) {
  if (!range.size) return;
  Copy copy{range, std::make_unique_for_overwrite<std::byte[]>(range.size)};
  driver().copy_to_host(static_cast<void*>(copy.bytes.get()), CUdeviceptr{bits(range.begin)}, range.size);
  saved.copies.push_back(std::move(copy));
}

// Pages that were dropped during the sleep are passed over.
void Residency::copy_back(const Copy& copy) const {
  for (const auto& [address, handle] : pages_.overlapping(copy.range)) {
    const Range part = copy.range.overlap({address, handle->size});
    const void* bytes = copy.bytes.get() + (part.begin - copy.range.begin);
    driver().copy_to_device(CUdeviceptr{bits(part.begin)}, bytes, part.size);
  }
}

// Handles that the driver will not let go stay resident, and off the list.
void Residency::unmap(SavedRanges& saved) noexcept {
  std::erase_if(saved.handles, [this](const UnmappedHandle& handle) {
    if (!pages_.unmap(handle.range)) return true;
    handle.heap->note_unbacked(handle.range, handle.heap->caches().front());
    return false;
  });
}

size_t Residency::map_again(SavedRanges& saved) {
  std::pmr::vector<Piece> pieces(sleepers_.get_allocator());
  size_t bytes = 0;
  const Block* region = nullptr;
  for (const UnmappedHandle& handle : saved.handles) {
    pieces.push_back(
        {handle.range, Tier::kDevice, {}, std::exchange(region, handle.region) != handle.region});
    bytes += handle.range.size;
  }
  if (!reclaimer_.make_room(bytes) || !pages_.place(pieces, true).done) return bytes;
  room_.note_growth();
  for (const UnmappedHandle& handle : saved.handles)
    handle.heap->note_backed(handle.range, handle.heap->caches().front());
  saved.handles.clear();
  return 0;
}

// Pages whose blocks were all freed during the sleep need not come back.
void Residency::drop_freed_pages(Pool& pool, SavedRanges& saved) {
  for (Heap& heap : pool.heaps()) heap.adopt_unused(heap.cache_for(streams_.unowned()));
  pool.small_heap().reserve_records(2 * saved.handles.size());
  Block* near = nullptr;
  const Block* region = nullptr;
  std::erase_if(saved.handles, [&](const UnmappedHandle& handle) {
    if (std::exchange(region, handle.region) != handle.region) near = handle.region->after();
    near = locate(near, handle.range.begin);
    if (near->state() != State::kFree || near->end() < handle.range.end()) return false;
    near = handle.heap->make_hole(near, handle.range);
    return true;
  });
}

}  // namespace repage
