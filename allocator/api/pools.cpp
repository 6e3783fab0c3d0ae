// Pools, and the calls that fill or empty the cache.

#include "allocator/features/pools.h"
#include "allocator/api/arguments.h"
#include "allocator/features/restore.h"
#include "allocator/supply/trim.h"

using namespace repage;

repage_status repage_pool_create(repage_allocator* allocator, const repage_pool_options* options,
                                 repage_pool** out) {
  return with_lock(allocator, [&](Call& held) {
    required(out, "out") = nullptr;
    const repage_pool_options given =
        options ? read_struct(options, "the pool options") : repage_pool_options{};
    repage_fw_pool_options full{};
    full.kind = checked_enum(given.kind, REPAGE_POOL_PLAIN, "pool kind");
    *out = held->pools.create(full, checked_name(given.name), given.budget).handle();
  });
}

repage_status repage_fw_pool_create(repage_allocator* allocator, const repage_fw_pool_options* options,
                                    repage_pool** out) {
  return with_lock(allocator, [&](Call& held) {
    required(out, "out") = nullptr;
    const auto kind = checked_enum(required(options, "options").kind, REPAGE_POOL_PLAIN, "pool kind");
    if (options->allocate && (kind == REPAGE_POOL_GRAPH || !options->release))
      fail(REPAGE_INVALID_ARGUMENT,
           "a source of segments needs a plain or shared pool and a release function");
    *out = held->pools.create(*options, {}, 0).handle();
  });
}

repage_status repage_pool_destroy(repage_allocator* allocator, repage_pool* pool) {
  if (!pool || is_inherited(allocator)) return REPAGE_OK;
  return with_lock(allocator, [&](Call& held) { destroy_pool(held, held.features.sleep, pool); });
}

repage_status repage_pool_set_limits(repage_allocator* allocator, repage_pool* pool,
                                     const repage_pool_limits* limits) {
  return with_lock(allocator, [&](Call& held) {
    const repage_pool_limits given = read_struct(limits, "the limits");
    check_size(given.minimum);
    if (given.cap && given.minimum > given.cap)
      fail(REPAGE_INVALID_ARGUMENT, "the minimum of ", Bytes{given.minimum}, " is above the cap of ",
           Bytes{given.cap});
    set_limits(held, held.features.supply, pool,
               {given.budget ? given.budget : kUnlimited, given.minimum, given.cap ? given.cap : kUnlimited});
  });
}

repage_status repage_fw_pool_set(repage_allocator* allocator, repage_pool* pool, repage_fw_pool_flag flag,
                                 int on) {
  return with_lock(allocator, [&](Call& held) { set_pool_flag(*held, pool, flag, on != 0); });
}

repage_status repage_fw_drop_dead_pools(repage_allocator* allocator) {
  return with_lock(allocator, [&](Call& held) { drop_destroyed_pools(held); });
}

repage_status repage_fw_restore(repage_allocator* allocator, const repage_request* request,
                                repage_fw_range region, int small, const repage_fw_range* backed,
                                size_t count) {
  return with_lock(allocator, [&](Call& held) {
    const auto convert = [](repage_fw_range range) { return Range{to_address(range.pointer), range.size}; };
    std::vector<Range> ranges;
    for (size_t i = 0; i < count; ++i) ranges.push_back(convert((&required(backed, "backed"))[i]));
    restore(held, held.features.supply, request_of(request), convert(region), small != 0, ranges);
  });
}

repage_status repage_pool_sleep(repage_allocator* allocator, repage_pool* pool, repage_sleep_mode mode) {
  return with_lock(allocator, [&](Call& held) {
    held.features.sleep.sleep(held, pool,
                              checked_enum(mode, REPAGE_SLEEP_DISCARD, "sleep mode") == REPAGE_SLEEP_KEEP);
  });
}

repage_status repage_pool_wake(repage_allocator* allocator, repage_pool* pool) {
  return with_lock(allocator,
                   [&](Call& held) { held.features.sleep.wake(held, held.features.supply, pool); });
}

repage_status repage_trim(repage_allocator* allocator, size_t keep) {
  return with_lock(allocator, [&](Call& held) { trim(held, held.features.supply, keep); });
}

repage_status repage_prewarm(repage_allocator* allocator, repage_pool* pool, size_t bytes) {
  return with_lock(allocator, [&](Call& held) {
    check_size(bytes);
    held.features.supply.map_ahead(held, held->pools.pool_or_default(pool), bytes);
  });
}

repage_status repage_set_evict_callback(repage_allocator* allocator, repage_evict_fn callback, void* user) {
  return with_lock(allocator, [&](Call& held) { held.features.supply.set_evict_callback(callback, user); });
}
