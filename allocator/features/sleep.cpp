#include "allocator/features/sleep.h"

#include "allocator/base/error.h"

namespace repage {
namespace {

// While this lives, no other thread puts the pool to sleep, wakes it or destroys it. Their requests wait for
// its end before they fail, since it may be about to free memory.
class Transit {
 public:
  Transit(Section& held, Pool& pool) : errand_(held), pool_(pool) { PoolSet::set_in_transit(pool, true); }
  Transit(const Transit&) = delete;
  Transit& operator=(const Transit&) = delete;
  ~Transit() { PoolSet::set_in_transit(pool_, false); }

 private:
  Section::Errand errand_;
  Pool& pool_;
};

void check_may_sleep(const Pool& pool) {
  if (!pool.paged())
    fail(REPAGE_UNSUPPORTED, "pool '", pool.name(), "' is of plain segments, which cannot sleep");
  for (const Heap& heap : pool.heaps()) {
    for (Block* region : heap.regions()) {
      for (const Block* block : BlocksOf(region)) {
        if (block->state() == State::kLive && block->has(kExported))
          fail(REPAGE_UNSUPPORTED, "pool '", pool.name(), "' cannot sleep: its block at ", block->address(),
               " is shared with another process");
      }
    }
  }
}

}  // namespace

// The need for the pages of a sleeping pool, and for room for its minimum.
class Sleep::Waking final : public Need {
 public:
  Waking(Sleep& sleep, Pool& pool) : Need(pool), sleep_(sleep) {}

  Step meet(Section& held, Effort effort) override {
    Pool& pool = pool_at_rest(held, this->pool().handle());
    if (!pool.asleep()) return Step::kMet;
    held.refuse_in_capture("waking");
    held->collector.collect(nullptr);
    SleepingPool& sleeper = sleep_.sleepers_.at(&pool);
    if (!pool.keeps_pages()) sleeper.drop_freed_pages();
    held->idle.join_unused_blocks(held->streams.unowned());
    terms_.bytes = std::max(pool.away().pages, excess(pool.limits().minimum, pool.reserved()));
    if (!held->make_room(pool, terms_.bytes, effort) || !sleeper.map_again()) return Step::kShort;
    sleep_.restore_contents(held, pool);
    return Step::kMet;
  }

 private:
  Sleep& sleep_;
};

void Sleep::sleep(Section& held, repage_pool* handle, bool keep_contents) {
  Pool& pool = pool_at_rest(held, handle);
  if (pool.asleep()) return;
  check_may_sleep(pool);
  held.refuse_in_capture("sleeping");
  const Transit transit(held, pool);
  held->pools.set_asleep(pool, true);  // from here on it takes no request, and no page leaves it
  std::optional<HostCopy> contents;
  try {
    held.wait({.purpose = WaitFor::kAllMemory});
    held.refuse_in_capture("sleeping");
    for (Heap& heap : pool.heaps()) {
      if (!pool.keeps_pages()) held->idle.release(heap);
    }
    if (held->retired.has_unused()) fail(REPAGE_DRIVER_ERROR, "the driver would not unmap idle pages");
    contents.emplace(held->gpu.context(), keep_contents ? SleepingPool::ranges_to_save(*held, pool)
                                                        : std::pmr::vector<Range>(&held->memory));
    held.unlocked([&] { contents->save(); });
    held.refuse_in_capture("sleeping");
    if (!sleepers_.try_emplace(&pool, *held, pool, std::move(*contents)).first->second.unmap())
      warn("a pool sleeps with some of its pages, which the driver would not unmap");
  } catch (...) {
    if (contents) held.unlocked([&] { contents->discard(); });
    held->pools.set_asleep(pool, false);
    throw;
  }
  // What was given up is for other programs too, so it must not count as room for a cache.
  held->policy.forget_peak();
}

void Sleep::wake(Section& held, const Supply& supply, repage_pool* handle) {
  Waking need(*this, held->pools.pool(handle));
  supply.provide(held, need);
  // The pool is awake, and its minimum is kept from this allocator's other pools whatever comes of this.
  attempt([&] { supply.fill_minimum(held, need.pool()); });
}

Pool& Sleep::pool_at_rest(Section& held, repage_pool* handle) {
  while (held->pools.pool(handle).in_transit()) held.await_errand();
  return held->pools.pool(handle);
}

void Sleep::abandon(Section& held, Pool& pool) {
  if (pool.live())
    fail(REPAGE_ASLEEP, "pool '", pool.name(), "' is asleep with live blocks; wake it or free them first");
  held.refuse_in_capture("destroying a sleeping pool");
  const Transit transit(held, pool);
  held.wait({});
  sleepers_.at(&pool).drop_freed_pages();
  forget(held, pool);
}

// Ends a wake whose pages are mapped, or else unmaps them again.
void Sleep::restore_contents(Section& held, Pool& pool) {
  const Transit transit(held, pool);
  SleepingPool& sleeper = sleepers_.at(&pool);
  try {
    if (const auto parts = sleeper.parts_to_restore(); !parts.empty())
      held.unlocked([&] { sleeper.contents().restore(parts); });
  } catch (...) {
    // Copies that may still be under way keep their pages, and the next wake makes them again.
    attempt([&] {
      held.wait({.purpose = held.capturing() ? WaitFor::kFreedBeforeCapture : WaitFor::kFreedMemory});
      sleeper.unmap();
    });
    throw;
  }
  forget(held, pool);
}

// The pool, which is in transit, is awake when this returns.
void Sleep::forget(Section& held, Pool& pool) {
  HostCopy& contents = sleepers_.at(&pool).contents();
  held.unlocked([&] { contents.discard(); });
  sleepers_.erase(&pool);
  held->usage.set_away(pool, {});
  held->pools.set_asleep(pool, false);
}

}  // namespace repage
