#pragma once

// Growable buffers. Each has a heap of its own, whose first block is the buffer's memory.

#include "allocator/supply/supply.h"

namespace repage {

Buffer& create_buffer(Section& held, repage_pool* handle, size_t max_size, void* owner);
// Makes sure that at least `size` bytes are backed.
void back_buffer(Section& held, const Supply& supply, Buffer& buffer, size_t size, void* stream);
void set_buffer_stream(Section& held, Buffer& buffer, void* stream);
// The first gives up the pages past `size`. Without a stream, both free on the buffer's own.
void shrink_buffer(Section& held, Buffer& buffer, size_t size, std::optional<void*> stream);
void destroy_buffer(Section& held, Buffer& buffer, std::optional<void*> stream);

}  // namespace repage
