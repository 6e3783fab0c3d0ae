#include "allocator/supply/reuse.h"

#include <functional>

#include "allocator/base/error.h"

namespace repage {
namespace {

Block* best_fit(const Miss& miss, const Cache& cache) {
  return cache.find(miss.span(), Tuning::kMissPatience);
}

Block* cut_from(const Miss& miss, Block* found, Cache& home) {
  if (!found) return nullptr;
  home.heap().reserve_records(2);
  const Range wanted = miss.within(found->range());
  const bool whole = pool_of(home.heap()).no_split() && wanted.begin == found->address();
  return home.heap().take(found, whole ? found->range() : wanted, home);
}

// Visits the other caches of the miss's heap and tier, as far as its reach goes.
template <class Visit>
void for_each_other_cache(const Miss& miss, std::span<const Cache* const> donors, Visit&& visit) {
  const auto consider = [&](const Cache& cache) {
    if (&cache != miss.cache && &cache.heap() == &miss.heap() && cache.tier() == Tier::kDevice) visit(cache);
  };
  if (miss.reach == Reach::kEverywhere || miss.heap().caches().size() <= Tuning::kLooksPerMiss) {
    std::ranges::for_each(miss.heap().caches(), consider);
  } else {
    for (const Cache* donor : donors) consider(*donor);
  }
}

// Takes over a few of the largest unused blocks of `cache`, which may join the stream's own into one that
// fits.
bool adopt_some(const Miss& miss, const Cache& cache) {
  std::array<Block*, Tuning::kFruitlessBlocks> largest{};
  size_t count = 0;
  cache.for_each_from_largest([&](Block* block) { return largest[count++] = block, count < largest.size(); });
  const auto unused = std::span(
      largest.begin(), std::remove_if(largest.begin(), largest.begin() + count, std::not_fn(is_unused)));
  for (Block* block : unused) miss.heap().adopt(block, *miss.cache);
  return !unused.empty();
}

Block* take_after_buffer(const Miss& miss) {
  Block* block = locate(miss.heap().first_block(), *miss.at);
  if (block->state() != State::kFree || block->home() != miss.cache || block->size() < miss.size)
    return nullptr;
  return cut_from(miss, block, *miss.cache);
}

}  // namespace

Block* take_own(const Miss& miss) {
  if (miss.at) return take_after_buffer(miss);
  Block* best = best_fit(miss, *miss.cache);
  if (!best || miss.alignment != kQuantum || miss.pool().no_split()) return cut_from(miss, best, *miss.cache);
  miss.heap().reserve_records(1);
  return take_as_predicted(best, miss.size, miss.prediction);
}

Block* take_unused(const Miss& miss, const Timeline& unowned, std::span<const Cache* const> donors) {
  Heap& heap = miss.heap();
  const Cache* nobodys = heap.find_cache(unowned);
  if (nobodys == miss.cache) nobodys = nullptr;
  if (miss.pool().keeps_pages()) {
    // Only what was mapped ahead, or was left by a stream that is gone.
    if (nobodys) nobodys->for_each(0, [&](Block* block) { heap.adopt(block, *miss.cache); });
    return take_own(miss);
  }
  // No more than is needed, if one block will do: what a busy stream has taken over is soon beyond others'
  // reach.
  Block* best = nullptr;
  const auto look_in = [&](const Cache& cache) {
    Block* block = miss.at ? nullptr : best_fit(miss, cache);
    if (block && is_unused(block) && (!best || block->size() < best->size())) best = block;
  };
  if (nobodys) look_in(*nobodys);
  for_each_other_cache(miss, donors, look_in);
  if (best) return cut_from(miss, best, *miss.cache);
  bool adopted = miss.reach == Reach::kEverywhere && heap.adopt_unused(*miss.cache);
  for_each_other_cache(miss, donors, [&](const Cache& cache) { adopted |= adopt_some(miss, cache); });
  return adopted ? take_own(miss) : nullptr;
}

Block* take_best_of_tier(const Miss& miss) {
  if (!miss.pool().keeps_pages()) miss.heap().adopt_unused(*miss.cache);
  return cut_from(miss, best_fit(miss, *miss.cache), *miss.cache);
}

Block* borrow(const Miss& miss, PoolSet& pools) {
  // A shared pool of cudaMalloc segments stands in for the default pool while a program wants plain memory.
  const bool stands_in = miss.pool().kind() == REPAGE_POOL_SHARED && miss.pool().source().replaceable;
  if ((&miss.pool() != &pools.default_pool() && !stands_in) || miss.at || miss.adds) return nullptr;
  for (Pool& pool : pools) {
    if (!pool.lends_when_short() || !pool.is_open() || pool.asleep()) continue;
    Cache& cache = pool.heap_for(miss.size).cache_for(miss.timeline());
    if (Block* block = cut_from(miss, best_fit(miss, cache), cache)) return block;
  }
  return nullptr;
}

Block* take_at(Range range, Pool& pool, Timeline& timeline, PoolSet& pools) {
  // In a pool that keeps its pages, the caller answers for the order of streams.
  const auto is_usable = [&](const Block* block) {
    return block && block->state() == State::kFree && &pool_of(block) == &pool &&
           heap_of(block).role() <= Heap::Role::kLarge &&
           (pool.keeps_pages() || &timeline_of(block) == &timeline || is_unused(block));
  };
  Block* first = pools.block_around(range.begin);
  const Block* last = first;
  while (is_usable(last) && last->end() < range.end() && are_backed_alike(last, last->after()))
    last = last->after();
  if (!is_usable(last) || last->end() < range.end() || bits(range.begin) % kQuantum)
    fail(REPAGE_INVALID_ARGUMENT, "the ", Bytes{range.size}, " at ", range.begin,
         " are not free memory of this pool");
  Heap& heap = heap_of(first);
  Cache& cache = heap.cache_for(timeline, tier_of(first));
  heap.reserve_records(2);
  return heap.take(first, range, cache);
}

}  // namespace repage
