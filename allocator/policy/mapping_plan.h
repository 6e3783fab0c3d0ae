#pragma once

#include <span>

#include "allocator/backing/piece.h"
#include "allocator/heap/placement.h"

namespace repage {

// A handle that lies wholly in a free block.
struct IdleHandle {
  Block* block;
  Range range;
  bool releasable;  // now, and its memory would really come back
  bool movable = true;
};

// Lines every `step` bytes from `origin`, the start of a reservation. A handle normally fills the cell
// between two.
struct Grid {
  Address origin;
  size_t step;

  Address line_at_or_below(Address address) const { return address - (address - origin) % step; }
  Address line_above(Address address) const { return line_at_or_below(address) + step; }
};

// How many new bytes a plan may ask the driver for.
struct Allowance {
  size_t freely = 0;    // in preference to moving pages
  size_t at_most = 0;   // when moving is not enough
  size_t headroom = 0;  // beyond that, and left free by choice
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

// The bytes of the cells that `gaps` touch, as far as those are unmapped.
size_t bytes_on_grid(std::span<const Gap> gaps, const Grid& grid);

// The usual plan: one device handle for each cell. `idle` is in the order in which handles should be taken.
MappingPlan plan_on_grid(std::span<const Gap> gaps, std::span<const IdleHandle> idle, const Grid& grid,
                         const Allowance& allowance, std::pmr::memory_resource* memory);

// The plan for the last few pages of a card, and for host pages: it maps no more than it must, and uses idle
// handles of any size where they fit. New handles are of at most `largest` bytes, and `may_create` in all.
MappingPlan plan_exactly(std::span<const Gap> gaps, std::span<const IdleHandle> idle, Tier tier,
                         size_t largest, size_t may_create, std::pmr::memory_resource* memory);

}  // namespace repage
