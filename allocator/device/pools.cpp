#include "allocator/device/pools.h"

#include "allocator/base/error.h"
#include "allocator/device/idle.h"
#include "allocator/device/policy.h"
#include "allocator/device/progress.h"
#include "allocator/device/serve.h"
#include "allocator/device/sharing.h"
#include "allocator/device/sleep.h"
#include "allocator/device/sweep.h"

namespace repage {
namespace {

bool is_dead_with_memory(const Pool& pool) {
  // Live blocks may keep a dead pool in being for long, and there is no use in waiting for those.
  const auto has_free_block = [](const Heap& heap) {
    return !std::ranges::all_of(heap.caches, &Cache::empty);
  };
  return pool.dead && pool.pinned() && std::ranges::any_of(pool.heaps, has_free_block);
}

// A stream may be parked for long, so nothing is waited for unless memory can then be released.
void settle(Core& core) {
  collect(core, nullptr);
  for (Lane& lane : core.lanes) {
    if (!lane.waiting.empty() && !lane.fences.empty()) wait_for_stream(core, lane);
  }
  collect_pending(core);
  if (!idle_bytes_after_waiting(core) && std::ranges::none_of(core.pools, is_dead_with_memory)) return;
  while (wait_for_a_stream(core, nullptr, 0)) {
  }
  // PyTorch's empty_cache ends in cudaFree, which also waits for streams that were never recorded.
  const bool as_cuda_free = core.serves_torch && !core.lanes.separate();
  if (as_cuda_free || device_wait_would_help(core)) wait_for_device(core, nullptr);
}

void free_regions(Core& core, Pool& pool, Heap& heap) {
  for (const Block* region : heap.regions) {
    if (pool.paged) {
      core.gpu.unreserve(region->range());
    } else if (!pool.has_own_source()) {
      core.gpu.free_segment(region->address);
    }
  }
}

}  // namespace

Pool& create_pool(Core& core, const repage_fw_pool_options& options, std::string_view name, size_t budget) {
  const auto has_the_name = [name](const Pool& pool) { return !pool.dead && pool.name == name; };
  if (!name.empty() && std::ranges::any_of(core.pools, has_the_name)) {
    fail(REPAGE_INVALID_ARGUMENT, "there is already a pool named '", name, "'");
  }
  std::pmr::list<Pool> fresh(&core.memory);
  Pool& pool = fresh.emplace_back(core, options, core.gpu.has_pages(), &core.memory);
  pool.name = name;
  if (budget) pool.budget = budget;
  core.pools.splice(core.pools.end(), fresh);
  return pool;
}

void destroy_pool(Core& core, Pool& pool) {
  if (pool.buffers)
    fail(REPAGE_INVALID_ARGUMENT, "pool '", pool.name, "' still has buffers; destroy them first");
  if (pool.slumber) abandon_slumber(core, pool);
  pool.dead = true;
  forget_recent_caches(core, pool);
  if (pool.routed) {
    pool.routed = 1;
    set_pool_flag(core, pool, REPAGE_FW_POOL_ROUTED, false);
  }
  // A pool that never had memory has nothing that a replay could touch.
  pool.drained =
      pool.drained || std::ranges::all_of(pool.heaps, [](const Heap& heap) { return heap.regions.empty(); });
  if (pool.pinned()) return;
  attempt([&core] {
    const DriverScope scope(core.gpu.context());
    if (!capture_under_way(core, nullptr)) collect(core, nullptr);
  });
}

void set_pool_flag(Core& core, Pool& pool, repage_fw_pool_flag flag, bool on) {
  switch (flag) {
    case REPAGE_FW_POOL_ROUTED:
      if (on || pool.routed) pool.routed += on ? 1 : -1;
      // A transient stream cannot be asked whether its capture has ended.
      if (std::ranges::none_of(core.pools, &Pool::routed)) {
        for (Lane& lane : core.lanes) lane.capturing = false;
      }
      return;
    case REPAGE_FW_POOL_NO_SPLIT:
      pool.no_split = on && !pool.paged;
      return forget_recent_caches(core, pool);
    case REPAGE_FW_POOL_USE_ON_OOM:
      pool.use_on_oom = on;
      return;
  }
  fail(REPAGE_INVALID_ARGUMENT, "unknown pool flag ", static_cast<int>(flag));
}

void prewarm(Core& core, Lock& lock, Pool& pool, size_t bytes) {
  Request request{&pool, bytes};
  request.flags = REPAGE_NO_SPILL;
  request.ahead = true;
  Block* block = serve(core, lock, request);
  list_block(core.records, block, State::kFree, 0);
}

void trim(Core& core, size_t keep) {
  const DriverScope scope(core.gpu.context());
  refuse_in_capture(core, nullptr, "trimming");
  settle(core);
  pool_finished_blocks(core, core.lanes.nobody());
  release_idle(core, keep ? excess(idle_bytes(core), keep) : kUnlimited);
  core.for_each_heap([&core](Pool& pool, Heap& heap) {
    if (!pool.pinned() && heap.role != Heap::Role::kBuffer) free_empty_regions(core, heap);
  });
  sweep(core, nullptr);
  if (!keep) forget_demand(core);
}

void drop_dead_pools(Core& core) {
  if (std::ranges::none_of(core.pools, is_dead_with_memory)) return;
  const DriverScope scope(core.gpu.context());
  refuse_in_capture(core, nullptr, "trimming");
  wait_for_device(core, nullptr);
}

void forget_stream(Core& core, void* stream) {
  if (driver_has_shut_down()) return;
  Lane* lane = core.lanes.find(name_stream(core.gpu.owner(), stream), core.gpu.ordinal());
  if (!lane) return;
  const DriverScope scope(core.gpu.context());
  core.lanes.close(*lane);
  // A server that makes a stream for each request may never miss its cache again, so this is the time.
  attempt([&core] {
    if (capture_under_way(core, nullptr)) return;
    for (Lane& other : core.lanes) {
      if (other.status == Lane::Status::kClosed) core.lanes.poll(other);
    }
    sweep(core, nullptr);
  });
}

void tear_down(Core& core) {
  if (driver_has_shut_down()) return;
  const DriverScope scope(core.gpu.context());
  refuse_in_capture(core, nullptr, "destroying an allocator");
  core.lanes.wait_for_all(room_on_device(core) > 0);
  std::pmr::list<Farewell> owed(&core.memory);
  for (Pool& pool : core.pools) {
    for (Heap& heap : pool.heaps) {
      for (const Block* region : heap.regions) {
        if (pool.has_own_source()) owed.push_back({pool.options, region->range()});
      }
    }
    if (pool.options.finish) owed.push_back({pool.options, {}});
  }
  core.farewells.splice(core.farewells.end(), owed);
  directory().remove_all(&core);
  core.exports.clear();  // the listener outlives the pages
  close_all_imports(core);
  core.pages.clear();
  core.for_each_heap([&core](Pool& pool, Heap& heap) { free_regions(core, pool, heap); });
}

}  // namespace repage
