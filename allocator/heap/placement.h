#pragma once

#include <memory_resource>
#include <vector>

#include "allocator/heap/free_index.h"

namespace repage {

// A place for a request that no free block fits: a range made of holes and of one index's free blocks.
struct Placement {
  Range range;
  Block* near = nullptr;  // a block that it touches; null if there is no such place
};

// The whole pages that a placement needs from one hole.
struct Gap {
  Block* hole;
  Range extent;  // of the hole
  Range range;
};

// The place that needs the fewest unmapped bytes, and among equals the one in the shortest stretch.
// It looks around about `patience` holes, and as many blocks from each; kUnlimited finds the best of all.
Placement choose_placement(const FreeIndex& holes, const FreeIndex& usable, size_t size, size_t patience);

// In address order.
std::pmr::vector<Gap> gaps_of(const Placement& placement, size_t page_size,
                              std::pmr::memory_resource* memory);

}  // namespace repage
