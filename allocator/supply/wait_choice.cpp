#include "allocator/supply/wait_choice.h"

namespace repage {
namespace {

// Visits the free blocks that would be anybody's, if their streams had passed them.
template <class Visit>
void for_each_block_in_use(PoolSet& pools, Visit&& visit) {
  pools.for_each_heap([&](const Pool& pool, const Heap& heap) {
    for (const Cache& cache : heap.caches()) {
      const bool is_inherited = pool.outlives_streams() && !cache.timeline().is_open();
      if ((pool.keeps_pages() && !pool.releases_when_short() && !is_inherited) || cache.timeline().settled())
        continue;
      cache.for_each(0, [&](const Block* block) {
        if (!is_unused(block)) visit(block);
      });
    }
  });
}

bool awaits_draining(const Pool& pool) { return !pool.is_open() && pool.keeps_pages(); }

}  // namespace

Timeline* stream_worth_waiting_for(StreamTracker& streams, PoolSet& pools, const RetiredRanges& retired,
                                   const Cache* taker, size_t lacking, std::pmr::memory_resource* memory) {
  // By stream, the bytes that become usable when its last fence completes.
  std::pmr::unordered_map<const Timeline*, size_t> gain(memory);
  streams.for_each_deferred_use([&](const RecordedUse& use) {
    const auto* block = static_cast<const Block*>(use.block);
    const bool usable = !taker || !streams.separate() || block->home() == taker;
    if (usable && use.user->has_fence_for(use.epoch)) gain[use.user] += block->size();
  });
  if (!streams.separate()) {
    const auto count = [&](const Block* block) {
      if (!is_unused(block) && timeline_of(block).has_fence_for(block->epoch()))
        gain[&timeline_of(block)] += block->size();
    };
    for_each_block_in_use(pools, count);
    std::ranges::for_each(retired.awaiting_streams(), count);
  }

  Timeline* chosen = nullptr;
  for (Timeline& timeline : streams) {
    if (gain[&timeline] > gain[chosen]) chosen = &timeline;
  }
  // The request's own stream comes first if it has enough, since its work has to finish before the new block
  // is used anyway. It comes last if it has nothing: until it has finished, idle handles of the wrong size
  // cannot be released.
  if (Timeline* own = taker ? &taker->timeline() : nullptr; own && own->has_fence()) {
    if (gain[own] >= std::max<size_t>(lacking, 1) || (!chosen && !streams.separate())) chosen = own;
  }
  // With separate streams, one device wait frees far more than several streams that each have too little.
  return streams.separate() && gain[chosen] < lacking ? nullptr : chosen;
}

bool device_wait_would_help(const StreamTracker& streams, PoolSet& pools, const RetiredRanges& retired) {
  if (std::ranges::any_of(pools, awaits_draining) || streams.has_deferred_frees() || !retired.empty() ||
      streams.device_waits_under_way())
    return true;
  bool found = false;
  for_each_block_in_use(pools, [&found](const Block* /*block*/) { found = true; });
  return found;
}

}  // namespace repage
