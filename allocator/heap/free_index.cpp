#include "allocator/heap/free_index.h"

#include "allocator/base/error.h"

namespace repage {

size_t FreeIndex::validate() const {
  size_t count = 0, bytes = 0;
  for (unsigned level = 0; level < kLevels; ++level) {
    require((bins_[level] != 0) == ((levels_ >> level & 1) != 0), "the level bitmap matches the bins");
  }
  for (unsigned bin = first_bin_from(0); bin != kBins; bin = first_bin_from(bin + 1)) {
    require(heads_[bin] != nullptr, "a marked bin has a block");
    const Block* previous = nullptr;
    for (const Block* block = heads_[bin]; block; previous = block, block = block->next_, ++count) {
      bytes += block->size_;
      require(block->previous_ == previous, "a bin's links agree");
      require(block->home_ == this && bin_of(block->size_) == bin, "a block is listed where it belongs");
      require(block->state_ == State::kFree || block->state_ == State::kHole,
              "only unused blocks are listed");
    }
  }
  require(bytes == bytes_, "an index counts its bytes");
  return count;
}

}  // namespace repage
