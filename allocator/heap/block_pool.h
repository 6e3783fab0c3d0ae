#pragma once

#include <array>
#include <cassert>
#include <forward_list>
#include <memory_resource>

#include "allocator/heap/block.h"

namespace repage {

// The supply of Block records. An operation reserves all that it may need first, so that it cannot fail
// halfway.
class BlockPool {
 public:
  explicit BlockPool(std::pmr::memory_resource* memory) : slabs_(memory) {}

  bool has(size_t count) const { return spare_count_ >= count; }
  void reserve(size_t count) {
    while (!has(count)) {
      for (Block& block : slabs_.emplace_front()) recycle(&block);
    }
  }

  // Uninitialised.
  Block* take() noexcept {
    assert(spare_);
    Block* block = spare_;
    spare_ = block->next_;
    --spare_count_;
    return block;
  }

  void recycle(Block* block) noexcept {
    block->next_ = spare_;
    spare_ = block;
    ++spare_count_;
  }

 private:
  std::pmr::forward_list<std::array<Block, 127>> slabs_;  // 8 KiB each, with the link
  Block* spare_ = nullptr;
  size_t spare_count_ = 0;
};

}  // namespace repage
