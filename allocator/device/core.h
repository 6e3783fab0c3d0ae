#pragma once

#include <array>
#include <list>
#include <unordered_map>

#include "allocator/backing/page_store.h"
#include "allocator/base/channel.h"
#include "allocator/base/directory.h"
#include "allocator/base/lock.h"
#include "allocator/base/metadata.h"
#include "allocator/device/counters.h"
#include "allocator/device/pool.h"
#include "allocator/placement/forecast.h"
#include "allocator/placement/live_table.h"
#include "allocator/placement/recurrence.h"

namespace repage {

template <class Function>
struct Hook {
  Function* function = nullptr;
  void* user = nullptr;
};

// A call owed to a pool's own source, to be made once the lock is dropped. Without a range, it is the last.
struct Farewell {
  repage_fw_pool_options source;
  Range range;
};

// The secret by which another process asks for an exported block.
using Token = std::array<unsigned char, 16>;

// Another process's memory, mapped here.
struct Import {
  Range range;        // the reservation; a plain segment's size is not known
  size_t mapped = 0;  // how much of it has handles
  bool plain = false;
  bool closed = false;  // by the program, but not yet unmapped
};

// One device's allocator. The other files of this folder are its operations; all of them need `mutex` held.
struct Core {
  Core(int device, CUcontext context, const Settings& initial);
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;

  Pool& default_pool() { return *default_pool_; }
  void configure(const Settings& changed);
  // From now on `streams:auto` keeps streams separate.
  void serve_torch();
  size_t held() const { return pages.held(Tier::kDevice) + segment_bytes + lanes.token_bytes(); }
  void emit(repage_fw_action action, Range range, const Cache& cache) const {
    if (on_event.function) emit(action, range, *cache.pool, *cache.lane);
  }
  void emit(repage_fw_action action, Range range, const Pool& pool, const Lane& lane) const;
  // Counts memory that has come to, or is about to leave, the addresses of a cache's heap.
  void note_backed(Range range, const Cache& cache);
  void note_unbacked(Range range, const Cache& cache);

  template <class Visit>
  void for_each_heap(Visit&& visit) {
    for (Pool& pool : pools) {
      for (Heap& heap : pool.heaps) visit(pool, heap);
    }
  }
  // The visitor must leave the rings as they are.
  template <class Visit>
  void for_each_block(Visit&& visit) {
    for_each_heap([&](Pool& /*pool*/, Heap& heap) {
      for (Block* region : heap.regions) {
        for (Block* block : BlocksOf(region)) visit(heap, block);
      }
    });
  }

  Mutex mutex;
  Metadata memory;
  Settings settings;
  Gpu gpu;
  PageStore pages;
  BlockPool records;
  LiveTable live;
  Forecast forecast;
  Recurrence recurrence;
  Lanes lanes;
  std::pmr::list<Pool> pools;
  std::pmr::list<Buffer> buffers;
  std::pmr::unordered_map<Block*, std::pmr::list<Use>> uses;  // of live blocks
  std::pmr::unordered_map<Block*, size_t> unfinished_uses;    // of pending ones, and 0 of those in `uses`
  std::pmr::unordered_map<Block*, Token> exports;
  std::pmr::list<Import> imports;
  std::pmr::list<Farewell> farewells;
  Block* stale = nullptr;
  Block* stale_until_wait = nullptr;  // of separate streams: only a device wait can change their state
  size_t stale_bytes = 0;
  size_t segment_bytes = 0;
  size_t stranded = 0;  // the most bytes seen free in partly used handles, fading with each miss
  size_t demand = 0;    // the most live bytes since the last trim, as of the last miss
  bool serves_torch = false;
  bool spill_announced = false;
  bool saying_farewells = false;
  Counters counters;
  Counters baseline;  // where a framework last reset its totals
  Hook<void(void*, const repage_fw_event*)> on_event;
  Hook<void(void*)> on_miss;
  Hook<int(void*, repage_pool*, size_t)> on_shortage;
  std::optional<Listener> listener;  // takes the lock, so end it without

 private:
  Pool* default_pool_;
};

}  // namespace repage
