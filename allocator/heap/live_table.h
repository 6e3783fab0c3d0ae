#pragma once

#include <memory_resource>
#include <vector>

#include "allocator/heap/block.h"

namespace repage {

// Live blocks by address: a hash table chained through the blocks themselves.
class LiveTable {
 public:
  explicit LiveTable(std::pmr::memory_resource* memory) : buckets_(kFirstSize, nullptr, memory) {}

  size_t size() const { return count_; }
  bool has_room() const { return count_ < room_; }
  // Makes room for one more.
  void reserve();

  void insert(Block* block) noexcept {
    Block*& head = buckets_[index_of(block->address_)];
    block->next_ = head;
    head = block;
    ++count_;
  }

  // The link that points at the block, or that is null if there is none. Valid until the table changes.
  Block** find(Address address) noexcept {
    Block** link = &buckets_[index_of(address)];
    while (*link && (*link)->address_ != address) link = &(*link)->next_;
    return link;
  }

  bool contains(const Block* block) const noexcept {
    const Block* found = buckets_[index_of(block->address_)];
    while (found && found != block) found = found->next_;
    return found != nullptr;
  }

  void remove(Block** link) noexcept {
    *link = (*link)->next_;
    --count_;
  }

 private:
  static constexpr unsigned kFirstBits = 12;
  static constexpr size_t kFirstSize = size_t{1} << kFirstBits;

  // Multiplying by 2^64 over the golden ratio spreads evenly spaced addresses evenly.
  size_t index_of(Address address) const noexcept {
    return (bits(address) / kQuantum * 0x9E3779B97F4A7C15) >> shift_;
  }

  std::pmr::vector<Block*> buckets_;
  unsigned shift_ = 64 - kFirstBits;
  size_t count_ = 0;
  size_t room_ = kFirstSize / 2;
};

}  // namespace repage
