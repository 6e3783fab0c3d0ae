#pragma once

// Learning what the streams have finished, and acting on it. Everything here runs inside a DriverScope.
// `caller` is the lane of the stream that the current call named, or null.

#include "allocator/device/core.h"

namespace repage {

// While this is true, nothing else in this file may be called, and nothing may be unmapped.
bool capture_under_way(Core& core, Lane* caller);
// Throws REPAGE_CAPTURING, saying that `what` is not possible.
void refuse_in_capture(Core& core, Lane* caller, const char* what);

// Fences the streams that have freed something, sees which fences have passed, and makes use of that: pending
// blocks become free, stale addresses are unmapped, and what is dead and empty is forgotten. Never waits.
void collect(Core& core, Lane* caller);
// The part of collect() that concerns pending blocks.
void collect_pending(Core& core);

// Waits for the stream that has the most to give towards the `lacking` bytes of a request for `taker`, and
// collects. Returns false if no stream is worth waiting for. Without a taker, any freed byte counts.
bool wait_for_a_stream(Core& core, Cache* taker, size_t lacking);
void wait_for_stream(Core& core, Lane& lane);
// Whether some memory can only be had by waiting for the whole device: that of dead graph pools, of
// separate streams, and of streams that cannot be fenced.
bool device_wait_would_help(Core& core);
// It unmaps afterwards, so ask capture_under_way() with no caller first.
void wait_for_device(Core& core, Lane* caller);

// Gives a free block whose stream has passed it to another cache of its heap. Returns the block, perhaps
// joined.
Block* adopt(Core& core, Block* block, Cache& cache) noexcept;
// The same for all such blocks of the cache's heap and tier. Returns whether there were any.
bool adopt_all(Core& core, Cache& cache) noexcept;

}  // namespace repage
