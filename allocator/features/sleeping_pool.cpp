#include "allocator/features/sleeping_pool.h"

#include <utility>

namespace repage {

std::pmr::vector<Range> SleepingPool::ranges_to_save(Parts& parts, const Pool& pool) {
  // A graph may keep values in its pool's free blocks between replays, so those are saved too.
  const auto has_contents = [&](const Block* block) {
    return (block->state() == State::kLive || (pool.keeps_pages() && block->state() == State::kFree)) &&
           tier_of(block) == Tier::kDevice;
  };
  std::pmr::vector<Range> runs(&parts.memory);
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

SleepingPool::SleepingPool(Parts& parts, Pool& pool, HostCopy contents)
    : parts_(parts), pool_(pool), contents_(std::move(contents)), handles_(&parts.memory) {
  for (Heap& heap : pool.heaps()) {
    for (Block* region : heap.regions()) {
      parts.pages.for_each_inside(region->range(), [&](Range range, const Handle& handle) {
        if (handle.tier == Tier::kDevice) handles_.push_back({&heap, region, range, true});
      });
    }
  }
}

bool SleepingPool::unmap() noexcept {
  for (SavedHandle& handle : handles_) {
    if (!handle.mapped || !parts_.pages.unmap(handle.range)) continue;
    handle.mapped = false;
    handle.heap->note_unbacked(handle.range, handle.heap->caches().front());
  }
  count_what_is_away();
  return std::ranges::none_of(handles_, &SavedHandle::mapped);
}

void SleepingPool::drop_freed_pages() {
  for (Heap& heap : pool_.heaps()) heap.adopt_unused(heap.cache_for(parts_.streams.unowned()));
  pool_.small_heap().reserve_records(2 * handles_.size());
  Block* near = nullptr;
  const Block* region = nullptr;
  std::erase_if(handles_, [&](const SavedHandle& handle) {
    if (std::exchange(region, handle.region) != handle.region) near = handle.region->after();
    near = locate(near, handle.range.begin);
    if (handle.mapped || near->state() != State::kFree || near->end() < handle.range.end()) return false;
    near = handle.heap->make_hole(near, handle.range);
    return true;
  });
  count_what_is_away();
}

bool SleepingPool::map_again() {
  std::pmr::vector<Piece> pieces(&parts_.memory);
  const Block* region = nullptr;
  for (const SavedHandle& handle : handles_) {
    if (handle.mapped) continue;
    const bool apart = std::exchange(region, handle.region) != handle.region;
    pieces.push_back({handle.range, Tier::kDevice, {}, apart});
  }
  if (!parts_.pages.place(pieces, true).done) return false;
  parts_.budget.note_growth();
  parts_.usage.set_away(pool_, {});
  for (SavedHandle& handle : handles_) {
    if (!std::exchange(handle.mapped, true))
      handle.heap->note_backed(handle.range, handle.heap->caches().front());
  }
  return true;
}

std::pmr::vector<Range> SleepingPool::parts_to_restore() const {
  std::pmr::vector<Range> parts(&parts_.memory);
  for (const Range& saved : contents_.ranges()) {
    for (const auto& [address, handle] : parts_.pages.overlapping(saved))
      parts.push_back(saved.overlap({address, handle->size}));
  }
  return parts;
}

void SleepingPool::count_what_is_away() noexcept {
  Away away;
  for (const SavedHandle& handle : handles_) away.pages += handle.mapped ? 0 : handle.range.size;
  for (const Heap& heap : pool_.heaps()) {
    for (Block* region : heap.regions()) {
      for (const Block* block : BlocksOf(region)) {
        const bool in_use = block->state() == State::kLive || block->state() == State::kPending;
        if (away.pages && in_use && !block->has(kSpilled)) away.blocks[heap.large()] += block->size();
      }
    }
  }
  parts_.usage.set_away(pool_, away);
}

}  // namespace repage
