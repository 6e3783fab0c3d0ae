#pragma once

// What is worth waiting for. A stream may be parked in a collective for long, so nothing is waited for unless
// memory can come of it.

#include "allocator/heap/pool_set.h"
#include "allocator/supply/retired_ranges.h"

namespace repage {

// The stream that has the most to give towards the `lacking` bytes of a request for `taker`, or null if none
// is worth waiting for. Without a taker, any freed byte counts.
Timeline* stream_worth_waiting_for(StreamTracker& streams, PoolSet& pools, const RetiredRanges& retired,
                                   const Cache* taker, size_t lacking, std::pmr::memory_resource* memory);

// Whether some memory can be had only by waiting for the whole device: that of destroyed graph pools, of
// separate streams, and of streams that cannot be fenced.
bool device_wait_would_help(const StreamTracker& streams, PoolSet& pools, const RetiredRanges& retired);

}  // namespace repage
