#pragma once

#include "allocator/device/core.h"

namespace repage {

// A request that its stream's cache could not serve at once.
struct Demand {
  Cache* cache;  // of the device tier
  size_t size;   // a multiple of kQuantum
  size_t alignment = kQuantum;
  std::optional<Address> at;  // where it must start, when a buffer grows
  Guess guess{};
  bool capturing = false;  // then nothing is known to have finished, and nothing may be unmapped

  Heap& heap() const { return *cache->heap; }
  Pool& pool() const { return *cache->pool; }
  Lane& lane() const { return *cache->lane; }
  // Whether idle memory may be unmapped now: the stream has finished what was queued before this request, or
  // with separate streams, only memory that the device has been waited for counts as idle.
  bool may_unmap() const { return !capturing && (pool().core->lanes.separate() || lane().settled()); }
  // Any range of this size holds an aligned block.
  size_t span() const { return size + alignment - kQuantum; }
  // A pool's own source may give segments that are aligned to less than kQuantum.
  Range within(Range range) const {
    return {alignment > kQuantum ? round_up(range.begin, alignment) : range.begin, size};
  }
};

// How far to go for memory.
enum class Effort : uint8_t {
  kOrdinary,
  kInsist,  // ask the driver even for more than it says is free: on a GPU that shares the host's memory it
            // errs
  kSpill
};

}  // namespace repage
