#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "allocator/device/lanes.h"
#include "allocator/placement/ring.h"
#include "repage/framework.h"

namespace repage {

struct Core;
struct Heap;
struct Pool;

// The free blocks of one heap and one tier that one stream may take at once.
struct Cache : FreeIndex {
  Cache(Heap& owner, Lane& stream, Tier where);

  Heap* heap;
  Pool* pool;
  Lane* lane;
  Tier tier;
  bool large;
};

// A block's cache: where it is listed, or will be once it is free. Holes have none.
inline Cache& cache_of(const Block* block) { return *static_cast<Cache*>(block->home); }
inline Lane& lane_of(const Block* block) { return *cache_of(block).lane; }

// Regions that hold one kind of block. Small and large blocks are kept apart, so that a small one never pins
// a large handle.
struct Heap {
  enum class Role : uint8_t {
    kSmall,
    kLarge,
    kBuffer,      // one region, for one growable buffer
    kSpareBuffer  // the same, kept for the next buffer for as long as it has pages
  };

  Heap(Pool& owner, Role what, std::pmr::memory_resource* memory)
      : pool(&owner), role(what), regions(memory), caches(memory) {}

  bool large() const { return role != Role::kSmall; }
  Cache& cache_for(Lane& lane, Tier tier = Tier::kDevice);

  Pool* pool;
  Role role;
  std::pmr::vector<Block*> regions;
  FreeIndex holes;
  std::pmr::list<Cache> caches;
};

// What a sleeping pool needs in order to wake.
struct Slumber {
  struct Saved {
    Range range;
    std::unique_ptr<std::byte[]> bytes;  // NOLINT(modernize-avoid-c-arrays): left uninitialised
  };
  struct Unmapped {
    Heap* heap;
    Block* region;
    Range range;  // of one handle
  };

  explicit Slumber(std::pmr::memory_resource* memory) : saved(memory), unmapped(memory) {}

  std::pmr::vector<Saved> saved;
  std::pmr::vector<Unmapped> unmapped;
};

struct Pool {
  Pool(Core& owner, const repage_fw_pool_options& what, bool has_pages, std::pmr::memory_resource* memory);

  Heap& heap_for(size_t size) { return size > kLargestSmallBlock ? *large : *small; }
  // Whether its free blocks stay with their streams and keep their memory.
  bool pinned() const { return options.kind != REPAGE_POOL_SHARED && !drained; }
  bool has_own_source() const { return options.allocate != nullptr; }

  // NOLINTNEXTLINE(performance-no-int-to-ptr): a handle is never followed.
  repage_pool* handle() const { return reinterpret_cast<repage_pool*>(id); }

  uintptr_t id;
  size_t live = 0;
  size_t peak_live = 0;
  size_t reserved = 0;  // backed addresses
  size_t budget = kUnlimited;
  bool no_split = false;
  bool use_on_oom = false;
  bool paged;            // or made of plain segments
  bool dead = false;     // destroyed by its owner
  bool drained = false;  // dead, and the device has been waited for since, so that no replay is running
  bool captured = false;
  unsigned routed = 0;
  size_t buffers = 0;
  size_t requests = 0;  // under way; they drop the lock around callbacks, which may destroy the pool
  Core* core;
  repage_fw_pool_options options;
  std::pmr::string name;
  std::pmr::list<Heap> heaps;
  Heap* small;
  Heap* large;
  std::optional<Slumber> slumber;
};

struct Buffer {
  Buffer(Heap& home, size_t most) : heap(&home), address(home.regions.front()->address), max_size(most) {}

  Heap* heap;
  Address address;
  size_t max_size;
  std::atomic<size_t> size{0};
  std::atomic<size_t> backed{0};  // whole pages, held as one live block
};

}  // namespace repage
