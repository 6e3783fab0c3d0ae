#include "allocator/features/sleeping_pool.h"

#include <utility>

namespace repage {
namespace {

// The ranges of the pool that have something to save, each a run of neighbouring blocks.
std::pmr::vector<Range> ranges_to_save(Parts& parts, const Pool& pool) {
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

}  // namespace

SleepingPool::SleepingPool(Parts& parts, Pool& pool, bool keep_contents)
    : parts_(parts),
      pool_(pool),
      contents_(parts.gpu.context(),
                keep_contents ? ranges_to_save(parts, pool) : std::pmr::vector<Range>(&parts.memory)),
      handles_(&parts.memory) {
  for (Heap& heap : pool.heaps()) {
    for (Block* region : heap.regions()) {
      parts.pages.for_each_inside(region->range(), [&](Range range, const Handle& handle) {
        if (handle.tier == Tier::kDevice) handles_.push_back({&heap, region, range});
      });
    }
  }
}

SleepingPool::Batch SleepingPool::batch_after(Batch batch) {
  const Batch rest = all().subspan(batch.data() + batch.size() - handles_.data());
  if (!contents_.size()) return rest;
  const size_t wanted = std::min(contents_.size() / Tuning::kLeastSleepBatches, Tuning::kLargestSleepBatch);
  size_t count = 0;
  for (size_t bytes = 0; count < rest.size() && bytes < wanted; ++count) bytes += rest[count].range.size;
  return rest.first(count);
}

template <class Visit>
void SleepingPool::for_each_run(Batch batch, bool saved, Visit&& visit) {
  Range run;
  const Block* region = nullptr;
  for (const SavedHandle& handle : batch) {
    if (handle.saved != saved) continue;
    if (std::exchange(region, handle.region) != handle.region || handle.range.begin != run.end()) {
      if (run.size) visit(run);
      run = {handle.range.begin, 0};
    }
    run.size += handle.range.size;
  }
  if (run.size) visit(run);
}

void SleepingPool::start_saving(Batch batch) {
  for_each_run(batch, false, [this](Range run) { contents_.save(run); });
}

void SleepingPool::start_restoring(Batch batch) {
  for_each_run(batch, true, [this](Range run) { contents_.restore(run); });
}

void SleepingPool::finish_saving(Batch batch) {
  contents_.finish();
  for (SavedHandle& handle : batch) handle.saved = true;
}

void SleepingPool::unmap(Batch batch) noexcept {
  for (SavedHandle& handle : batch) {
    if (handle.mapped && handle.saved) handle.mapped = !parts_.pages.unmap(handle.range);
  }
}

bool SleepingPool::map(Batch batch) {
  if (!parts_.pages.place(unmapped_pieces(batch), true).done) return false;
  parts_.budget.note_growth();
  for (SavedHandle& handle : batch) handle.mapped = true;
  return true;
}

bool SleepingPool::could_map() { return parts_.pages.could_create(unmapped_pieces(all())); }

void SleepingPool::recount() noexcept {
  // The blocks stand in for the pages, and the two together would make a false peak.
  if (std::ranges::any_of(handles_, [](const SavedHandle& it) { return it.mapped && !it.counted; }))
    parts_.usage.set_away(pool_, {});
  for (SavedHandle& handle : handles_) {
    if (std::exchange(handle.counted, handle.mapped) == handle.mapped) continue;
    Heap& heap = *handle.heap;
    handle.mapped ? heap.note_backed(handle.range, heap.caches().front())
                  : heap.note_unbacked(handle.range, heap.caches().front());
  }
  count_what_is_away();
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

std::pmr::vector<Piece> SleepingPool::unmapped_pieces(Batch batch) const {
  std::pmr::vector<Piece> pieces(&parts_.memory);
  const Block* region = nullptr;
  for (const SavedHandle& handle : batch) {
    if (handle.mapped) continue;
    const bool apart = std::exchange(region, handle.region) != handle.region;
    pieces.push_back({handle.range, Tier::kDevice, {}, apart});
  }
  return pieces;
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
