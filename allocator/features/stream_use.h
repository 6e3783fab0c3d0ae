#pragma once

// What a program tells the allocator about its streams. docs/reference/embedding.md has the rules.

#include "allocator/supply/section.h"

namespace repage {

void record_stream(Section& held, Address address, void* stream, std::optional<int> device, uint64_t flags);
void forget_stream(Section& held, void* stream);
void share_cache(Section& held, repage_pool* handle, void* stream);

// A transient stream may never be named again, as when a server has a stream or a thread for each request.
// Without a fence, what it has freed would stay with it until the next wait for the device.
void fence_while_named(Section& held, Timeline& timeline) noexcept;
// Makes free the blocks whose recorded streams have finished, if the driver allows.
void poll_pending(Section& held) noexcept;

}  // namespace repage
