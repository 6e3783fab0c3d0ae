#include "allocator/heap/placement.h"

#include <tuple>

namespace repage {
namespace {

// Compares the placements of one stretch of holes and usable blocks after another. The best placement starts
// where a block starts or ends where one ends, so only those are tried.
class Search {
 public:
  Search(const FreeIndex& usable, size_t size, size_t patience)
      : usable_(usable), size_(size), patience_(patience) {}

  const Placement& best() const { return best_; }

  // With unlimited patience every hole is visited, so each stretch is searched only from its first.
  void visit(Block* hole) {
    Block* first = hole;
    Block* last = hole;
    for (size_t steps = 0; steps < patience_ && in_stretch(first->before()); ++steps) {
      first = first->before();
      if (patience_ == kUnlimited && first->state() == State::kHole) return;
    }
    for (size_t steps = 0; steps < patience_ && in_stretch(last->after()); ++steps) last = last->after();
    const size_t length = last->end() - first->address();
    if (length < size_) return;
    slide<&Block::after>(first, length);
    slide<&Block::before>(last, length);
  }

 private:
  bool in_stretch(const Block* block) const {
    return block->state() == State::kHole || (block->state() == State::kFree && block->home() == &usable_);
  }

  static size_t unmapped(const Block* block) { return block->state() == State::kHole ? block->size() : 0; }

  // Tries a placement from each block's near end, going one way, and keeps sums over the blocks that it
  // touches.
  template <Block* (Block::*kOnward)() const>
  void slide(Block* start, size_t length) {
    constexpr bool kUpward = kOnward == &Block::after;
    Block* far = start;
    size_t covered = far->size();
    size_t missing = unmapped(far);
    for (size_t left = length; left >= size_;) {
      while (covered < size_) {
        far = (far->*kOnward)();
        covered += far->size();
        missing += unmapped(far);
      }
      const size_t needed = missing - (far->state() == State::kHole ? covered - size_ : 0);
      const Score score{needed, length, !kUpward, kUpward ? start->address() : start->end() - size_};
      if (!best_.near || score < score_) {
        score_ = score;
        best_ = {{std::get<Address>(score), size_}, start};
      }
      left -= start->size();
      covered -= start->size();
      missing -= unmapped(start);
      start = (start->*kOnward)();
    }
  }

  using Score = std::tuple<size_t, size_t, bool, Address>;

  const FreeIndex& usable_;
  size_t size_;
  size_t patience_;
  Placement best_;
  Score score_;
};

}  // namespace

Placement choose_placement(const FreeIndex& holes, const FreeIndex& usable, size_t size, size_t patience) {
  Search search(usable, size, patience);
  size_t tried = 0;
  holes.for_each_from_largest([&](Block* hole) { return search.visit(hole), ++tried < patience; });
  // The largest free block saves the most mapping, and the smallest hole that fits wastes the fewest
  // addresses.
  const Block* largest = usable.empty() ? nullptr : usable.largest();
  for (Block* hole :
       {holes.find(size, 1), largest ? largest->before() : nullptr, largest ? largest->after() : nullptr}) {
    if (tried == patience && hole && hole->state() == State::kHole) search.visit(hole);
  }
  return search.best();
}

std::pmr::vector<Gap> gaps_of(const Placement& placement, size_t page_size,
                              std::pmr::memory_resource* memory) {
  std::pmr::vector<Gap> gaps(memory);
  const Range pages = placement.range.widened(page_size);
  for (Block* block = locate(placement.near, placement.range.begin);; block = block->after()) {
    if (block->state() == State::kHole)
      gaps.push_back({block, block->range(), pages.overlap(block->range())});
    if (block->end() >= placement.range.end()) return gaps;
  }
}

}  // namespace repage
