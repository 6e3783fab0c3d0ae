#pragma once

#include <unordered_set>

#include "allocator/heap/live_table.h"
#include "allocator/heap/pool.h"
#include "allocator/heap/recent_caches.h"
#include "allocator/streams/stream_tracker.h"

namespace repage {

// An allocator's pools and growable buffers, and the ways to find a block among them.
//
// Invariant: a pool goes from open to destroyed to drained, is erased only when empty, and takes no cache hit
// unless it is open and awake. It calls no driver.
class PoolSet {
 public:
  // Keeps a pool in being while a request has let go of the allocator's lock.
  class InUse {
   public:
    explicit InUse(Pool& pool) : pool_(pool) { ++pool_.requests_; }
    InUse(const InUse&) = delete;
    InUse& operator=(const InUse&) = delete;
    ~InUse() { --pool_.requests_; }

   private:
    Pool& pool_;
  };

  PoolSet(bool has_pages, Usage& usage, std::pmr::memory_resource* memory);

  // ---- Finding ----

  Pool& default_pool() const { return *default_pool_; }
  // These throw for a handle that is not that of an open pool of this set. Null means the default pool to the
  // first.
  Pool& pool_or_default(repage_pool* handle) const { return handle ? pool(handle) : default_pool(); }
  Pool& pool(repage_pool* handle) const;
  auto begin() { return pools_.begin(); }
  auto end() { return pools_.end(); }
  auto begin() const { return pools_.begin(); }
  auto end() const { return pools_.end(); }

  // Visits `(Pool&, Heap&)`.
  template <class Visit>
  void for_each_heap(Visit&& visit) {
    for (Pool& pool : pools_) {
      for (Heap& heap : pool.heaps_) visit(pool, heap);
    }
  }
  // Visits `(const Heap&, const Block*)`, in address order within each region.
  template <class Visit>
  void for_each_block(Visit&& visit) const {
    for (const Pool& pool : pools_) {
      for (const Heap& heap : pool.heaps_) {
        for (Block* region : heap.regions()) {
          for (const Block* block : BlocksOf(region)) visit(heap, block);
        }
      }
    }
  }

  // Live blocks by their first address. Buffers are not among them.
  LiveTable& live_blocks() { return live_; }
  // Any block that holds `address`, or null. It takes time in proportion to the blocks of the region.
  Block* block_around(Address address);
  RecentCaches& recent() { return recent_; }

  size_t awake_bytes() const { return usage_.awake_bytes(); }
  size_t heap_count() const { return heap_count_; }
  // Free bytes that stay with streams which were destroyed without notice.
  size_t orphaned_bytes() const;
  bool any_serves_a_graph() const { return serving_graphs_ > 0; }
  CaptureHints capture_hints() const { return {routes_ > 0, graph_pools_ > 0}; }

  // ---- A pool's life ----

  // An empty name is none, and so is a budget of 0.
  Pool& create(const repage_fw_pool_options& options, std::string_view name, size_t budget);
  void set_flag(Pool& pool, repage_fw_pool_flag flag, bool on);
  void set_asleep(Pool& pool, bool asleep) noexcept;
  static void set_in_transit(Pool& pool, bool in_transit) noexcept { pool.in_transit_ = in_transit; }
  // A capture has allocated from the pool.
  void note_captured(Pool& pool) noexcept;
  // Turns an empty plain pool into a paged one.
  static void use_pages(Pool& pool) noexcept;
  // Throws if the pool has buffers.
  static void check_may_destroy(const Pool& pool);
  // With `drained`, the caller knows that no graph is replaying over it.
  void destroy(Pool& pool, bool drained) noexcept;
  // A wait for the device has ended, which began after the first `count` destructions.
  void drain_destroyed(uint64_t count, bool with_programs_allocators) noexcept;
  uint64_t destructions() const { return destructions_; }
  // Freeing a segment waits for the device too, so a plain pool's memory goes only right after such a wait.
  void undrain_plain() noexcept;

  // Erases the spare buffer heaps that have no region once `empty(heap)` has run, and the destroyed pools for
  // which `wind_down(pool)` returns true.
  template <class Empty, class WindDown>
  void sweep(Empty&& empty, WindDown&& wind_down) {
    for (auto pool = pools_.begin(); pool != pools_.end();) {
      for (Heap* spare : pool->spare_heaps_) empty(*spare);
      erase_empty_spare_heaps(*pool);
      const bool gone = !pool->is_open() && !pool->keeps_pages() && !pool->requests_ && wind_down(*pool);
      if (gone) recent_.forget(*pool);
      if (gone) heap_count_ -= pool->heaps_.size();
      pool = gone ? pools_.erase(pool) : std::next(pool);
    }
  }
  // Gives the free blocks of a stream that is gone to `heir`, in the pools that allow it. Returns
  // whether the stream has no cache left.
  bool drop_caches(const Timeline& timeline, Timeline& heir);

  // ---- Buffers ----

  // Of the `patience` newest spare heaps, the one of at least `size` bytes that has the most pages in place,
  // and that any stream could use at once. Null if there is none.
  static Heap* find_spare_heap(Pool& pool, size_t size, size_t patience);
  // It has no region yet. Unless it gets one, the next sweep erases it.
  Heap& add_spare_heap(Pool& pool);
  Buffer& open_buffer(Heap& spare, size_t max_size, void* owner);
  // For a buffer that has no memory.
  void close_buffer(Buffer& buffer) noexcept;

  // Checks every heap, the live table and the counters against the blocks.
  void validate() const;

 private:
  Heap& add_heap(Pool& pool, Heap::Role role);
  void erase_empty_spare_heaps(Pool& pool) noexcept;

  bool has_pages_;
  Usage& usage_;
  BlockPool records_;
  LiveTable live_;
  RecentCaches recent_;
  std::pmr::list<Pool> pools_;
  std::pmr::unordered_map<repage_pool*, Pool*> open_;
  std::pmr::unordered_set<std::string_view> names_;  // of open pools
  std::pmr::unordered_map<const Heap*, Buffer> buffers_;
  uint64_t destructions_ = 0;
  // Sums over the pools, so that a miss need not visit them.
  size_t heap_count_ = 0;
  size_t routes_ = 0;
  size_t graph_pools_ = 0;     // open ones
  size_t serving_graphs_ = 0;  // see Pool::serves_a_graph()
  Pool* default_pool_;
};

}  // namespace repage
