#pragma once

#include "allocator/engine/retired_ranges.h"
#include "allocator/heap/pool_set.h"

namespace repage {

// Finding idle memory, and giving it back to the driver. A handle or segment is *idle* when it lies wholly in
// free blocks. Unless a member names a heap, it looks only at pools that give their memory away. Those that
// release run inside a DriverScope and outside any capture, and return the device bytes that went.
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
        memory_(memory) {}

  // The idle handles outside `spared` that a block of `taker` could use at once. With no taker, those that no
  // stream can still be using.
  std::pmr::vector<IdleHandle> handles(const Cache* taker, Range spared) const;
  // Device memory that release() could give back once every stream had finished.
  size_t bytes() const;
  // The same, if pending blocks and destroyed pools were free too, and all streams' free blocks were joined.
  size_t bytes_after_waiting(bool only_destroyed_pools = false) const;

  // Joins the unused free blocks of different streams, since a handle may be idle only across them. They go
  // to `timeline`.
  void join_unused_blocks(Timeline& timeline);

  // Only what no stream can still be using: all of it, or device memory until `bytes` have gone.
  size_t release(size_t bytes = kUnlimited, Kind kind = Kind::kBoth);
  size_t release(Heap& heap, size_t bytes = kUnlimited);
  size_t release(std::span<IdleHandle> handles);
  // Gives back the address space of the heap's reservations that have nothing mapped.
  void release_addresses(Heap& heap) noexcept;

 private:
  void add_handles(const Cache& cache, const Cache* taker, Range spared,
                   std::pmr::vector<IdleHandle>& out) const;
  size_t idle_part(const Pool& pool, const Block* first, const Block* last) const;
  size_t release_pages(Heap& heap, size_t bytes);
  size_t release_segments(Heap& heap, size_t bytes);

  PoolSet& pools_;
  PageStore& pages_;
  SegmentStore& segments_;
  RetiredRanges& retired_;
  const StreamTracker& streams_;
  size_t page_size_;
  std::pmr::memory_resource* memory_;
};

}  // namespace repage
