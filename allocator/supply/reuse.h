#pragma once

// Serving a request from free blocks that are already in place. None of this calls the driver. Each function
// returns a taken block, or null.

#include "allocator/heap/pool_set.h"
#include "allocator/policy/splinters.h"
#include "allocator/supply/miss.h"

namespace repage {

// Takes `size` bytes from the cache in which `best` fits them best, where the prediction says. Takes one
// record.
inline Block* take_as_predicted(Block* best, size_t size, const Prediction& prediction) noexcept {
  if (size > kLargestSmallBlock && size < Tuning::kMediumBlock) best = place_for_medium_block(best, size);
  // A plain segment can go only whole, so a large one is best left empty.
  if (prediction.transient && pool_of(best).paged() && !fills_gap_before_a_result(best, size) &&
      best->home()->largest()->size() > best->size())
    best = best->home()->largest();
  return heap_of(best).take_front(best, size);
}

// From the stream's own free blocks.
Block* take_own(const Miss& miss);
// From free blocks that other streams have finished with. `unowned` is the timeline of memory that no stream
// has used. A miss that looks only near looks at that and at `donors`.
Block* take_unused(const Miss& miss, const Timeline& unowned, std::span<const Cache* const> donors);
// From all the free blocks of the miss's tier that its stream may use.
Block* take_best_of_tier(const Miss& miss);
// From the pools that lend their free blocks to the default pool. The block stays in its pool.
Block* borrow(const Miss& miss, PoolSet& pools);
// Exactly `range`, which must be free memory of `pool` that `timeline` may use. Throws if it is not.
Block* take_at(Range range, Pool& pool, Timeline& timeline, PoolSet& pools);

}  // namespace repage
