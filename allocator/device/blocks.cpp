#include "allocator/device/blocks.h"

#include <utility>

#include "allocator/base/error.h"

namespace repage {
namespace {

// Gets ready, so that list_by_tier cannot fail.
void prepare_listing(Core& core, const Block* block, Lane& lane) {
  if (!(block->marks & kSpilled)) return;
  cache_of(block).heap->cache_for(lane, Tier::kHost);
  core.records.reserve(2 *
                       static_cast<size_t>(std::ranges::distance(core.pages.overlapping(block->range()))));
}

// Host pages go to a cache of their own, which only a spilling request looks at.
void list_by_tier(Core& core, Block* block, Epoch epoch) noexcept {
  if (block->marks & kSpilled) {
    Cache& device = cache_of(block);
    Cache& host = device.heap->cache_for(*device.lane, Tier::kHost);
    const Range whole = block->range();
    for (const auto& [address, handle] : core.pages.overlapping(whole)) {
      if (handle->tier != Tier::kHost) continue;
      const Range part = whole.overlap({address, handle->size});
      core.counters.spilled.remove(device.large, part.size);
      if (part.begin > block->address) {
        Block* below = std::exchange(block, split(core.records, block, part.begin));
        list_block(core.records, below, State::kFree, epoch);
      }
      Block* on_host =
          std::exchange(block, part.end() < whole.end() ? split(core.records, block, part.end()) : nullptr);
      on_host->home = &host;
      list_block(core.records, on_host, State::kFree, epoch);
    }
  }
  if (block) list_block(core.records, block, State::kFree, epoch);
}

void make_reusable(Core& core, Block* block) noexcept {
  core.emit(REPAGE_FW_FREE_COMPLETED, {block->address, block->requested}, cache_of(block));
  count_reusable(core, cache_of(block), block->size, block->requested);
  list_by_tier(core, block, block->epoch);
}

bool may_name_at_free(const Core& core, const Use& use) {
  const Lane& lane = *use.lane;
  if (lane.name.is_relative()) return name_stream(core.gpu.owner(), lane.name.handle).matches(lane.name);
  return lane.status == Lane::Status::kOpen || use.lasts_until_free;
}

// The fences are recorded now: a later one could stand behind work that has nothing to do with the block.
// One that cannot be, in a capture or after a driver error, is made up for by the next collection. That of a
// stream which may have been destroyed waits for a call that names the stream, or for a device wait.
void await_uses(Core& core, Block* block) noexcept {
  auto uses = core.uses.extract(block);
  core.unfinished_uses.find(block)->second = uses.mapped().size();
  while (!uses.mapped().empty()) {
    Use& use = uses.mapped().front();
    Lane& lane = *use.lane;
    use.epoch = lane.stamp();
    lane.waiting.splice(lane.waiting.end(), uses.mapped(), uses.mapped().begin());
    attempt([&] {
      if (!may_name_at_free(core, use)) return;
      const DriverScope scope(core.gpu.context());
      core.lanes.fence(lane);
    });
  }
}

}  // namespace

void free_block(Core& core, Block** link) {
  Block* block = *link;
  prepare_listing(core, block, lane_of(block));
  core.live.remove(link);
  if (block->marks & kExported) core.exports.erase(block);
  core.emit(REPAGE_FW_FREE_REQUESTED, {block->address, block->requested}, cache_of(block));
  count_freed(core, cache_of(block), block->size);
  if (cache_of(block).large) core.forecast.on_free(block->size, block->epoch);
  block->state = State::kPending;
  block->epoch = lane_of(block).stamp();
  if (block->marks & kUsedElsewhere) {
    await_uses(core, block);
  } else {
    make_reusable(core, block);
  }
}

void move_to_lane(Block* block, Lane& lane) {
  Cache& cache = cache_of(block).heap->cache_for(lane);
  prepare_listing(*cache.pool->core, block, lane);  // or the free that follows could fail after the move
  --lane_of(block).users;
  ++lane.users;
  block->home = &cache;
}

void record_use(Core& core, Block* block, Lane& lane, bool lasts_until_free) {
  if (&lane == &lane_of(block)) return;
  std::pmr::list<Use> use(1, Use{&lane, block, 0, lasts_until_free}, &core.memory);
  // Both entries are made here, so that the free needs no host memory.
  const auto [count, is_new] = core.unfinished_uses.try_emplace(block, 0);
  std::pmr::list<Use>* uses = nullptr;
  try {
    uses = &core.uses[block];
  } catch (...) {
    if (is_new) core.unfinished_uses.erase(count);
    throw;
  }
  if (std::ranges::any_of(*uses, [&lane](const Use& known) { return known.lane == &lane; })) return;
  uses->splice(uses->end(), use);
  ++lane.users;
  block->marks |= kUsedElsewhere;
  core.emit(REPAGE_FW_STREAM_RECORDED, {block->address, block->requested}, *cache_of(block).pool, lane);
}

void finish_uses(Core& core, Lane& lane) {
  while (!lane.waiting.empty() && lane.has_reached(lane.waiting.front().epoch)) {
    Block* block = lane.waiting.front().block;
    prepare_listing(core, block, lane_of(block));
    lane.waiting.pop_front();
    --lane.users;
    const auto count = core.unfinished_uses.find(block);
    if (--count->second) continue;
    core.unfinished_uses.erase(count);
    make_reusable(core, block);
  }
}

Block* region_around(const Heap& heap, Address address) {
  const auto found =
      std::ranges::find_if(heap.regions, [&](Block* region) { return region->range().contains(address); });
  return found == heap.regions.end() ? nullptr : *found;
}

Block* block_around(Core& core, Address address) {
  if (Block* block = *core.live.find(address)) return block;
  Block* found = nullptr;
  core.for_each_heap([&](Pool& /*pool*/, Heap& heap) {
    if (Block* region = region_around(heap, address)) found = locate(region->after, address);
  });
  return found;
}

}  // namespace repage
