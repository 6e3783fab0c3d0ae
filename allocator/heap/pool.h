#pragma once

#include <atomic>
#include <string>

#include "allocator/backing/segment_store.h"
#include "allocator/heap/heap.h"

namespace repage {

// A set of heaps with a budget: one for small blocks, one for large ones, and one for each growable buffer.
// Only PoolSet changes a pool's own state.
class Pool : public PoolAccount {
 public:
  // A pool is open until the program destroys it. Its blocks stay valid after that, and a graph may still be
  // replaying over its free ones. It is drained once the device has been waited for, and goes when it is
  // empty.
  enum class Life : uint8_t { kOpen, kDestroyed, kDrained };

  Pool(const repage_fw_pool_options& options, bool paged, std::pmr::memory_resource* memory)
      : PoolAccount({options.key[0], options.key[1]}, paged),
        options_(options),
        name_(memory),
        heaps_(memory),
        spare_heaps_(memory) {}

  // Unique in the process, so that neither a destroyed pool's handle nor another allocator's is accepted.
  repage_pool* handle() const { return handle_; }
  std::string_view name() const { return name_; }
  repage_pool_kind kind() const { return options_.kind; }
  bool is_open() const { return life_ == Life::kOpen; }
  // Whether a thread is putting it to sleep or waking it, without the allocator's lock. It counts as asleep.
  bool in_transit() const { return in_transit_; }
  // Whether its free blocks stay with their streams and keep their memory, as a graph's addresses must.
  bool keeps_pages() const { return kind() != REPAGE_POOL_SHARED && life_ != Life::kDrained; }
  // Whether its idle memory may go to other pools, or back to the driver.
  bool gives_memory_away() const { return !keeps_pages() && !asleep(); }
  // Whether a graph may have captured addresses while it was open.
  bool serves_a_graph() const { return is_open() && (captured_ || kind() == REPAGE_POOL_GRAPH); }
  // Whether the free blocks of a stream that is gone may go to others. A graph may still replay over them.
  bool outlives_streams() const { return !keeps_pages() || watches_for_captures(); }
  // Such a pool takes no cache hit, since a hit would not notice the first capture.
  bool watches_for_captures() const {
    return kind() == REPAGE_POOL_PLAIN && !captured_ && !has_custom_allocator();
  }
  bool has_custom_allocator() const { return options_.allocate != nullptr; }
  // Whether the program chose that allocator, which then need not be cudaMalloc.
  bool has_programs_allocator() const { return has_custom_allocator() && !options_.replaceable; }
  const SegmentSource& source() const { return options_; }
  // These two are PyTorch's MemPool options; see repage_fw_pool_flag.
  bool no_split() const { return no_split_; }
  bool lends_when_short() const { return use_on_oom_; }
  // Whether its wholly free segments may go when one of its own requests finds the card full.
  bool releases_when_short() const { return release_on_oom_ && is_open() && !paged(); }

  std::pmr::list<Heap>& heaps() { return heaps_; }
  const std::pmr::list<Heap>& heaps() const { return heaps_; }
  Heap& small_heap() { return heaps_.front(); }
  Heap& large_heap() { return *std::next(heaps_.begin()); }
  Heap& heap_for(size_t size) { return size > kLargestSmallBlock ? large_heap() : small_heap(); }
  bool has_regions() const {
    return std::ranges::any_of(heaps_, [](const Heap& heap) { return !heap.regions().empty(); });
  }

  // Throws REPAGE_ASLEEP.
  void refuse_if_asleep() const;

 private:
  friend class PoolSet;

  repage_pool* handle_ = nullptr;
  Life life_ = Life::kOpen;
  uint64_t destruction_ = 0;  // its number among the destroyed pools
  bool in_transit_ = false;
  bool captured_ = false;
  bool no_split_ = false;
  bool use_on_oom_ = false;
  bool release_on_oom_ = false;
  unsigned routes_ = 0;
  size_t buffers_ = 0;
  size_t requests_ = 0;  // under way; they let go of the lock around callbacks, which may destroy the pool
  repage_fw_pool_options options_;
  std::pmr::string name_;
  std::pmr::list<Heap> heaps_;
  std::pmr::vector<Heap*> spare_heaps_;  // oldest first, with room for all of heaps_
};

// Every heap of an allocator belongs to a Pool.
inline Pool& pool_of(const Heap& heap) { return static_cast<Pool&>(heap.account()); }
inline Pool& pool_of(const Block* block) { return pool_of(heap_of(block)); }

// A range of addresses whose first part is backed. It has a heap of its own, whose first block is the
// buffer's memory; what lies after that is cache, which other heaps may take.
struct Buffer {
  Buffer(Heap& home, size_t most, void* allocator)
      : heap(home), address(home.first_block()->address()), max_size(most), owner(allocator) {}

  Heap& heap;
  const Address address;
  const size_t max_size;
  void* const owner;  // a buffer's handle is all that its functions are given
  // These are read without the allocator's lock.
  std::atomic<size_t> size{0};
  std::atomic<size_t> backed{0};  // whole pages, held as one live block
};

}  // namespace repage
