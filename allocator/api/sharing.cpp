// Memory that other processes and other devices reach.

#include "allocator/device/sharing.h"

#include "allocator/api/arguments.h"

using namespace repage;

repage_status repage_fw_export(repage_allocator* allocator, void* pointer,
                               char ticket[REPAGE_FW_TICKET_BYTES], size_t* offset) {
  return with_allocator(allocator, [&](Core& core) {
    Ticket written{};
    required(offset, "offset") = export_block(core, *live_link(core, pointer), written);
    std::memcpy(&required(ticket, "the ticket"), &written, sizeof written);
  });
}

repage_status repage_fw_import(repage_allocator* allocator, const char ticket[REPAGE_FW_TICKET_BYTES],
                               void** base) {
  return with_allocator(allocator, [&](Core& core, Lock& lock) {
    required(base, "base") = nullptr;
    Ticket read{};
    std::memcpy(&read, &required(ticket, "the ticket"), sizeof read);
    *base = to_pointer(import_memory(core, lock, read));
  });
}

repage_status repage_fw_close_import(repage_allocator* allocator, void* base) {
  if (allocator && !is_usable(allocator)) return REPAGE_OK;
  return with_allocator(allocator, [&](Core& core) { close_import(core, to_address(base)); });
}

repage_status repage_fw_enable_peer(repage_allocator* allocator, int device) {
  return with_allocator(allocator, [&](Core& core) { enable_peer(core, device); });
}
