// Memory that other processes and other devices reach.

#include "allocator/api/arguments.h"

using namespace repage;

repage_status repage_fw_export(repage_allocator* allocator, void* pointer,
                               char ticket[REPAGE_FW_TICKET_BYTES], size_t* offset) {
  return with_lock(allocator, [&](Call& held) {
    Ticket written{};
    held.features.unspill.close_gaps(held);
    held.leave_driver();
    required(offset, "offset") = held.features.sharing.export_block(*held, to_address(pointer), written);
    std::memcpy(&required(ticket, "the ticket"), &written, sizeof written);
  });
}

repage_status repage_fw_import(repage_allocator* allocator, const char ticket[REPAGE_FW_TICKET_BYTES],
                               void** base) {
  return with_lock(allocator, [&](Call& held) {
    required(base, "base") = nullptr;
    Ticket read{};
    std::memcpy(&read, &required(ticket, "the ticket"), sizeof read);
    *base = to_pointer(held.features.sharing.import_memory(held, read));
  });
}

repage_status repage_fw_close_import(repage_allocator* allocator, void* base) {
  if (is_inherited(allocator)) return REPAGE_OK;
  return with_lock(allocator,
                   [&](Call& held) { held.features.sharing.close_import(held, to_address(base)); });
}

repage_status repage_fw_enable_peer(repage_allocator* allocator, int device) {
  return with_lock(allocator, [&](Call& held) { held.features.sharing.enable_peer(held, device); });
}
