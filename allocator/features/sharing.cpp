#include "allocator/features/sharing.h"

namespace repage {

Sharing::Sharing(Gate& gate, Parts& parts)
    : imports_(parts.gpu, parts.pages, &parts.memory),
      exports_(
          parts.gpu, parts.pages,
          [this, &gate](const Token& token, size_t& offset) {
            const Locked locked(gate.mutex);
            return exports_.batch(token, offset);
          },
          &parts.memory) {}

size_t Sharing::export_block(Parts& parts, Address address, Ticket& ticket) {
  Block* block = *parts.live_link(address);
  Heap& heap = heap_of(block);
  pool_of(heap).refuse_if_asleep();
  if (!pool_of(heap).paged())
    return exports_.export_plain(address, heap.region_around(address)->address(), ticket);
  const size_t offset = exports_.export_paged(block->range(), block->has(kSpilled), ticket);
  heap.mark_exported(block);
  return offset;
}

Address Sharing::import_memory(Section& held, const Ticket& ticket) {
  held.use_driver();
  TicketOwner owner(ticket);
  return imports_.open(ticket, [&] { return held.unlocked([&] { return owner.next_batch(); }); });
}

void Sharing::close_import(Section& held, Address base) {
  imports_.check_open(base);
  const uint64_t next_wait = held->streams.device_waits() + 1;
  if (held.capturing()) return imports_.close(base, next_wait);
  held.wait({.purpose = WaitFor::kAllMemory});
  imports_.check_open(base);
  const bool capturing = held.capturing();
  imports_.close(base, next_wait);
  if (!capturing) imports_.unmap_closed(next_wait);
}

void Sharing::enable_peer(Section& held, int device) {
  if (!held->gpu.has_pages()) return;
  held.use_driver();
  held->pages.add_peer(device);
  imports_.update_access();
}

void Sharing::abandon() noexcept {
  exports_.withdraw_all();  // the socket outlives the pages
  imports_.unmap_all();
}

}  // namespace repage
