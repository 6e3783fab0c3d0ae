#include "allocator/device/progress.h"

#include "allocator/base/error.h"
#include "allocator/device/blocks.h"
#include "allocator/device/idle.h"
#include "allocator/device/policy.h"
#include "allocator/device/sweep.h"

namespace repage {
namespace {

bool may_name(const Lane& lane, const Lane* caller) {
  return lane.status == Lane::Status::kOpen || (&lane == caller && lane.status == Lane::Status::kTransient);
}

// A stream that turns out to have been destroyed is no failure of the call in hand.
template <class Work>
void unless_destroyed(Lane& lane, const Lane* caller, Work&& work) {
  try {
    work();
  } catch (const Error&) {
    if (&lane == caller || lane.status != Lane::Status::kTransient) throw;
  }
}

void catch_up(Core& core, Lane& lane, const Lane* caller) {
  // With separate streams, only recorded uses have anything to gain from a fence.
  const bool worth_it =
      !core.lanes.separate() || (!lane.waiting.empty() && lane.waiting.back().epoch == lane.clock);
  if (worth_it && may_name(lane, caller)) unless_destroyed(lane, caller, [&] { core.lanes.fence(lane); });
  core.lanes.poll(lane);
  finish_uses(core, lane);
}

void use_progress(Core& core, const Lane* caller) {
  for (Lane& lane : core.lanes) finish_uses(core, lane);
  unmap_stale(core);
  sweep(core, caller);
}

bool has_unpassed_blocks(Core& core) {
  bool found = false;
  core.for_each_heap([&](Pool& pool, Heap& heap) {
    for (const Cache& cache : heap.caches) {
      if (found || pool.pinned() || cache.lane->settled()) continue;
      cache.for_each(0, [&](const Block* block) { found |= !cache.lane->has_passed(block->epoch); });
    }
  });
  return found;
}

// By lane, the bytes that become usable when its last fence completes.
std::pmr::unordered_map<const Lane*, size_t> gains(Core& core, const Cache* taker) {
  std::pmr::unordered_map<const Lane*, size_t> bytes(&core.memory);
  const auto is_fenced = [](const Lane& lane, Epoch epoch) {
    return !lane.fences.empty() && epoch <= lane.fences.back().epoch;
  };
  for (const Lane& lane : core.lanes) {
    for (const Use& use : lane.waiting) {
      const bool usable = !taker || !core.lanes.separate() || use.block->home == taker;
      if (usable && is_fenced(lane, use.epoch)) bytes[&lane] += use.block->size;
    }
  }
  if (core.lanes.separate()) return bytes;
  const auto count = [&](const Block* block) {
    const Lane& lane = lane_of(block);
    if (!lane.has_passed(block->epoch) && is_fenced(lane, block->epoch)) bytes[&lane] += block->size;
  };
  core.for_each_heap([&](Pool& pool, Heap& heap) {
    for (const Cache& cache : heap.caches) {
      if (!pool.pinned()) cache.for_each(0, count);
    }
  });
  for (const Block* block = core.stale; block; block = block->next) count(block);
  return bytes;
}

}  // namespace

bool capture_under_way(Core& core, Lane* caller) {
  // A capture that allocates does so from a pinned pool. Without one, a request asks only about its own
  // stream.
  const bool possible = !caller || std::ranges::any_of(core.pools, [](const Pool& pool) {
    return pool.routed || (pool.options.kind == REPAGE_POOL_GRAPH && !pool.dead);
  });
  const bool routed = std::ranges::any_of(core.pools, &Pool::routed);
  bool found = false;
  for (Lane& lane : core.lanes) {
    if (may_name(lane, caller) && (possible || &lane == caller)) {
      unless_destroyed(lane, caller, [&] { found |= core.lanes.is_capturing(lane); });
    } else {
      found |= routed && lane.capturing;
    }
  }
  return found;
}

void refuse_in_capture(Core& core, Lane* caller, const char* what) {
  if (capture_under_way(core, caller))
    fail(REPAGE_CAPTURING, what, " is not possible while a CUDA graph is being captured");
}

void collect(Core& core, Lane* caller) {
  for (Lane& lane : core.lanes) catch_up(core, lane, caller);
  use_progress(core, caller);
}

void collect_pending(Core& core) {
  for (Lane& lane : core.lanes) {
    if (!lane.waiting.empty()) catch_up(core, lane, nullptr);
  }
}

void wait_for_stream(Core& core, Lane& lane) {
  ++core.counters.stream_waits;
  core.lanes.wait(lane);
}

bool wait_for_a_stream(Core& core, Cache* taker, size_t lacking) {
  Lane* caller = taker ? taker->lane : nullptr;
  auto bytes = gains(core, taker);
  // The caller's own stream comes first if it has enough: its work has to finish before the new block is used
  // anyway, while another stream may be parked for long. So does the caller's own when it alone keeps idle
  // handles from being released, though it has freed nothing.
  Lane* chosen = nullptr;
  for (Lane& lane : core.lanes) {
    if (bytes[&lane] > bytes[chosen]) chosen = &lane;
  }
  const bool own_fence = caller && !caller->fences.empty();
  if (own_fence && bytes[caller] >= std::max<size_t>(lacking, 1)) chosen = caller;
  if (own_fence && !chosen && !core.lanes.separate()) chosen = caller;
  // With separate streams, a device wait frees far more than several streams that each have too little.
  if (!chosen || (core.lanes.separate() && bytes[chosen] < lacking)) return false;
  wait_for_stream(core, *chosen);
  for (Lane& lane : core.lanes) core.lanes.poll(lane);
  use_progress(core, caller);
  return true;
}

bool device_wait_would_help(Core& core) {
  return std::ranges::any_of(core.pools, [](const Pool& pool) { return pool.dead && pool.pinned(); }) ||
         std::ranges::any_of(core.lanes, [](const Lane& lane) { return !lane.waiting.empty(); }) ||
         core.stale || core.stale_until_wait || has_unpassed_blocks(core);
}

void wait_for_device(Core& core, Lane* caller) {
  ++core.counters.device_waits;
  core.lanes.wait_for_all(room_on_device(core) > 0);
  while (Block* block = core.stale_until_wait) {
    core.stale_until_wait = std::exchange(block->next, std::exchange(core.stale, block));
  }
  for (Pool& pool : core.pools) pool.drained = pool.dead;
  use_progress(core, caller);
  // Freeing a segment waits for the device too, so what is left of a plain pool goes at the next such wait.
  for (Pool& pool : core.pools) pool.drained = pool.drained && pool.paged;
}

Block* adopt(Core& core, Block* block, Cache& cache) noexcept {
  block->home->remove(block);
  block->home = &cache;
  return list_block(core.records, block, State::kFree, 0);
}

bool adopt_all(Core& core, Cache& cache) noexcept {
  bool any = false;
  for (Cache& other : cache.heap->caches) {
    if (&other == &cache || other.tier != cache.tier) continue;
    other.for_each(0, [&](Block* block) {
      if (!other.lane->has_passed(block->epoch)) return;
      adopt(core, block, cache);
      any = true;
    });
  }
  return any;
}

}  // namespace repage
