// Host pages: bringing them home, and what a framework needs to choose what stands on them.

#include "allocator/api/arguments.h"
#include "allocator/api/registry.h"

using namespace repage;

repage_status repage_pool_unspill(repage_allocator* allocator, repage_pool* pool, size_t* moved) {
  size_t bytes = 0;
  const repage_status status =
      with_lock(allocator, [&](Call& held) { held.features.unspill.run(held, pool, bytes); });
  if (moved) *moved = bytes;
  return status;
}

repage_status repage_fw_spill_is_on(int* on) {
  return guarded([&] { required(on, "on") = Registry::instance().spill_is_on(); });
}

repage_status repage_fw_set_spill_hook(repage_allocator* allocator, void (*hook)(void*, const char*),
                                       void* user) {
  return with_lock(allocator, [&](Call& held) { held.features.host_pages.set_spill_hook(hook, user); });
}

repage_status repage_fw_placement_of(repage_allocator* allocator, void* pointer, repage_fw_placement* out) {
  return with_lock(allocator,
                   [&](Call& held) { required(out, "out") = placement_of(*held, to_address(pointer)); });
}

int64_t repage_fw_end_era(void) { return Eras::end_present(); }

repage_status repage_fw_bytes_on_card(repage_allocator* allocator, size_t* bytes) {
  return with_lock(allocator, [&](Call& held) {
    const Counters& counters = held->usage.now();
    required(bytes, "bytes") =
        excess(held->usage.awake_bytes() + counters.pending_bytes(), counters.spilled.now());
  });
}

repage_status repage_fw_set_paging(repage_allocator* allocator, int on) {
  return with_lock(allocator, [&](Call& held) { held->policy.set_paging(on != 0); });
}

repage_status repage_fw_count_copy(repage_allocator* allocator, size_t size, int change) {
  return with_lock(allocator, [&](Call& held) { held->usage.count_copy(size, change); });
}
