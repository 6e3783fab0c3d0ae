// Allocating and freeing. Each call tries the common case first, with no exception frame and no checks that
// the case does not need, and otherwise starts over on the general path.

#include <bit>

#include "allocator/api/arguments.h"
#include "allocator/features/stream_use.h"

using namespace repage;

namespace {

[[gnu::always_inline]] inline bool hit(repage_allocator* allocator, repage_pool* pool, size_t size,
                                       void* stream, uint64_t flags, void** out) noexcept {
  return is_usable(allocator) && out && size - 1 < FreeIndex::kLargestRequest &&
         allocator->try_hit(pool, size, stream, flags, *out);
}

[[gnu::noinline]] repage_status allocate_slowly(repage_allocator* allocator, const repage_request* request,
                                                void** out) {
  return with_allocator(allocator, [&](DeviceAllocator& engine) {
    required(out, "out") = nullptr;
    *out = to_pointer(engine.allocate(request_of(request)));
  });
}

[[gnu::noinline]] repage_status free_slowly(repage_allocator* allocator, void* pointer,
                                            std::optional<void*> stream, size_t& size) {
  if (!pointer || is_inherited(allocator)) return REPAGE_OK;
  return with_allocator(allocator,
                        [&](DeviceAllocator& engine) { size = engine.free(to_address(pointer), stream); });
}

repage_status record(repage_allocator* allocator, void* pointer, void* stream, std::optional<int> device,
                     uint64_t flags) {
  if (!pointer) return REPAGE_OK;
  return with_lock(allocator,
                   [&](Call& held) { record_stream(held, to_address(pointer), stream, device, flags); });
}

}  // namespace

[[gnu::flatten]] repage_status repage_allocate(repage_allocator* allocator, size_t size, repage_stream stream,
                                               void** out) {
  if (hit(allocator, nullptr, size, stream, 0, out)) return REPAGE_OK;
  const repage_request request{sizeof request, size, 0, stream, nullptr, 0};
  return allocate_slowly(allocator, &request, out);
}

[[gnu::flatten]] repage_status repage_fw_allocate(repage_allocator* allocator, size_t size,
                                                  repage_stream stream, void** out) {
  if (hit(allocator, nullptr, size, stream, REPAGE_FW_FROM_TORCH, out)) return REPAGE_OK;
  const repage_request request{sizeof request, size, 0, stream, nullptr, REPAGE_FW_FROM_TORCH};
  return allocate_slowly(allocator, &request, out);
}

[[gnu::flatten]] repage_status repage_allocate_with(repage_allocator* allocator,
                                                    const repage_request* request, void** out) {
  const bool ordinary = request && request->struct_size == sizeof *request &&
                        (request->alignment == 0 ||
                         (request->alignment <= kQuantum && std::has_single_bit(request->alignment))) &&
                        !(request->flags & ~kHitFlags);
  if (ordinary && hit(allocator, request->pool, request->size, request->stream, request->flags, out))
    return REPAGE_OK;
  return allocate_slowly(allocator, request, out);
}

[[gnu::flatten]] repage_status repage_free(repage_allocator* allocator, void* pointer) {
  bool is_live = false;
  size_t size = is_usable(allocator) ? allocator->try_free(to_address(pointer), is_live) : 0;
  return size ? REPAGE_OK : free_slowly(allocator, pointer, {}, size);
}

[[gnu::flatten]] size_t repage_fw_try_free(repage_allocator* allocator, void* pointer) {
  bool is_live = false;
  size_t size = is_usable(allocator) ? allocator->try_free(to_address(pointer), is_live) : 0;
  if (!size && is_live) free_slowly(allocator, pointer, {}, size);
  return size;
}

repage_status repage_free_on(repage_allocator* allocator, void* pointer, repage_stream stream) {
  size_t size = 0;
  return free_slowly(allocator, pointer, stream, size);
}

repage_status repage_record_stream(repage_allocator* allocator, void* pointer, repage_stream stream) {
  return record(allocator, pointer, stream, {}, 0);
}

repage_status repage_fw_record_stream(repage_allocator* allocator, void* pointer, repage_stream stream,
                                      int device, uint64_t flags) {
  return record(allocator, pointer, stream, device, flags);
}

repage_status repage_forget_stream(repage_allocator* allocator, repage_stream stream) {
  return with_lock(allocator, [&](Call& held) { forget_stream(held, stream); });
}

repage_status repage_share_cache(repage_allocator* allocator, repage_pool* pool, repage_stream stream) {
  return with_lock(allocator, [&](Call& held) { share_cache(held, pool, stream); });
}

repage_status repage_fw_allocate_at(repage_allocator* allocator, const repage_request* request,
                                    void* pointer) {
  return with_allocator(allocator, [&](DeviceAllocator& engine) {
    const Request given = request_of(request);
    if (!given.size) fail(REPAGE_INVALID_ARGUMENT, "a block of size 0 has no address");
    engine.allocate_at(given, to_address(pointer));
  });
}
