// Growable buffers.

#include "allocator/features/buffers.h"
#include "allocator/api/arguments.h"

using namespace repage;

namespace {

Buffer& unwrap(repage_buffer* buffer) { return *reinterpret_cast<Buffer*>(buffer); }
const Buffer& unwrap(const repage_buffer* buffer) { return *reinterpret_cast<const Buffer*>(buffer); }
repage_allocator* owner_of(repage_buffer* buffer) {
  return static_cast<repage_allocator*>(unwrap(buffer).owner);
}

// Runs `work(Call&, Buffer&)` if `size` is one that the buffer can have.
template <class Work>
repage_status with_buffer(repage_buffer* buffer, size_t size, Work&& work) {
  return guarded([&] {
    if (!buffer) fail(REPAGE_INVALID_ARGUMENT, "the buffer is NULL");
    Call held(checked(owner_of(buffer)));
    check_size(size);
    const size_t most = unwrap(buffer).max_size;
    if (size > most)
      fail(REPAGE_INVALID_ARGUMENT, "the buffer was made for at most ", most, " bytes, not ", size);
    work(held, unwrap(buffer));
  });
}

void back(Call& held, Buffer& buffer, size_t size, repage_stream stream) {
  back_buffer(held, held.features.supply, buffer, size, stream);
  held.features.headroom.give_back(held, Headroom::After::kHit);
}

repage_status destroy(repage_buffer* buffer, std::optional<repage_stream> stream) {
  if (!buffer || is_inherited(owner_of(buffer))) return REPAGE_OK;
  return with_buffer(buffer, 0, [&](Call& held, Buffer& known) { destroy_buffer(held, known, stream); });
}

}  // namespace

repage_status repage_buffer_create(repage_allocator* allocator, repage_pool* pool, size_t max_size,
                                   repage_buffer** out) {
  return with_lock(allocator, [&](Call& held) {
    required(out, "out") = nullptr;
    check_size(max_size);
    if (!max_size) fail(REPAGE_INVALID_ARGUMENT, "a buffer's largest size is 0");
    *out = reinterpret_cast<repage_buffer*>(&create_buffer(held, pool, max_size, allocator));
  });
}

repage_status repage_buffer_resize(repage_buffer* buffer, size_t size, repage_stream stream) {
  // Growth into prepared memory takes no lock: only a resize lowers `backed`, and there is one at a time.
  if (buffer && size >= unwrap(buffer).size &&
      size <= std::min(unwrap(buffer).backed.load(), unwrap(buffer).max_size)) {
    unwrap(buffer).size = size;
    return REPAGE_OK;
  }
  return with_buffer(buffer, size, [&](Call& held, Buffer& known) {
    if (size < known.size) {
      shrink_buffer(held, known, size, stream);
    } else {
      back(held, known, size, stream);
    }
    known.size = size;
  });
}

repage_status repage_buffer_prepare(repage_buffer* buffer, size_t size, repage_stream stream) {
  return with_buffer(buffer, size, [&](Call& held, Buffer& known) { back(held, known, size, stream); });
}

void* repage_buffer_data(const repage_buffer* buffer) {
  return buffer ? to_pointer(unwrap(buffer).address) : nullptr;
}

size_t repage_buffer_size(const repage_buffer* buffer) { return buffer ? unwrap(buffer).size.load() : 0; }

repage_status repage_buffer_set_stream(repage_buffer* buffer, repage_stream stream) {
  return with_buffer(buffer, 0, [&](Call& held, Buffer& known) { set_buffer_stream(held, known, stream); });
}

repage_status repage_buffer_destroy(repage_buffer* buffer, repage_stream stream) {
  return destroy(buffer, stream);
}

repage_status repage_buffer_free(repage_buffer* buffer) { return destroy(buffer, {}); }
