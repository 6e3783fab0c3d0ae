// Allocating and freeing. Each call tries the common case first, with no exception frame and no checks that
// the case does not need, and otherwise starts over on the general path.

#include "allocator/device/blocks.h"

#include "allocator/api/arguments.h"

using namespace repage;

namespace {

[[gnu::flatten]] inline bool hit(repage_allocator* allocator, repage_pool* pool, size_t size, void* stream,
                                 uint64_t flags, void** out) noexcept {
  if (!is_usable(allocator) || !out || size - 1 >= FreeIndex::kSizeBound / 2) return false;
  const auto name = name_stream_quickly(allocator->gpu.owner(), stream, naming_for(flags));
  if (!name) return false;
  const std::lock_guard lock(allocator->mutex);
  if (flags & REPAGE_FW_FROM_TORCH && !allocator->serves_torch) return false;
  const Block* block = try_hit(*allocator, pool, *name, size, flags & REPAGE_TRANSIENT_STREAM);
  if (!block) return false;
  *out = to_pointer(block->address);
  if (allocator->settings.validate) validate_or_abort(*allocator);
  return true;
}

[[gnu::noinline]] repage_status allocate_slowly(repage_allocator* allocator, const repage_request* given,
                                                void** out) {
  return with_allocator(allocator, [&](Core& core, Lock& lock) {
    required(out, "out") = nullptr;
    const Request request = request_of(core, read_struct(given, "the request"));
    if (request.size) {
      *out = to_pointer(allocate(core, lock, request));
    } else if (request.flags & REPAGE_TRANSIENT_STREAM) {
      lane_for(core, request.stream, request.flags);
    }
  });
}

// Returns the size of an ordinary live block after freeing it, and otherwise 0.
[[gnu::flatten]] inline size_t free_plainly(repage_allocator* allocator, void* pointer,
                                            bool& is_live) noexcept {
  if (!is_usable(allocator)) return 0;
  const std::lock_guard lock(allocator->mutex);
  Block** link = allocator->live.find(to_address(pointer));
  Block* block = *link;
  is_live = block != nullptr;
  if (!block || block->marks) return 0;
  const size_t size = block->size;
  allocator->live.remove(link);
  end_life(*allocator, block);
  if (allocator->settings.validate) validate_or_abort(*allocator);
  return size;
}

[[gnu::noinline]] repage_status free_slowly(repage_allocator* allocator, void* pointer, size_t& size) {
  // A forked child drops its copies of the parent's objects, and the memory is not the child's to free.
  if (!pointer || (allocator && !is_usable(allocator))) return REPAGE_OK;
  return with_allocator(allocator, [&](Core& core) {
    Block** link = live_link(core, pointer);
    const size_t freed = (*link)->size;
    free_block(core, link);
    size = freed;
  });
}

repage_status record(repage_allocator* allocator, void* pointer, void* stream, std::optional<int> device,
                     uint64_t flags) {
  if (!pointer) return REPAGE_OK;
  return with_allocator(allocator, [&](Core& core) {
    Block* block = *live_link(core, pointer);
    record_use(core, block, lane_for(core, stream, flags, device), flags & REPAGE_FW_FROM_TORCH);
  });
}

}  // namespace

repage_status repage_allocate(repage_allocator* allocator, size_t size, repage_stream stream, void** out) {
  if (hit(allocator, nullptr, size, stream, 0, out)) return REPAGE_OK;
  const repage_request request{sizeof request, size, 0, stream, nullptr, 0};
  return allocate_slowly(allocator, &request, out);
}

repage_status repage_fw_allocate(repage_allocator* allocator, size_t size, repage_stream stream, void** out) {
  if (hit(allocator, nullptr, size, stream, REPAGE_FW_FROM_TORCH, out)) return REPAGE_OK;
  const repage_request request{sizeof request, size, 0, stream, nullptr, REPAGE_FW_FROM_TORCH};
  return allocate_slowly(allocator, &request, out);
}

repage_status repage_allocate_with(repage_allocator* allocator, const repage_request* request, void** out) {
  const bool ordinary = request && request->struct_size == sizeof *request &&
                        (request->alignment == 0 ||
                         (request->alignment <= kQuantum && std::has_single_bit(request->alignment))) &&
                        !(request->flags & ~kRequestFlags);
  if (ordinary && hit(allocator, request->pool, request->size, request->stream, request->flags, out)) {
    return REPAGE_OK;
  }
  return allocate_slowly(allocator, request, out);
}

repage_status repage_free(repage_allocator* allocator, void* pointer) {
  bool is_live = false;
  size_t size = free_plainly(allocator, pointer, is_live);
  return size ? REPAGE_OK : free_slowly(allocator, pointer, size);
}

size_t repage_fw_try_free(repage_allocator* allocator, void* pointer) {
  bool is_live = false;
  size_t size = free_plainly(allocator, pointer, is_live);
  if (!size && is_live) free_slowly(allocator, pointer, size);
  return size;
}

repage_status repage_free_on(repage_allocator* allocator, void* pointer, repage_stream stream) {
  if (!pointer || (allocator && !is_usable(allocator))) return REPAGE_OK;
  return with_allocator(allocator, [&](Core& core) {
    Block** link = live_link(core, pointer);
    Lane& lane = lane_for(core, stream, 0);
    if (&lane != &lane_of(*link)) move_to_lane(*link, lane);
    free_block(core, link);
  });
}

repage_status repage_record_stream(repage_allocator* allocator, void* pointer, repage_stream stream) {
  return record(allocator, pointer, stream, {}, 0);
}

repage_status repage_fw_record_stream(repage_allocator* allocator, void* pointer, repage_stream stream,
                                      int device, uint64_t flags) {
  return record(allocator, pointer, stream, device, flags);
}

repage_status repage_fw_allocate_at(repage_allocator* allocator, const repage_request* request,
                                    void* pointer) {
  return with_allocator(allocator, [&](Core& core) {
    const Request checked = request_of(core, read_struct(request, "the request"));
    if (!checked.size) fail(REPAGE_INVALID_ARGUMENT, "a block of size 0 has no address");
    allocate_at(core, checked, to_address(pointer));
  });
}
