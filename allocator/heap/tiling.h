#pragma once

#include "allocator/heap/block_pool.h"
#include "allocator/heap/free_index.h"

namespace repage {

// Cutting and joining the blocks of a region. They form a ring through the region's anchor, in address order.
//
// A block is *listed* while it is in its home index, as free blocks and holes are. Nothing here allocates:
// each cut takes a record that the caller has reserved.
class Tiling {
 public:
  explicit Tiling(BlockPool& records) : records_(records) {}

  // A region of one listed block. Takes two records.
  Block* open_region(Range range, State state, FreeIndex& home) noexcept;
  // Forgets a region of one listed block.
  void close_region(Block* region) noexcept;

  // Cuts an unlisted block in two and returns the upper part. Takes one record.
  Block* split(Block* block, Address at) noexcept;
  // Extends an unlisted block over the unlisted one after it.
  void absorb_next(Block* block) noexcept;
  // Takes `range` out of a listed block, as an unlisted one. If anything remains below it, `block` still
  // stands for that. Takes up to two records.
  Block* carve(Block* block, Range range) noexcept;
  // The same for a range that may span several listed blocks around `near`.
  Block* carve_across(Block* near, Range range) noexcept;

  // carve() for the first `size` bytes: the hot path of allocation. Takes up to one record.
  Block* carve_front(Block* block, size_t size) noexcept {
    if (block->size_ == size) return unlist(block);
    Block* front = insert_between(block->before_, block, {block->address_, size}, block->home_);
    block->address_ = block->address_ + size;
    block->home_->resize(block, block->size_ - size);
    return front;
  }

  // Lists an unlisted block in `home` as free or as a hole, joined with neighbours that are the same. The
  // result carries the latest of their epochs. The hot path of freeing.
  Block* list(Block* block, FreeIndex& home, State state, Epoch epoch) noexcept {
    Block* before = block->before_;
    Block* after = block->after_;
    const bool joins_before = before->state_ == state && before->home_ == &home;
    const bool joins_after = after->state_ == state && after->home_ == &home;
    if (!joins_before && !joins_after) {
      block->home_ = &home;
      block->state_ = state;
      block->epoch_ = epoch;
      home.insert(block);
      return block;
    }
    size_t added = block->size_;
    Block* joined = joins_after ? after : before;
    if (joins_after && joins_before) {
      added += before->size_;
      epoch = std::max<Epoch>(epoch, before->epoch_);
      home.remove(before);
      unlink(before);
    }
    unlink(block);
    if (joins_after) joined->address_ = joined->address_ - added;
    if (epoch > joined->epoch_) joined->epoch_ = epoch;
    home.resize(joined, joined->size_ + added);
    return joined;
  }

  static Block* unlist(Block* block) noexcept {
    block->home_->remove(block);
    return block;
  }

 private:
  Block* insert_between(Block* before, Block* after, Range range, FreeIndex* home) noexcept {
    Block* block = records_.take();
    block->address_ = range.begin;
    block->size_ = range.size;
    block->home_ = home;
    block->before_ = before;
    block->after_ = after;
    before->after_ = after->before_ = block;
    return block;
  }

  void unlink(Block* block) noexcept {
    block->before_->after_ = block->after_;
    block->after_->before_ = block->before_;
    records_.recycle(block);
  }

  BlockPool& records_;
};

}  // namespace repage
