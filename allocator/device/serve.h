#pragma once

// Serving a request that missed its stream's cache: what is tried, and in what order.

#include "allocator/device/core.h"

namespace repage {

struct Request {
  Pool* pool;
  size_t size;  // not 0
  size_t alignment = kQuantum;
  void* stream = nullptr;
  uint64_t flags = 0;
  Buffer* buffer = nullptr;  // then the block is what the buffer lacks of `size` bytes
  Guess guess{};
  bool ahead = false;  // for no stream in particular, and outside the budget
};

// Thrown when the device is full, for the caller to explain while it still holds the lock.
struct Shortage {
  size_t size;
  bool may_spill;
};

inline Naming naming_for(uint64_t flags) {
  const bool from_torch = flags & REPAGE_FW_FROM_TORCH;
  return {from_torch && !(flags & REPAGE_TRANSIENT_STREAM), from_torch};
}

// The lane of a stream that the current call names, on the allocator's own device unless another is given.
// Call it outside any DriverScope.
Lane& lane_for(Core& core, void* stream, uint64_t flags, std::optional<int> device = {});
void refuse_if_asleep(const Pool& pool);

// Returns an unlisted block in the stream's cache, with room for it in the live table. It drops `lock` around
// callbacks. Throws Shortage, or an Error. Returns null only for a buffer that lacks nothing.
Block* serve(Core& core, Lock& lock, const Request& request);

// serve(), and the block made live.
Address allocate(Core& core, Lock& lock, Request request);
// Makes a block live at a given address in free memory of the request's pool.
void allocate_at(Core& core, const Request& request, Address address);

}  // namespace repage
