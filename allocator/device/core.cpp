#include "allocator/device/core.h"

namespace repage {
namespace {

// Unique in the process, so that neither a destroyed pool's handle nor another allocator's is accepted.
uintptr_t next_pool_id() {
  static std::atomic<uintptr_t> next{1};
  return next.fetch_add(1);
}

}  // namespace

Cache::Cache(Heap& owner, Lane& stream, Tier where)
    : heap(&owner), pool(owner.pool), lane(&stream), tier(where), large(owner.large()) {}

Cache& Heap::cache_for(Lane& lane, Tier tier) {
  for (Cache& cache : caches) {
    if (cache.lane == &lane && cache.tier == tier) return cache;
  }
  return caches.emplace_back(*this, lane, tier);
}

Pool::Pool(Core& owner, const repage_fw_pool_options& what, bool has_pages, std::pmr::memory_resource* memory)
    : id(next_pool_id()),
      paged(has_pages && what.kind != REPAGE_POOL_PLAIN && !what.allocate),
      core(&owner),
      options(what),
      name(memory),
      heaps(memory),
      small(&heaps.emplace_back(*this, Heap::Role::kSmall, memory)),
      large(&heaps.emplace_back(*this, Heap::Role::kLarge, memory)) {}

Core::Core(int device, CUcontext context, const Settings& initial)
    : settings(initial),
      gpu(device, context, initial.vmm),
      pages(gpu, &memory),
      records(&memory),
      live(&memory),
      lanes(gpu.owner(), &memory),
      pools(&memory),
      buffers(&memory),
      uses(&memory),
      unfinished_uses(&memory),
      exports(&memory),
      imports(&memory),
      farewells(&memory),
      default_pool_(&pools.emplace_back(*this, repage_fw_pool_options{}, gpu.has_pages(), &memory)) {
  configure(initial);
}

void Core::configure(const Settings& changed) {
  settings = changed;
  lanes.keep_separate(settings.streams == StreamMode::kAuto ? serves_torch
                                                            : settings.streams == StreamMode::kSeparate);
}

void Core::serve_torch() {
  serves_torch = true;
  configure(settings);
}

void Core::emit(repage_fw_action action, Range range, const Pool& pool, const Lane& lane) const {
  if (!on_event.function) return;
  const repage_fw_event event{action,
                              to_pointer(range.begin),
                              range.size,
                              lane.name.handle,
                              {pool.options.key[0], pool.options.key[1]}};
  on_event.function(on_event.user, &event);
}

void Core::note_backed(Range range, const Cache& cache) {
  if (!cache.pool->paged) {
    segment_bytes += range.size;
    counters.segments.add(cache.large, 1);
  }
  cache.pool->reserved += range.size;
  counters.reserved.add(cache.large, range.size);
  counters.peak_held = std::max(counters.peak_held, held());
  ++counters.driver_allocations;
  emit(cache.pool->paged ? REPAGE_FW_SEGMENT_MAP : REPAGE_FW_SEGMENT_ALLOC, range, cache);
}

void Core::note_unbacked(Range range, const Cache& cache) {
  if (!cache.pool->paged) {
    segment_bytes -= range.size;
    counters.segments.remove(cache.large, 1);
  }
  cache.pool->reserved -= range.size;
  counters.reserved.remove(cache.large, range.size);
  ++counters.driver_frees;
  emit(cache.pool->paged ? REPAGE_FW_SEGMENT_UNMAP : REPAGE_FW_SEGMENT_FREE, range, cache);
}

}  // namespace repage
