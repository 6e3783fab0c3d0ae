#pragma once

#include <list>
#include <map>
#include <span>
#include <vector>

#include "allocator/heap/tiling.h"
#include "allocator/heap/usage.h"
#include "allocator/streams/timeline.h"

namespace repage {

class Heap;

// The free blocks of one heap, on one tier, that one stream may take at once.
class Cache : public FreeIndex {
 public:
  Cache(Heap& heap, Timeline& timeline, Tier tier) : heap_(heap), timeline_(timeline), tier_(tier) {}

  Heap& heap() const { return heap_; }
  Timeline& timeline() const { return timeline_; }
  Tier tier() const { return tier_; }

 private:
  Heap& heap_;
  Timeline& timeline_;
  Tier tier_;
};

// A block's cache: where it is listed, or will be once it is free. A hole has none.
inline Cache& cache_of(const Block* block) {
  assert(block->state() != State::kHole && block->state() != State::kRegion);
  return *static_cast<Cache*>(block->home());
}
// A block lies wholly on one tier. Copies of a range that has pages of both have crashed on an H100.
inline Tier tier_of(const Block* block) { return cache_of(block).tier(); }
// Whether both blocks have memory, and of the same tier.
inline bool are_backed_alike(const Block* one, const Block* other) {
  return one->is_backed() && other->is_backed() && tier_of(one) == tier_of(other);
}
inline Heap& heap_of(const Block* block) { return cache_of(block).heap(); }
inline Timeline& timeline_of(const Block* block) { return cache_of(block).timeline(); }
// Whether no stream can still be using a free or retired block.
inline bool is_unused(const Block* block) { return timeline_of(block).is_reusable(block->epoch()); }

// Regions of addresses that hold one kind of block, cut into blocks.
//
// Invariant: blocks tile each region, exactly the free ones and the holes are listed, and the counters
// follow. Only these methods change a block. A heap calls no driver: it is told where memory has come and
// gone. The noexcept methods cannot fail, as long as the caller has reserved the records that they take.
class Heap {
 public:
  // Small and large blocks are kept apart, so that a small one never keeps a large handle in place.
  enum class Role : uint8_t {
    kSmall,
    kLarge,
    kBuffer,      // one region, whose first block is a growable buffer
    kSpareBuffer  // the same, kept for the next buffer for as long as it has pages
  };

  Heap(PoolAccount& account, Role role, BlockPool& records, Usage& usage, std::pmr::memory_resource* memory);
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;

  PoolAccount& account() const { return account_; }
  Role role() const { return role_; }
  bool large() const { return role_ != Role::kSmall; }
  const std::pmr::vector<Block*>& regions() const { return regions_; }
  const std::pmr::list<Cache>& caches() const { return caches_; }
  const FreeIndex& holes() const { return holes_; }
  // Null if no region holds the address.
  Block* region_around(Address address) const;

  Cache& cache_for(Timeline& timeline, Tier tier = Tier::kDevice);
  void reserve_records(size_t count) { records_.reserve(count); }
  bool has_a_record() const { return records_.has(1); }

  // ---- Regions ----

  // Gets the host memory for one of the next two.
  void prepare_region();
  // A reservation starts as one hole, and a plain segment as one free block. Both return the region's anchor.
  Block* add_reservation(Range range) noexcept;
  Block* add_segment(Range range, Cache& cache) noexcept;
  // For a region of one hole or one free block.
  void remove_region(Block* region) noexcept;

  // When a block of a plain segment was last freed. The segment's anchor has no epoch, and keeps this
  // instead.
  static void note_use_of_segment(Block* block, Moment now) noexcept {
    while (block->state_ != State::kRegion) block = block->after_;
    block->epoch_ = std::chrono::ceil<std::chrono::milliseconds>(now.time_since_epoch()).count();
  }
  static Moment last_use_of(const Block* segment) {
    return Moment(std::chrono::milliseconds(segment->epoch_));
  }

  // ---- A block's life: taken, live, pending, free ----

  // Takes the first `size` bytes of a free block. Takes one record.
  Block* take_front(Block* free, size_t size) noexcept {
    assert(free->state_ == State::kFree && free->size_ >= size);
    Block* block = tiling_.carve_front(free, size);
    block->state_ = State::kTaken;
    return block;
  }
  // Takes `range` out of the free blocks around `near`, for the stream of `cache`. Takes two records.
  Block* take(Block* near, Range range, Cache& cache) noexcept;
  // Makes a taken block free again, as one that no stream has used.
  void put_back(Block* taken) noexcept;

  void begin_life(Block* taken, size_t requested, uint64_t tag) noexcept {
    assert(taken->state_ == State::kTaken);
    taken->state_ = State::kLive;
    taken->marks_ = 0;
    taken->epoch_ = tag;
    taken->life_ = {requested, Eras::now()};
    timeline_of(taken).retain();
    usage_.on_allocated(owner(cache_of(taken)), taken->range(), requested);
  }
  void mark_exported(Block* live) noexcept { live->marks_ |= kExported; }
  void mark_on_threads_stream(Block* live) noexcept { live->marks_ |= kOnThreadsStream; }
  void mark_spilled(Block* live, bool preferred) noexcept;
  void mark_used_by(Block* live, const Timeline& user) noexcept;
  // Hands a live block to another stream, as if that one had allocated it.
  void move_to(Block* live, Cache& cache) noexcept;

  // The program has freed the block, which is then pending.
  void end_life(Block* live) noexcept {
    assert(live->state_ == State::kLive);
    usage_.on_freed(owner(cache_of(live)), live->range(), live->requested());
    live->state_ = State::kPending;
    live->epoch_ = timeline_of(live).stamp();
  }
  // No other stream uses the block any more, so its own may have it again.
  void make_free(Block* pending) noexcept {
    count_reusable(pending);
    tiling_.list(pending, cache_of(pending), State::kFree, pending->epoch_);
  }

  // ---- Free blocks between streams ----

  // Gives a free block that is unused to another cache. Returns it, perhaps joined with its neighbours.
  Block* adopt(Block* free, Cache& cache) noexcept;
  // The same for all such blocks of the cache's tier. Returns whether there were any.
  bool adopt_unused(Cache& cache) noexcept;
  // The same for one other cache.
  bool adopt_unused(const Cache& from, Cache& cache) noexcept;
  // Gives `range` of a free block to the cache of a keeper; see StreamTracker::add_keeper(). Takes two
  // records.
  void set_aside(Block* free, Range range, Cache& keeper) noexcept {
    tiling_.list(tiling_.carve(free, range), keeper, State::kFree, keeper.timeline().last_stamp());
  }
  // Null if the stream has none yet.
  Cache* find_cache(const Timeline& timeline, Tier tier = Tier::kDevice);
  // Removes the caches of a stream that is gone, having given their blocks to `heir` if there is one. Returns
  // whether none is left.
  bool drop_caches(const Timeline& timeline, Timeline* heir);

  // ---- Pages coming and going ----

  // Pages are now mapped at `range`, in `hole`. They become free memory of `cache`,
  // last used in `epoch`. Takes two records.
  Block* fill(Block* hole, Range range, Cache& cache, Epoch epoch) noexcept;
  // The pages of `range`, in a free block, are mapped elsewhere now or are to be released. The range stays
  // retired until its stream has passed it or, given a `taker`, until that one's has passed its last stamp.
  // Takes two records.
  Block* retire(Block* free, Range range, Cache* taker) noexcept;
  // The retired range has been unmapped.
  void make_hole(Block* retired) noexcept;
  // The same for part of a free block whose pages went while its pool slept. Takes two records.
  Block* make_hole(Block* free, Range range) noexcept;
  // Device pages have replaced the host pages at `range`, around `near`. No live block reaches past the
  // range, and no stream uses its free blocks. Their streams must have a cache of the device tier. Takes four
  // records.
  void note_unspilled(Block* near, Range range) noexcept;
  // For memory that comes and goes under blocks that stay as they are: segments, and the pages of a sleep.
  void note_backed(Range range, const Cache& cache) noexcept { usage_.on_backed(owner(cache), range); }
  void note_unbacked(Range range, const Cache& cache) noexcept { usage_.on_unbacked(owner(cache), range); }

  // ---- A growable buffer ----

  void set_buffer_in_use(bool in_use) noexcept { role_ = in_use ? Role::kBuffer : Role::kSpareBuffer; }
  Block* first_block() const { return regions_.front()->after_; }
  // Adds the taken block after the buffer's end to it.
  void grow_buffer(Block* taken) noexcept;
  // Frees what lies past `size` bytes, on the stream of `cache`. Takes one record.
  void shrink_buffer(size_t size, Cache& cache) noexcept;

  // Checks the tiling and the indexes.
  void validate() const;

 private:
  using Caches = std::pmr::list<Cache>;

  Usage::Owner owner(const Cache& cache) const { return {account_, cache.timeline().name().handle, large()}; }
  void count_reusable(Block* pending) noexcept {
    assert(pending->state_ == State::kPending);
    usage_.on_reusable(owner(cache_of(pending)), pending->range(), pending->requested());
    if (pending->has(kSpilled)) {
      usage_.on_unspilled(large(), pending->size_);
    } else if (account_.away().pages) [[unlikely]] {
      usage_.on_dropped_asleep(account_, large(), pending->size_);
    }
    timeline_of(pending).release();
  }
  // Makes a buffer's live block a taken one, so that its size can change.
  void reopen(Block* live) noexcept;

  PoolAccount& account_;
  Role role_;
  BlockPool& records_;
  Tiling tiling_;
  Usage& usage_;
  std::pmr::vector<Block*> regions_;
  Caches caches_;
  std::pmr::map<std::pair<const Timeline*, Tier>, Caches::iterator> cache_index_;
  FreeIndex holes_;
};

}  // namespace repage
