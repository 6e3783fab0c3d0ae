#include "allocator/features/aged_memory.h"

namespace repage {

bool AgedMemory::release(const Wanted& wanted) {
  auto chosen = handles(wanted);
  std::erase_if(chosen, [](const IdleHandle& handle) {
    return !is_unused(handle.block) && !RetiredRanges::may_linger_in(heap_of(handle.block));
  });
  size_t lacking = wanted.at_least;
  for (const IdleHandle& handle : chosen) lacking = excess(lacking, handle.range.size);
  idle_.release(chosen);
  for (Heap* heap : segment_heaps(wanted)) {
    lacking = excess(lacking, idle_.release_segments(*heap, kUnlimited, wanted.used_before));
    lacking = excess(lacking, idle_.release_segments(*heap, lacking));
  }
  return has_any({wanted.used_before, lacking, wanted.mapped_after});
}

std::pmr::vector<IdleHandle> AgedMemory::handles(const Wanted& wanted) const {
  std::pmr::vector<std::pair<Moment, IdleHandle>> found(memory_);
  pools_.for_each_heap([&](const Pool& pool, const Heap& heap) {
    if (!pool.paged() || !pool.gives_memory_away()) return;
    for (const Cache& cache : heap.caches()) {
      if (cache.tier() == Tier::kDevice && !pool.surplus()) continue;
      cache.for_each(page_size_, [&](Block* block) {
        pages_.for_each_inside(block->range(), [&](Range range, const Handle& handle) {
          const bool makes_room = wanted.at_least && handle.tier == Tier::kDevice;
          if (handle.mapped_at > wanted.mapped_after && (handle.used_at < wanted.used_before || makes_room))
            found.emplace_back(handle.used_at, IdleHandle{block, range, true});
        });
      });
    }
  });
  // Oldest first, and among equals from the top, since requests take a block's lower end.
  std::ranges::sort(found, {},
                    [](const auto& each) { return std::pair(each.first, ~bits(each.second.range.begin)); });

  std::pmr::vector<IdleHandle> chosen(memory_);
  std::pmr::unordered_map<const Pool*, size_t> taken(memory_);
  size_t lacking = wanted.at_least;
  for (const auto& [used_at, handle] : found) {
    if (used_at >= wanted.used_before && !lacking) break;
    const Pool& pool = pool_of(handle.block);
    const size_t on_device = tier_of(handle.block) == Tier::kDevice ? handle.range.size : 0;
    if (taken[&pool] + on_device > pool.surplus()) continue;
    taken[&pool] += on_device;
    lacking = excess(lacking, on_device);
    chosen.push_back(handle);
  }
  return chosen;
}

std::pmr::vector<Heap*> AgedMemory::segment_heaps(const Wanted& wanted) const {
  std::pmr::vector<Heap*> heaps(memory_);
  if (wanted.mapped_after != Moment{}) return heaps;
  pools_.for_each_heap([&](const Pool& pool, Heap& heap) {
    const auto is_wanted = [&](const Block* region) {
      return region->after()->state() == State::kFree && region->after()->is_whole_region() &&
             region->size() <= pool.surplus() &&
             (wanted.at_least || Heap::last_use_of(region) < wanted.used_before);
    };
    if (!pool.paged() && pool.gives_memory_away() && std::ranges::any_of(heap.regions(), is_wanted))
      heaps.push_back(&heap);
  });
  return heaps;
}

}  // namespace repage
