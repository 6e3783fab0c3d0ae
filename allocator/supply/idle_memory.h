#pragma once

#include "allocator/heap/pool_set.h"
#include "allocator/supply/miss.h"
#include "allocator/supply/retired_ranges.h"

namespace repage {

// Finding idle memory, and giving it back to the driver. A handle or segment is *idle* when it lies wholly in
// free blocks. Unless a member names a heap, it looks only at pools that give their memory away. It leaves
// each pool its minimum. Those that release run inside a DriverScope and outside any capture, and return the
// device bytes that went.
class IdleMemory {
 public:
  enum class Kind : uint8_t { kPages, kSegments, kBoth };

  IdleMemory(PoolSet& pools, PageStore& pages, SegmentStore& segments, RetiredRanges& retired,
             const StreamTracker& streams, size_t page_size, std::pmr::memory_resource* memory)
      : pools_(pools),
        pages_(pages),
        segments_(segments),
        retired_(retired),
        streams_(streams),
        page_size_(page_size),
        memory_(memory),
        donors_(memory) {}

  // What a miss is looking for.
  struct Wanted {
    const Cache*
        taker;  // handles that a block of this cache could use at once; null: those that no stream uses
    Range spared;
    size_t bytes;  // the search ends when it has so much, in handles of `handle_size` or ones to release
    size_t handle_size;
    bool may_release;
    Reach reach;
    const Pool* pool = nullptr;    // the miss's, whose minimum is no obstacle
    bool only_own = false;         // look in no other pool
    const Cache* first = nullptr;  // to look in before all others
    Tier tier = Tier::kDevice;
    size_t least_block = 0;        // smaller free blocks keep their handles
    size_t least_small_cache = 0;  // and so does a cache of small blocks that has less
  };
  // Those whose loss does least harm come first.
  std::pmr::vector<IdleHandle> handles(const Wanted& wanted);

  // Donors are the caches that had free memory at the last survey, so that a miss need not visit the others.
  // They must be forgotten before any cache goes.
  void find_donors();
  void forget_donors() noexcept { donors_.clear(); }
  // The few that had the most.
  std::span<const Cache* const> best_donors() const {
    return std::span(donors_).last(std::min(donors_.size(), Tuning::kLooksPerMiss));
  }

  // Device memory that release() could give back once every stream had finished.
  size_t bytes() const;
  // What a pool has of those, even if it is to keep them.
  size_t bytes_in(const Pool& pool) const;
  // The same as bytes(), if pending blocks and destroyed pools were free too, and all streams' free blocks
  // were joined.
  size_t bytes_after_waiting(bool only_destroyed_pools = false) const;

  // Joins the unused free blocks of different streams, since a handle may be idle only across them. They go
  // to `timeline`.
  void join_unused_blocks(Timeline& timeline);

  // Gives about `bytes` of idle memory to `keeper`, from the far ends of the largest free blocks that a wait
  // for `purpose` would cover. A cache hit would otherwise put such a block in use again, however little it
  // took. Those of `taker`, which may be null, come first, since a pool at its cap can use no others.
  void set_aside(size_t bytes, const Pool* taker, Timeline& keeper, WaitFor purpose);

  // Only what no stream can still be using: all of it, or device memory until `bytes` have gone.
  size_t release(size_t bytes = kUnlimited, Kind kind = Kind::kBoth);
  size_t release(Heap& heap, size_t bytes = kUnlimited);
  size_t release(std::span<IdleHandle> handles);
  // All the pages of one tier.
  void release(Tier tier);
  // Only those that were last used before `used_before`.
  size_t release_segments(Heap& heap, size_t bytes, Moment used_before = Moment::max());
  // Gives back the address space of the heap's reservations that have nothing mapped.
  void release_addresses(Heap& heap) noexcept;

 private:
  bool may_take_in_order(const Cache* taker, const Cache& cache) const;
  size_t add_handles(const Cache& cache, const Wanted& wanted, size_t bytes,
                     std::pmr::vector<IdleHandle>& out) const;
  size_t add_handles(Block* block, const Wanted& wanted, size_t bytes,
                     std::pmr::vector<IdleHandle>& out) const;
  size_t idle_part(const Pool& pool, const Block* first, const Block* last) const;
  Range idle_end_of(const Block* block, size_t bytes, size_t at_most) const;
  size_t release_pages(Heap& heap, Tier tier, size_t bytes);

  PoolSet& pools_;
  PageStore& pages_;
  SegmentStore& segments_;
  RetiredRanges& retired_;
  const StreamTracker& streams_;
  size_t page_size_;
  std::pmr::memory_resource* memory_;
  std::pmr::vector<const Cache*> donors_;  // the poorest first
};

}  // namespace repage
