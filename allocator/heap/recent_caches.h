#pragma once

#include <array>
#include <unordered_map>

#include "allocator/heap/heap.h"

namespace repage {

// The short cut that a cache hit takes: from a stream's name to the small and large caches from which it last
// allocated. Names are hashed into a table without chains, so a stream that loses its slot to another takes
// the slow path once.
class RecentCaches {
 public:
  explicit RecentCaches(std::pmr::memory_resource* memory) : by_timeline_(memory) {}

  // Null unless the stream has its slot, and such a cache.
  Cache* find(const StreamName& name, bool large) const {
    const Entry* entry = slots_[slot_of(name)];
    Cache* cache = entry ? (*entry)[large] : nullptr;
    return cache && cache->timeline().answers_to(name) ? cache : nullptr;
  }

  // The stream's cache in `heap`. With `remember`, its hits go there from now on.
  Cache& cache_in(Heap& heap, Timeline& timeline, bool remember) {
    Entry& entry = by_timeline_[&timeline];
    slots_[slot_of(timeline.name())] = &entry;
    Cache*& recent = entry[heap.large()];
    Cache& cache = recent && &recent->heap() == &heap ? *recent : heap.cache_for(timeline);
    if (remember) recent = &cache;
    return cache;
  }

  void forget(const Timeline& timeline) noexcept {
    slots_[slot_of(timeline.name())] = nullptr;
    by_timeline_.erase(&timeline);
  }

  void forget(const PoolAccount& pool) noexcept {
    for (auto& [timeline, entry] : by_timeline_) {
      for (Cache*& cache : entry) {
        if (cache && &cache->heap().account() == &pool) cache = nullptr;
      }
    }
  }

 private:
  using Entry = std::array<Cache*, 2>;  // small, large

  static constexpr unsigned kSlotBits = 10;

  static size_t slot_of(const StreamName& name) {
    const uint64_t key = reinterpret_cast<uintptr_t>(name.handle) + name.thread + name.context;
    return key * 0x9E3779B97F4A7C15 >> (64 - kSlotBits);
  }

  std::array<Entry*, size_t{1} << kSlotBits> slots_{};
  std::pmr::unordered_map<const Timeline*, Entry> by_timeline_;
};

}  // namespace repage
