#pragma once

// When the handles of a free block move away, its ends stay behind, because they share a handle with the live
// blocks on either side. Such an end is a *splinter*: free, smaller than a handle, and beside unmapped
// addresses. These functions keep lasting blocks out of splinters, where each would keep a handle to itself.

#include "allocator/heap/free_index.h"
#include "allocator/policy/tuning.h"

namespace repage {

inline bool is_unmapped(const Block* block) {
  return block->state() == State::kHole || block->state() == State::kRetired;
}

inline bool is_live_and_under(const Block* block, size_t size) {
  return block->state() == State::kLive && block->size() < size;
}

inline bool can_pin_a_handle(const Block* block) {
  return is_live_and_under(block, Tuning::kSplinteringBlock);
}

// The free block that a medium request should take, where `best` fits it best. In the splinter after a large
// block, it would keep that handle to itself once the large one is gone. After other medium blocks it shares.
inline Block* place_for_medium_block(Block* best, size_t size) noexcept {
  const auto would_be_alone = [](const Block* free) {
    return is_unmapped(free->after()) && !is_live_and_under(free->before(), Tuning::kMediumBlock);
  };
  if (!would_be_alone(best)) return best;
  size_t tried = 0;
  best->home()->for_each_while(size, [&](Block* free) {
    if (would_be_alone(free)) return ++tried < Tuning::kPlacesForMediumBlock;
    best = free;
    return false;
  });
  return best;
}

// Whether a request fills the free block, and a smaller live one follows. That is the gap which a loop's
// temporary left before a result. If the temporary went elsewhere each time, the results would follow it and
// scatter.
inline bool fills_gap_before_a_result(const Block* free, size_t size) {
  return free->size() < size + Tuning::kMediumBlock && can_pin_a_handle(free->after());
}

}  // namespace repage
