#pragma once

#include <optional>

#include "allocator/heap/pool.h"
#include "allocator/policy/lifetime_predictor.h"

namespace repage {

// How far a miss looks for free memory, and for a place.
enum class Reach : uint8_t {
  kNear,       // no further than what it moves is worth. It may overlook something, and grow instead
  kEverywhere  // when the card is full
};

// A request that its stream's cache could not serve at once.
struct Miss {
  Cache* cache;  // the block lies wholly on its tier
  size_t size;   // a multiple of kQuantum
  size_t alignment = kQuantum;
  std::optional<Address> at{};  // where it must start, when a buffer grows
  Prediction prediction{};
  bool capturing = false;  // then nothing is known to have finished, and nothing may be unmapped
  Epoch began = 0;         // on its stream
  Reach reach = Reach::kNear;
  bool adds = false;  // to its pool's memory, so what the pool has is of no use

  Heap& heap() const { return cache->heap(); }
  Pool& pool() const { return pool_of(heap()); }
  Timeline& timeline() const { return cache->timeline(); }
  Tier tier() const { return cache->tier(); }
  // Any range of this size holds an aligned block.
  size_t span() const { return size + alignment - kQuantum; }
  // The block's place in a range of span() bytes. A custom allocator's segments may be aligned to less than
  // kQuantum.
  Range within(Range range) const {
    return {alignment > kQuantum ? round_up(range.begin, alignment) : range.begin, size};
  }
};

// How far to go for memory.
enum class Effort : uint8_t {
  kOrdinary,
  kIntoHeadroom,  // take what is lacking from the automatic headroom
  kInsist  // ask the driver for more than it says is free: on a GPU that shares the host's memory, it errs
};

}  // namespace repage
