#pragma once

#include "allocator/base/era.h"
#include "allocator/base/units.h"

namespace repage {

class FreeIndex;

enum class State : uint8_t {
  kTaken,  // cut out of free memory for a request, and about to be live
  kLive,
  kPending,  // freed, but streams that were recorded on it may still use it
  kFree,
  kHole,     // nothing is mapped here
  kRetired,  // its pages have moved to another address, but kernels may still use this one
  kRegion    // not a block: it stands for a whole reservation or segment, and anchors the ring of its blocks
};

// What is special about a live or pending block. Any mark sends its free down the slow path.
enum Mark : uint8_t {
  kUsedElsewhere = 1,     // other streams were recorded on it
  kSpilled = 2,           // it lies on host pages
  kExported = 4,          // another process may have mapped it
  kPrefersHost = 8,       // its host pages were asked for
  kOnThreadsStream = 16,  // its stream can be named only by the thread that allocated it
};

// A range of addresses in one state. Anybody may read a block, and only its heap and the heap's own data
// structures change it. A record fills one cache line.
class alignas(64) Block {
 public:
  Address address() const { return address_; }
  size_t size() const { return size_; }
  Address end() const { return address_ + size_; }
  Range range() const { return {address_, size_}; }
  State state() const { return state_; }
  bool is_backed() const {
    return state_ == State::kLive || state_ == State::kPending || state_ == State::kFree;
  }

  // Its neighbours by address. At either end of a region, that is the region's anchor.
  Block* before() const { return before_; }
  Block* after() const { return after_; }
  bool is_whole_region() const { return before_ == after_; }
  // The index that lists it, or will once it is free.
  FreeIndex* home() const { return home_; }

  // Unless it is live: the epoch in which its stream last used it.
  Epoch epoch() const { return epoch_; }
  // While it is live: what the lifetime predictor asked to have kept with it.
  uint64_t tag() const { return epoch_; }
  // While it is live or pending.
  size_t requested() const { return life_.requested; }
  Era era() const { return life_.era; }
  bool has(Mark mark) const { return marks_ & mark; }
  bool has_marks() const { return marks_ != 0; }

 private:
  friend class BlockPool;
  friend class FreeIndex;
  friend class Heap;
  friend class LiveTable;
  friend class Tiling;

  struct Life {
    size_t requested : 48;
    Era era : 16;
  };

  Address address_;
  size_t size_;
  Block* before_;
  Block* after_;
  FreeIndex* home_;
  Block* next_;  // in its bin if it is listed, and in its bucket if it is live
  union {
    Block* previous_;  // in its bin
    Life life_;
  };
  Epoch epoch_ : 48;
  State state_ : 8;
  uint8_t marks_;
};

static_assert(sizeof(Block) == 64);

// The blocks of a region in address order, for a range-based for that leaves them as they are.
class BlocksOf {
 public:
  struct Iterator {
    Block* at;
    Block* operator*() const { return at; }
    void operator++() { at = at->after(); }
    bool operator==(const Iterator&) const = default;
  };

  explicit BlocksOf(Block* region) : region_(region) {}
  Iterator begin() const { return {region_->after()}; }
  Iterator end() const { return {region_}; }

 private:
  Block* region_;
};

// The block that holds `address`, in the same region as `near`. It walks there.
inline Block* locate(Block* near, Address address) noexcept {
  while (address < near->address()) near = near->before();
  while (address >= near->end()) near = near->after();
  return near;
}

}  // namespace repage
