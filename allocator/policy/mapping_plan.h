#pragma once

#include <span>

#include "allocator/backing/piece.h"
#include "allocator/heap/placement.h"

namespace repage {

// A handle that lies wholly in a free block.
struct IdleHandle {
  Block* block;
  Range range;
  Tier tier;
  bool releasable;  // now, and its memory would really come back
};

struct HandleSizes {
  size_t smallest;  // growth is rounded up to this, while memory is free to take
  size_t largest;   // to create
  size_t largest_reused;
  size_t undersize_merged;  // see Tuning; 0: never
};

// How many new bytes a plan may ask the driver for.
struct Allowance {
  size_t freely = 0;   // in preference to moving pages
  size_t at_most = 0;  // when moving is not enough
  bool spill = false;
  size_t host = 0;
};

// Which handles are to back the unmapped parts of a placement.
struct MappingPlan {
  explicit MappingPlan(std::pmr::memory_resource* memory) : pieces(memory), taken(memory) {}

  enum class Verdict : uint8_t {
    kReady,         // map `pieces`, which use the handles in `taken`
    kReleaseFirst,  // `taken` have the wrong sizes: release them, and plan again with their memory
    kImpossible
  } verdict = Verdict::kImpossible;
  // In address order. Those at the ends may reach past the gaps, within the holes.
  std::pmr::vector<Piece> pieces;
  std::pmr::vector<IdleHandle> taken;
};

// Decides which handles back `gaps`. `idle` is in the order in which handles should be taken.
MappingPlan plan_mapping(std::span<const Gap> gaps, std::span<const IdleHandle> idle,
                         const HandleSizes& sizes, const Allowance& allowance,
                         std::pmr::memory_resource* memory);

}  // namespace repage
