#pragma once

// How much memory to hold, and in handles of what size. docs/policy.md gives the reasons and measurements.

#include "allocator/device/demand.h"
#include "allocator/placement/filling.h"

namespace repage {

size_t limit_of(const Core& core);
size_t headroom_of(const Core& core);

// How much more device memory may be taken: within the limit, and leaving the headroom.
size_t room_on_device(const Core& core, const MemoryInfo& info);
// These two ask the driver, inside a DriverScope. The second adds the idle memory that could move.
size_t room_on_device(const Core& core, Effort effort = Effort::kOrdinary);
size_t available_bytes(Core& core);
// How much may be taken for a request of `size` while idle memory could be moved instead.
size_t room_within_slack(const Core& core, size_t size);

// With separate streams, the addresses that moves leave stay mapped until the next device wait. This says
// whether there are few enough of them for another move.
bool may_add_stale(const Core& core);

// What the policy remembers. Call the first once a request that missed the cache has its memory, and the
// second before choosing handle sizes.
void note_demand(Core& core, size_t size) noexcept;
void note_stranding(Core& core);
// Starts afresh, when the program has given memory back on purpose.
void forget_demand(Core& core) noexcept;

HandleSizes handle_sizes(const Core& core, const Heap& heap, size_t size);
// Puts the handles whose loss does least harm first.
void rank_idle_handles(std::span<IdleHandle> idle);

size_t segment_size(const Core& core, size_t size);
// How many addresses to reserve for a heap that has no place for `size` bytes.
size_t region_size(const Core& core, const Heap& heap, size_t size);

}  // namespace repage
