// DeviceAllocator: memory that other processes and other devices reach.

#include "allocator/engine/device_allocator.h"

namespace repage {

size_t DeviceAllocator::export_block(Address address, Ticket& ticket) {
  const Call call(*this, mutex_);
  host_tier_.close_gaps();
  Block* block = *live_link(address);
  Heap& heap = heap_of(block);
  pool_of(heap).refuse_if_asleep();
  if (!pool_of(heap).paged())
    return exports_.export_plain(address, heap.region_around(address)->address(), ticket);
  const size_t offset = exports_.export_paged(block->range(), block->has(kSpilled), ticket);
  heap.mark_exported(block);
  return offset;
}

HandleBatch DeviceAllocator::exported_handles(const Token& token, size_t& offset) {
  const Locked locked(mutex_);
  return exports_.batch(token, offset);
}

Address DeviceAllocator::import_memory(const Ticket& ticket) {
  const Call call(*this, mutex_);
  const DriverScope scope(gpu_.context());
  TicketOwner owner(ticket);
  return imports_.open(ticket, [&]() REPAGE_REQUIRES(mutex_) {
    const Unlocked unlocked(mutex_);
    return owner.next_batch();
  });
}

// In a capture, the unmapping is left to the next close.
void DeviceAllocator::close_import(Address base) {
  const Call call(*this, mutex_);
  imports_.check_open(base);
  const DriverScope scope(gpu_.context());
  const uint64_t next_wait = streams_.device_waits() + 1;
  if (collector_.capture_under_way(nullptr)) return imports_.close(base, next_wait);
  wait({.purpose = WaitFor::kAllMemory});
  imports_.check_open(base);
  const bool capturing = collector_.capture_under_way(nullptr);
  imports_.close(base, next_wait);
  if (!capturing) imports_.unmap_closed(next_wait);
}

void DeviceAllocator::enable_peer(int device) {
  const Call call(*this, mutex_);
  if (!gpu_.has_pages()) return;
  const DriverScope scope(gpu_.context());
  pages_.add_peer(device);
  imports_.update_access();
}

}  // namespace repage
