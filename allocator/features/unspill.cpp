#include "allocator/features/unspill.h"

#include "allocator/base/error.h"
#include "allocator/features/host_pages.h"

namespace repage {
namespace {

constexpr const char* kUnspilling = "bringing spilled pages home";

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

// The device has just been waited for.
std::pmr::vector<Range> spilled_runs(Parts& parts, Pool& pool) {
  parts.idle.join_unused_blocks(parts.streams.unowned());
  std::pmr::vector<Range> runs(&parts.memory);
  for (const Heap& heap : pool.heaps()) {
    for (Block* region : heap.regions()) {
      Block* near = region->after();
      Address end{};
      parts.pages.for_each_inside(region->range(), [&](Range range, const Handle& handle) {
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

// The block at the start of the run, or null if the run should not come home now. Other threads may have
// changed it since it was listed.
Block* start_of_run(Parts& parts, Pool& pool, Range run) {
  pool.refuse_if_asleep();
  Block* block = parts.pools.block_around(run.begin);
  const bool is_ours = block && block->is_backed() && &pool_of(block) == &pool &&
                       heap_of(block).region_around(run.begin)->end() >= run.end();
  return is_ours && run.size <= pool.room_under_cap() && should_come_home(block, run) ? block : nullptr;
}

}  // namespace

void Unspill::run(Section& held, repage_pool* handle, size_t& moved) {
  Pool& pool = held->pools.pool_or_default(handle);
  const PoolSet::InUse in_use(pool);
  pool.refuse_if_asleep();
  close_gaps(held);
  if (!held->pages.held(Tier::kHost)) return;
  held.refuse_in_capture(kUnspilling);
  held.wait({.purpose = WaitFor::kAllMemory});
  held.refuse_in_capture(kUnspilling);
  pool.refuse_if_asleep();
  for (const Range run : spilled_runs(*held, pool)) {
    if (bring_home(held, pool, run)) moved += run.size;  // if not, a smaller one may still fit
  }
  release_idle_host_pages(*held);
}

bool Unspill::bring_home(Section& held, Pool& pool, Range run) {
  if (has_a_gap() || !start_of_run(*held, pool, run) || held->pages.extent(run) != run ||
      !held->make_room(pool, run.size, Effort::kOrdinary))
    return false;
  const auto homecoming = homecomings_.emplace(homecomings_.end(), held->pages, run, &held->memory);
  bool is_home = false;
  try {
    if (homecoming->prepare()) {
      held->budget.note_growth();
      held.unlocked([&] { homecoming->copy(); });
      held.refuse_in_capture(kUnspilling);
      if (Block* first = start_of_run(*held, pool, run); first && homecoming->is_unchanged()) {
        Heap& heap = heap_of(first);
        for_each_block_in(first, run, [&](const Block* block) { heap.cache_for(timeline_of(block)); });
        heap.reserve_records(4);
        if ((is_home = homecoming->exchange())) heap.note_unspilled(first, run);
      }
    }
  } catch (...) {
    homecomings_.erase(homecoming);
    throw;
  }
  homecoming->left_a_gap() ? close_gaps(held) : void(homecomings_.erase(homecoming));
  return is_home;
}

void Unspill::close_gaps(Section& held) {
  for (auto each = homecomings_.begin(); each != homecomings_.end();) {
    if (!each->left_a_gap()) {
      ++each;
      continue;
    }
    held.use_driver();
    each->put_back();
    if (each->left_a_gap())
      fail(REPAGE_DRIVER_ERROR, "the driver will map no pages at the ", Bytes{each->run().size}, " from ",
           each->run().begin,
           ". Their contents are kept: use no block there until repage_pool_unspill succeeds");
    each = homecomings_.erase(each);
  }
}

size_t Unspill::spare_bytes() const {
  size_t bytes = 0;
  for (const Homecoming& each : homecomings_) bytes += each.spare_bytes();
  return bytes;
}

}  // namespace repage
