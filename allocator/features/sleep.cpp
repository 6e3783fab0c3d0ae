#include "allocator/features/sleep.h"

#include <utility>

#include "allocator/base/error.h"
#include "allocator/base/host_memory.h"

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

// The `spill` setting does not bound these pages: a job may need all of that while another model sleeps.
void borrow_host_pages(Section& held, const Pool& pool, size_t bytes) {
  HostStock& stock = held->stock;
  const size_t lacking = stock.lend(&pool, bytes);
  bool has_host_pages = false;
  if (lacking) attempt([&] { has_host_pages = held->gpu.host_pages(true).kind.has_value(); });
  if (!has_host_pages) return;
  const size_t spare = round_down(HostMemory::read(held->gpu.host_node()).spare(), held->gpu.page_size());
  HostStock::Slabs slabs = stock.plan(std::min(lacking, spare), Tuning::kLargestSlab);
  held.unlocked([&] { stock.create(slabs); });
  stock.lend_new(&pool, slabs);
  if (!held.capturing()) stock.release_unwanted();
}

void find_host_memory(Section& held, const Pool& pool, HostCopy& contents) {
  if (!contents.size()) return;
  borrow_host_pages(held, pool, contents.size());
  contents.use_pages(held->stock.lent_to(&pool));
  held.unlocked([&] { contents.open(); });
}

// Each batch is unmapped while the next is copied.
void save_and_unmap(Section& held, SleepingPool& sleeper) {
  SleepingPool::Batch batch = sleeper.first_batch();
  held.unlocked([&] { sleeper.start_saving(batch); });
  while (!batch.empty()) {
    const SleepingPool::Batch next = sleeper.batch_after(batch);
    held.unlocked([&] {
      sleeper.finish_saving(batch);
      sleeper.start_saving(next);
    });
    held.refuse_in_capture("sleeping");
    sleeper.unmap(std::exchange(batch, next));
  }
}

// Each batch is mapped while those before it are copied. The lock is held until all are mapped, so that no
// other request takes their room. Returns false if the card is full.
bool map_and_restore(Section& held, SleepingPool& sleeper) {
  HostCopy& contents = sleeper.contents();
  for (auto batch = sleeper.first_batch(); !batch.empty(); batch = sleeper.batch_after(batch)) {
    if (!sleeper.map(batch)) return false;
    if (!contents.copies_block()) sleeper.start_restoring(batch);
  }
  sleeper.recount();
  held.unlocked([&] {
    if (contents.copies_block()) sleeper.start_restoring(sleeper.all());
    contents.finish();
  });
  return true;
}

// If the copies cannot be waited for, they keep their pages, and the next wake makes them again.
void undo_wake(Section& held, SleepingPool& sleeper) noexcept {
  attempt([&] {
    HostCopy& contents = sleeper.contents();
    if (contents.is_busy() && !attempt([&] { held.unlocked([&] { contents.finish(); }); }))
      held.wait({.purpose = held.capturing() ? WaitFor::kFreedBeforeCapture : WaitFor::kFreedMemory});
    sleeper.unmap(sleeper.all());
  });
  sleeper.recount();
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
    if (!held->make_room(pool, terms_.bytes, effort)) return Step::kShort;
    // A card that is known to be too full should not be filled and copied to before it says so.
    if (effort == Effort::kInsist && !sleeper.could_map()) return Step::kShort;
    return sleep_.bring_back(held, pool) ? Step::kMet : Step::kShort;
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
  SleepingPool* sleeper = nullptr;
  try {
    held.wait({.purpose = WaitFor::kAllMemory});
    held.refuse_in_capture("sleeping");
    for (Heap& heap : pool.heaps()) {
      if (!pool.keeps_pages()) held->idle.release(heap);
    }
    if (held->retired.has_unused()) fail(REPAGE_DRIVER_ERROR, "the driver would not unmap idle pages");
    sleeper = &sleepers_.try_emplace(&pool, *held, pool, keep_contents).first->second;
    find_host_memory(held, pool, sleeper->contents());
    save_and_unmap(held, *sleeper);
  } catch (...) {
    // Once a page has gone there is no way back: another program may have it.
    if (!sleeper || sleeper->has_all_pages()) {
      sleeper ? forget(held, pool) : held->pools.set_asleep(pool, false);
      throw;
    }
  }
  sleeper->recount();
  if (sleeper->has_pages())
    warn("a pool sleeps with some of its pages, since the driver failed or a capture began");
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

// Wakes the pool, or else leaves it asleep with its contents. Returns false if the card is full.
bool Sleep::bring_back(Section& held, Pool& pool) {
  const Transit transit(held, pool);
  SleepingPool& sleeper = sleepers_.at(&pool);
  bool fits = false;
  try {
    fits = map_and_restore(held, sleeper);
  } catch (...) {
    undo_wake(held, sleeper);
    throw;
  }
  fits ? forget(held, pool) : undo_wake(held, sleeper);
  return fits;
}

// The pool, which is in transit, is awake when this returns.
void Sleep::forget(Section& held, Pool& pool) {
  HostCopy& contents = sleepers_.at(&pool).contents();
  const bool finished = held.unlocked([&] { return contents.discard(); });
  held->stock.take_back(&pool, finished);
  sleepers_.erase(&pool);
  held->usage.set_away(pool, {});
  held->pools.set_asleep(pool, false);
}

}  // namespace repage
