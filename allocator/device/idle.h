#pragma once

// Idle memory: finding it, taking it from its addresses, and giving it back to the driver.
// All but idle_handles() and vacate() run inside a DriverScope and outside any capture.

#include <span>

#include "allocator/device/core.h"
#include "allocator/placement/filling.h"

namespace repage {

// The idle handles of one cache that lie outside `spared` and that a block of `taker` could use at once.
// With no taker, those that every stream has finished with.
void add_idle_handles(Core& core, const Cache& cache, const Cache* taker, Range spared,
                      std::pmr::vector<IdleHandle>& out);
// The same over all pools that give their pages away.
std::pmr::vector<IdleHandle> idle_handles(Core& core, const Cache* taker, Range spared);
// Joins the finished free blocks of different streams, since a page or segment may be idle only as a whole.
// Each heap's go to `lane`.
void pool_finished_blocks(Core& core, Lane& lane);

// Gets the host memory that vacate() needs, and `more_records` besides.
void prepare_to_vacate(Core& core, std::span<const IdleHandle> handles, Lane* taker, size_t more_records);
// Makes the handles' addresses stale, and reorders the handles. With a `taker`, the addresses stay mapped
// until its stream has passed this point, as they would have if it had reused them in place.
void vacate(Core& core, std::span<IdleHandle> handles, Lane* taker) noexcept;
// Unmaps the stale addresses whose streams have passed them, which makes them holes.
void unmap_stale(Core& core) noexcept;
void release_handles(Core& core, std::span<IdleHandle> handles);

// Releases finished idle memory of a heap: all, or device memory until `bytes` have gone. Returns how much
// did.
size_t release_idle(Core& core, Heap& heap, size_t bytes = kUnlimited);
// The same over all pools that give their memory away.
enum class Releasing : uint8_t { kPages, kSegments, kBoth };
size_t release_idle(Core& core, size_t bytes, Releasing what = Releasing::kBoth);
// The same as idle_bytes() would be if the pending blocks were free too, and all streams' blocks were joined.
size_t idle_bytes_after_waiting(Core& core);
// Device memory that release_idle could give back once every stream had finished.
size_t idle_bytes(Core& core);
// Device memory that is held but not live: at once, an upper bound on what a request can get without growth.
size_t unused_bytes(const Core& core);
// Live bytes outside sleeping pools.
size_t awake_bytes(const Core& core);
size_t sleeping_bytes(const Core& core);

}  // namespace repage
