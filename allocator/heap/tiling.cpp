#include "allocator/heap/tiling.h"

namespace repage {

Block* Tiling::open_region(Range range, State state, FreeIndex& home) noexcept {
  Block* region = records_.take();
  *region = Block{};
  region->address_ = range.begin;
  region->size_ = range.size;
  region->state_ = State::kRegion;
  list(insert_between(region, region, range, &home), home, state, 0);
  return region;
}

void Tiling::close_region(Block* region) noexcept {
  assert(region->after_->is_whole_region());
  records_.recycle(unlist(region->after_));
  records_.recycle(region);
}

Block* Tiling::split(Block* block, Address at) noexcept {
  assert(block->address_ < at && at < block->end());
  Block* upper = records_.take();
  *upper = *block;
  upper->address_ = at;
  upper->size_ = block->end() - at;
  upper->before_ = block;
  block->size_ -= upper->size_;
  block->after_->before_ = upper;
  block->after_ = upper;
  return upper;
}

void Tiling::absorb_next(Block* block) noexcept {
  block->size_ += block->after_->size_;
  unlink(block->after_);
}

Block* Tiling::carve(Block* block, Range range) noexcept {
  assert(range.size && block->range().overlap(range).size == range.size);
  FreeIndex* home = unlist(block)->home_;
  if (range.end() < block->end()) home->insert(split(block, range.end()));
  if (range.begin == block->address_) return block;
  Block* piece = split(block, range.begin);
  home->insert(block);
  return piece;
}

Block* Tiling::carve_across(Block* near, Range range) noexcept {
  Block* first = locate(near, range.begin);
  Block* block = carve(first, range.overlap(first->range()));
  while (block->end() < range.end()) {
    carve(block->after_, range.overlap(block->after_->range()));
    absorb_next(block);
  }
  return block;
}

}  // namespace repage
