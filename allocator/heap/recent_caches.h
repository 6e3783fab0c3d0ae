#pragma once

#include <array>
#include <unordered_map>

#include "allocator/heap/heap.h"

namespace repage {

// The short cut that a cache hit takes: the stream that was named last, and the small and large caches from
// which each stream last allocated.
class RecentCaches {
 public:
  explicit RecentCaches(std::pmr::memory_resource* memory) : by_timeline_(memory) {}

  // Null unless `name` is the stream that was selected last, and it has such a cache.
  Cache* find(const StreamName& name, bool large) const {
    return timeline_ && timeline_->answers_to(name) ? (*caches_)[large] : nullptr;
  }

  void select(Timeline& timeline) {
    if (timeline_ == &timeline) return;
    caches_ = &by_timeline_[&timeline];
    timeline_ = &timeline;
  }
  // The cache of the selected stream in `heap`. With `remember`, its hits go there from now on.
  Cache& cache_in(Heap& heap, bool remember) {
    Cache*& recent = (*caches_)[heap.large()];
    Cache& cache = recent && &recent->heap() == &heap ? *recent : heap.cache_for(*timeline_);
    if (remember) recent = &cache;
    return cache;
  }

  void forget(const Timeline& timeline) noexcept {
    if (timeline_ == &timeline) timeline_ = nullptr;
    by_timeline_.erase(&timeline);
  }
  void forget(const PoolAccount& pool) noexcept {
    for (auto& [timeline, caches] : by_timeline_) {
      for (Cache*& cache : caches) {
        if (cache && &cache->heap().account() == &pool) cache = nullptr;
      }
    }
  }

 private:
  using Pair = std::array<Cache*, 2>;  // small, large

  Timeline* timeline_ = nullptr;
  Pair* caches_ = nullptr;
  std::pmr::unordered_map<const Timeline*, Pair> by_timeline_;
};

}  // namespace repage
