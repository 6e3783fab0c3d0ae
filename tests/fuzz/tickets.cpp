// A damaged ticket is refused or maps its own block, and leaves nothing behind. The fields that say whom to
// contact are left alone, so that nothing but this process's own socket is ever reached.

#include <array>

#include "allocator/sharing/ticket.h"
#include "tests/allocator/support/card.h"

namespace repage::test {
namespace {

struct Owner {
  Owner() {
    sim_config card = card_of(kGiB);
    card.data = 0;
    plug_in(card);
    ok(repage_create(nullptr, &allocator));
    ok(repage_allocate(allocator, 7 * kMiB, nullptr, &block));
    ok(repage_fw_export(allocator, block, ticket.data(), &offset));
  }

  repage_allocator* allocator = nullptr;
  void* block = nullptr;
  std::array<char, REPAGE_FW_TICKET_BYTES> ticket{};
  size_t offset = 0;
};

void import_with(std::span<const uint8_t> damage) {
  static const Owner owner;
  auto ticket = owner.ticket;
  for (size_t i = 0; i + 1 < damage.size(); i += 2)
    ticket[damage[i] % offsetof(Ticket, socket)] ^= static_cast<char>(damage[i + 1]);
  const sim_counters before = sim_read_counters();
  void* base = nullptr;
  const repage_status status = repage_fw_import(owner.allocator, ticket.data(), &base);
  check(status != REPAGE_INTERNAL_ERROR && (status == REPAGE_OK || ticket != owner.ticket),
        "the result is right");
  if (status == REPAGE_OK) {
    check(sim_backing_of(raw(base) + owner.offset).physical == sim_backing_of(raw(owner.block)).physical,
          "the block is what is mapped");
    ok(repage_fw_close_import(owner.allocator, base));
  }
  const sim_counters after = sim_read_counters();
  check(after.live_mappings == before.live_mappings && after.live_handles == before.live_handles &&
            after.address_bytes == before.address_bytes,
        "nothing is left");
}

}  // namespace
}  // namespace repage::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  repage::test::import_with({data, size});
  return 0;
}
