#include "allocator/engine/host_tier.h"

#include "allocator/base/error.h"

namespace repage {
namespace {

// Visits the blocks that overlap `range`.
template <class Visit>
void for_each_block_in(Block* near, Range range, Visit&& visit) {
  for (const Block* block = locate(near, range.begin);; block = block->after()) {
    visit(block);
    if (block->end() >= range.end()) return;
  }
}

// Whether the host handles on either side of `boundary` must stay on one tier. A graph may use any part of
// its pool's free blocks as one.
bool is_tied_at(Block* near, Address boundary) {
  const Block* block = locate(near, boundary);
  if (pool_of(block).keeps_pages()) return true;
  return block->state() != State::kFree && block->address() != boundary;
}

// Whether the run holds something that did not ask to be there, and nothing that has to stay.
bool should_come_home(Block* near, Range run) {
  bool wanted = false, stays = false;
  for_each_block_in(near, run, [&](const Block* block) {
    if (block->state() == State::kLive) {
      wanted = true;
      stays |= block->has(kPrefersHost) || block->has(kExported) ||
               run.overlap(block->range()).size < block->size();
    } else {
      stays |= block->state() != State::kFree || !is_unused(block);
      wanted |= !stays && pool_of(block).keeps_pages();
    }
    stays = stays || tier_of(block) != Tier::kHost;
  });
  return wanted && !stays;
}

}  // namespace

Block* HostTier::take(Miss miss) {
  if (!miss.pool().paged() || miss.span() > FreeIndex::kLargestRequest) return nullptr;
  Timeline& own = miss.timeline();
  miss.capturing = collector_.capture_under_way(&own);
  if (own.was_capturing() && miss.pool().keeps_pages()) pools_.note_captured(miss.pool());
  return reclaimer_.take_on_host(miss);
}

// The request that happens to do this does not depend on it.
void HostTier::release_due_pages() noexcept {
  if (!has_idle_pages()) return timer_.stop();
  timer_.postpone(now());
  attempt([this] {
    const DriverScope scope(gpu_.context());
    if (collector_.capture_under_way(nullptr)) return;
    collector_.collect(nullptr);
    release_idle_pages();
    if (!has_idle_pages_in_use()) timer_.stop();
  });
}

void HostTier::release_idle_pages() {
  idle_.join_unused_blocks(streams_.unowned());
  idle_.release_host_pages();
}

bool HostTier::has_idle_pages_in_use() {
  bool found = usage_.now().pending_bytes() != 0;
  pools_.for_each_heap([&](const Pool& pool, const Heap& heap) {
    for (const Cache& cache : heap.caches()) {
      if (cache.tier() == Tier::kHost && pool.gives_memory_away())
        cache.for_each(0, [&](const Block* block) { found |= !is_unused(block); });
    }
  });
  return found;
}

std::pmr::vector<Range> HostTier::spilled_runs(Pool& pool) {
  pool.refuse_if_asleep();
  idle_.join_unused_blocks(streams_.unowned());
  std::pmr::vector<Range> runs(memory_);
  for (const Heap& heap : pool.heaps()) {
    for (Block* region : heap.regions()) {
      Block* near = region->after();
      Address end{};
      pages_.for_each_inside(region->range(), [&](Range range, const Handle& handle) {
        near = locate(near, range.begin);
        if (handle.tier != Tier::kHost || !near->is_backed()) return;
        if (range.begin != end || !is_tied_at(near, end)) runs.push_back({range.begin, 0});
        runs.back().size += range.size;
        end = range.end();
      });
    }
  }
  return runs;
}

HostTier::Trip::~Trip() {
  tier_.homecomings_.remove_if(
      [this](const Homecoming& each) { return &each == homecoming_ && !each.left_a_gap(); });
}

// The block at the start of the run, or null if the run should not come home now.
Block* HostTier::Trip::first_block() const {
  pool_.refuse_if_asleep();
  Block* block = tier_.pools_.block_around(run_.begin);
  const bool is_ours = block && block->is_backed() && &pool_of(block) == &pool_ &&
                       heap_of(block).region_around(run_.begin)->end() >= run_.end();
  return is_ours && should_come_home(block, run_) ? block : nullptr;
}

bool HostTier::Trip::begin() {
  if (run_.size > pool_.room_under_cap() || tier_.has_a_gap() || !first_block() ||
      tier_.pages_.extent(run_) != run_ || !tier_.reclaimer_.make_room(pool_, run_.size))
    return false;
  homecoming_ = &tier_.homecomings_.emplace_back(tier_.pages_, run_, tier_.memory_);
  if (!homecoming_->prepare()) return false;
  tier_.room_.note_growth();
  return true;
}

bool HostTier::Trip::end() {
  Block* first = first_block();
  if (!first || !homecoming_->is_unchanged() || run_.size > pool_.room_under_cap()) return false;
  Heap& heap = heap_of(first);
  for_each_block_in(first, run_, [&](const Block* block) { heap.cache_for(timeline_of(block)); });
  heap.reserve_records(4);
  if (homecoming_->exchange()) return heap.note_unspilled(first, run_), true;
  if (homecoming_->left_a_gap()) {
    homecoming_ = nullptr;  // close_gaps() removes it
    tier_.close_gaps();
  }
  return false;
}

void HostTier::close_gaps() {
  for (auto each = homecomings_.begin(); each != homecomings_.end();) {
    if (!each->left_a_gap()) {
      ++each;
      continue;
    }
    const DriverScope scope(gpu_.context());
    each->put_back();
    if (each->left_a_gap())
      fail(REPAGE_DRIVER_ERROR, "the driver will map no pages at the ", Bytes{each->run().size}, " from ",
           each->run().begin,
           ". Their contents are kept: use no block there until repage_pool_unspill succeeds");
    each = homecomings_.erase(each);
  }
}

size_t HostTier::spare_bytes() const {
  size_t bytes = 0;
  for (const Homecoming& each : homecomings_) bytes += each.spare_bytes();
  return bytes;
}

}  // namespace repage
