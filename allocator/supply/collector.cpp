#include "allocator/supply/collector.h"

namespace repage {

void Collector::collect(const Timeline* caller) {
  streams_.catch_up(caller);
  use_progress(caller);
  paid_ = 0;
}

bool Collector::collect_for_miss(Timeline& caller, size_t size) {
  if (pay_towards_survey(size)) return collect(&caller), true;
  streams_.catch_up_on(caller);
  streams_.catch_up_on_deferred_frees(&caller);
  finish_deferred_frees();
  retired_.unmap_unused();
  return false;
}

bool Collector::pay_towards_survey(size_t size) {
  paid_ += Tuning::kLooksPerMiss + size / Tuning::kBytesPerLook;
  return paid_ >= streams_.size() + pools_.heap_count();
}

void Collector::collect_pending() {
  streams_.catch_up_on_deferred_frees(nullptr);
  finish_deferred_frees();
}

void Collector::sweep(const Timeline* caller) {
  idle_.forget_donors();  // caches are about to go
  pools_.sweep([this](Heap& heap) { idle_.release_addresses(heap); },
               [this](Pool& pool) { return wind_down(pool); });
  for (auto next = streams_.begin(); next != streams_.end();) {
    const auto timeline = next++;
    if (&*timeline != caller && StreamTracker::is_disposable(*timeline) &&
        pools_.drop_caches(*timeline, streams_.unowned()))
      streams_.erase(timeline);
  }
  orphaned_bytes_ = pools_.orphaned_bytes();
  idle_.find_donors();
}

void Collector::finish_deferred_frees() {
  const auto reuse = [](BlockKey key) {
    auto* block = static_cast<Block*>(key);
    heap_of(block).make_free(block);
  };
  streams_.finish_deferred_frees(reuse, [](BlockKey key) {
    const Pool& pool = pool_of(static_cast<const Block*>(key));
    return pool.serves_a_graph() && !pool.asleep();
  });
}

void Collector::use_progress(const Timeline* caller) {
  finish_deferred_frees();
  retired_.unmap_unused();
  sweep(caller);
}

// Releases what a destroyed pool no longer uses. Returns whether nothing is left of it.
bool Collector::wind_down(Pool& pool) {
  for (Heap& heap : pool.heaps()) {
    for (const Tier tier : {Tier::kDevice, Tier::kHost}) {
      if (heap.caches().size() > 1) heap.adopt_unused(heap.cache_for(streams_.unowned(), tier));
    }
    idle_.release(heap);
    idle_.release_addresses(heap);
  }
  if (pool.has_regions()) return false;
  segments_.defer_finish(pool.source());
  return true;
}

}  // namespace repage
