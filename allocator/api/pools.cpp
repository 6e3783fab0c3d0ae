// Pools, growable buffers, and the calls that fill or empty the cache.

#include "allocator/device/pools.h"

#include "allocator/api/arguments.h"
#include "allocator/device/buffers.h"
#include "allocator/device/restore.h"
#include "allocator/device/sleep.h"

using namespace repage;

namespace {

Buffer& unwrap(repage_buffer* buffer) { return *reinterpret_cast<Buffer*>(buffer); }
const Buffer& unwrap(const repage_buffer* buffer) { return *reinterpret_cast<const Buffer*>(buffer); }
repage_allocator* owner_of(repage_buffer* buffer) {
  return static_cast<repage_allocator*>(unwrap(buffer).heap->pool->core);
}

template <class Work>
repage_status with_buffer(repage_buffer* buffer, size_t size, Work&& work) {
  if (!buffer) return guarded([] { fail(REPAGE_INVALID_ARGUMENT, "the buffer is NULL"); });
  return with_allocator(owner_of(buffer), [&](Core& core, Lock& lock) {
    check_size(size);
    const size_t most = unwrap(buffer).max_size;
    if (size > most)
      fail(REPAGE_INVALID_ARGUMENT, "the buffer was made for at most ", most, " bytes, not ", size);
    work(core, lock, unwrap(buffer));
  });
}

}  // namespace

repage_status repage_pool_create(repage_allocator* allocator, const repage_pool_options* options,
                                 repage_pool** out) {
  return with_allocator(allocator, [&](Core& core) {
    required(out, "out") = nullptr;
    const repage_pool_options given =
        options ? read_struct(options, "the pool options") : repage_pool_options{};
    repage_fw_pool_options full{};
    full.kind = checked_enum(given.kind, REPAGE_POOL_PLAIN, "pool kind");
    *out = create_pool(core, full, checked_name(given.name), given.budget).handle();
  });
}

repage_status repage_fw_pool_create(repage_allocator* allocator, const repage_fw_pool_options* options,
                                    repage_pool** out) {
  return with_allocator(allocator, [&](Core& core) {
    required(out, "out") = nullptr;
    const auto kind = checked_enum(required(options, "options").kind, REPAGE_POOL_PLAIN, "pool kind");
    if (options->allocate && (kind == REPAGE_POOL_GRAPH || !options->release)) {
      fail(REPAGE_INVALID_ARGUMENT,
           "a source of segments needs a plain or shared pool and a release function");
    }
    *out = create_pool(core, *options, {}, 0).handle();
  });
}

repage_status repage_pool_destroy(repage_allocator* allocator, repage_pool* pool) {
  if (!pool || (allocator && !is_usable(allocator))) return REPAGE_OK;
  return with_allocator(allocator, [&](Core& core) { destroy_pool(core, named_pool_of(core, pool)); });
}

repage_status repage_fw_pool_set(repage_allocator* allocator, repage_pool* pool, repage_fw_pool_flag flag,
                                 int on) {
  return with_allocator(allocator,
                        [&](Core& core) { set_pool_flag(core, named_pool_of(core, pool), flag, on != 0); });
}

repage_status repage_fw_drop_dead_pools(repage_allocator* allocator) {
  return with_allocator(allocator, drop_dead_pools);
}

repage_status repage_fw_restore(repage_allocator* allocator, const repage_request* request,
                                repage_fw_range region, int small, const repage_fw_range* backed,
                                size_t count) {
  return with_allocator(allocator, [&](Core& core) {
    const auto convert = [](repage_fw_range range) { return Range{to_address(range.pointer), range.size}; };
    std::pmr::vector<Range> ranges(&core.memory);
    for (size_t i = 0; i < count; ++i) ranges.push_back(convert((&required(backed, "backed"))[i]));
    restore_region(core, request_of(core, read_struct(request, "the request")), convert(region), small != 0,
                   ranges);
  });
}

repage_status repage_pool_sleep(repage_allocator* allocator, repage_pool* pool, repage_sleep_mode mode) {
  return with_allocator(allocator, [&](Core& core) {
    sleep(core, named_pool_of(core, pool),
          checked_enum(mode, REPAGE_SLEEP_DISCARD, "sleep mode") == REPAGE_SLEEP_KEEP);
  });
}

repage_status repage_pool_wake(repage_allocator* allocator, repage_pool* pool) {
  return with_allocator(allocator, [&](Core& core) { wake(core, named_pool_of(core, pool)); });
}

repage_status repage_trim(repage_allocator* allocator, size_t keep) {
  return with_allocator(allocator, [&](Core& core) { trim(core, keep); });
}

repage_status repage_prewarm(repage_allocator* allocator, repage_pool* pool, size_t bytes) {
  return with_allocator(allocator, [&](Core& core, Lock& lock) {
    check_size(bytes);
    Pool& known = pool_of(core, pool);
    if (bytes) prewarm(core, lock, known, bytes);
  });
}

repage_status repage_forget_stream(repage_allocator* allocator, repage_stream stream) {
  return with_allocator(allocator, [&](Core& core) { forget_stream(core, stream); });
}

repage_status repage_set_evict_callback(repage_allocator* allocator, repage_evict_fn callback, void* user) {
  return with_allocator(allocator, [&](Core& core) { core.on_shortage = {callback, user}; });
}

repage_status repage_buffer_create(repage_allocator* allocator, repage_pool* pool, size_t max_size,
                                   repage_buffer** out) {
  return with_allocator(allocator, [&](Core& core) {
    required(out, "out") = nullptr;
    check_size(max_size);
    if (!max_size) fail(REPAGE_INVALID_ARGUMENT, "a buffer's largest size is 0");
    *out = reinterpret_cast<repage_buffer*>(&create_buffer(core, pool_of(core, pool), max_size));
  });
}

repage_status repage_buffer_resize(repage_buffer* buffer, size_t size, repage_stream stream) {
  // Only a resize lowers `backed`, and there is one at a time.
  if (buffer && size >= unwrap(buffer).size &&
      size <= std::min(unwrap(buffer).backed.load(), unwrap(buffer).max_size)) {
    unwrap(buffer).size = size;
    return REPAGE_OK;
  }
  return with_buffer(buffer, size, [&](Core& core, Lock& lock, Buffer& known) {
    if (size < known.size) {
      shrink_buffer(core, known, size, stream);
    } else {
      back_buffer(core, lock, known, size, stream);
    }
    known.size = size;
  });
}

repage_status repage_buffer_prepare(repage_buffer* buffer, size_t size, repage_stream stream) {
  return with_buffer(buffer, size, [&](Core& core, Lock& lock, Buffer& known) {
    back_buffer(core, lock, known, size, stream);
  });
}

void* repage_buffer_data(const repage_buffer* buffer) {
  return buffer ? to_pointer(unwrap(buffer).address) : nullptr;
}

size_t repage_buffer_size(const repage_buffer* buffer) { return buffer ? unwrap(buffer).size.load() : 0; }

repage_status repage_buffer_destroy(repage_buffer* buffer, repage_stream stream) {
  if (!buffer || !is_usable(owner_of(buffer))) return REPAGE_OK;
  return with_buffer(buffer, 0,
                     [&](Core& core, Lock& /*lock*/, Buffer& known) { destroy_buffer(core, known, stream); });
}
