#pragma once

#include <array>
#include <bit>

#include "allocator/heap/block.h"

namespace repage {

// Free blocks by size, in constant time: 32 bins for each power of two, found through two levels of bitmaps.
class FreeIndex {
 public:
  FreeIndex() = default;
  FreeIndex(const FreeIndex&) = delete;
  FreeIndex& operator=(const FreeIndex&) = delete;

  bool empty() const { return levels_ == 0; }

  size_t bytes() const { return bytes_; }

  void insert(Block* block) noexcept {
    bytes_ += block->size_;
    link(block, bin_of(block->size_));
  }
  void remove(Block* block) noexcept {
    bytes_ -= block->size_;
    unlink(block, bin_of(block->size_));
  }

  // Changes the size of a listed block.
  void resize(Block* block, size_t size) noexcept {
    const unsigned from = bin_of(block->size_);
    const unsigned to = bin_of(size);
    bytes_ += size - block->size_;
    block->size_ = size;
    if (from == to) return;
    unlink(block, from);
    link(block, to);
  }

  // The smallest block that fits, and the lowest among equals. It looks at no more than `patience` blocks of
  // a bin.
  Block* find(size_t size, size_t patience) const noexcept {
    const unsigned own = bin_of(size);
    if (Block* block = best_in(own, size, patience)) return block;
    const unsigned larger = first_bin_from(own + 1);
    return larger == kBins ? nullptr : best_in(larger, size, patience);
  }

  // One of the largest blocks. There must be one.
  Block* largest() const noexcept {
    const unsigned level = 63 - __builtin_clzll(levels_);
    return heads_[level * kFine + 31 - __builtin_clz(bins_[level])];
  }

  // Visits the blocks of at least `size`, roughly smallest first. The visitor may remove the one it is given.
  template <class Visit>
  void for_each(size_t size, Visit&& visit) const {
    for_each_while(size, [&visit](Block* block) { return visit(block), true; });
  }

  // The same, for as long as the visitor returns true.
  template <class Visit>
  void for_each_while(size_t size, Visit&& visit) const {
    for (unsigned bin = first_bin_from(bin_of(size)); bin != kBins; bin = first_bin_from(bin + 1)) {
      for (Block *block = heads_[bin], *next = nullptr; block; block = next) {
        next = block->next_;
        if (block->size_ >= size && !visit(block)) return;
      }
    }
  }

  // Visits blocks, roughly largest first, for as long as the visitor returns true.
  template <class Visit>
  void for_each_from_largest(Visit&& visit) const {
    for (uint64_t levels = levels_; levels; levels ^= std::bit_floor(levels)) {
      const unsigned level = std::bit_width(levels) - 1;
      for (uint32_t bins = bins_[level]; bins; bins ^= std::bit_floor(bins)) {
        for (Block* block = heads_[level * kFine + std::bit_width(bins) - 1]; block; block = block->next_) {
          if (!visit(block)) return;
        }
      }
    }
  }

  // Checks the links and bitmaps, and returns the number of blocks.
  size_t validate() const;

  // Blocks are smaller than this.
  static constexpr size_t kSizeBound = size_t{1} << 44;
  // No request or reservation is larger than this.
  static constexpr size_t kLargestRequest = kSizeBound / 2;

 private:
  static constexpr unsigned kFineBits = 5;
  static constexpr unsigned kFine = 1U << kFineBits;
  static constexpr unsigned kLevels = std::bit_width(kSizeBound / kQuantum) - kFineBits;
  static constexpr unsigned kBins = kLevels * kFine;

  static unsigned bin_of(size_t size) noexcept {
    const size_t quanta = size / kQuantum;
    const unsigned shift = 63 - __builtin_clzll(quanta | kFine) - kFineBits;
    return (shift << kFineBits) + static_cast<unsigned>(quanta >> shift);
  }

  unsigned first_bin_from(unsigned bin) const noexcept {
    const unsigned level = bin / kFine;
    if (const uint32_t rest = bins_[level] >> (bin % kFine)) return bin + std::countr_zero(rest);
    const uint64_t higher = levels_ >> level >> 1;
    if (!higher) return kBins;
    const unsigned found = level + 1 + std::countr_zero(higher);
    return found * kFine + __builtin_ctz(bins_[found]);
  }

  Block* best_in(unsigned bin, size_t size, size_t patience) const noexcept {
    Block* best = nullptr;
    for (Block* block = heads_[bin]; block && patience; block = block->next_, --patience) {
      if (block->size_ < size) continue;
      if (!best || block->size_ < best->size_ ||
          (block->size_ == best->size_ && block->address_ < best->address_)) {
        best = block;
      }
      // Small blocks come and go too often to shop around for an address.
      if (size <= kLargestSmallBlock && block->size_ == size) break;
    }
    return best;
  }

  void link(Block* block, unsigned bin) noexcept {
    Block* head = heads_[bin];
    block->next_ = head;
    block->previous_ = nullptr;
    heads_[bin] = block;
    if (head) {
      head->previous_ = block;
    } else {
      bins_[bin / kFine] |= 1U << (bin % kFine);
      levels_ |= uint64_t{1} << (bin / kFine);
    }
  }

  void unlink(Block* block, unsigned bin) noexcept {
    Block* next = block->next_;
    Block* previous = block->previous_;
    if (next) next->previous_ = previous;
    if (previous) {
      previous->next_ = next;
      return;
    }
    heads_[bin] = next;
    if (next) return;
    bins_[bin / kFine] &= ~(1U << (bin % kFine));
    if (!bins_[bin / kFine]) levels_ &= ~(uint64_t{1} << (bin / kFine));
  }

  uint64_t levels_ = 0;
  size_t bytes_ = 0;
  std::array<uint32_t, kLevels + 1> bins_{};  // the last stays 0, for a search that starts past the end
  std::array<Block*, kBins> heads_{};
};

}  // namespace repage
