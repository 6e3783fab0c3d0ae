#include "simulator/core/address_space.h"

#include <sys/mman.h>

#include <cstring>

#include "simulator/core/machine.h"

namespace sim {
namespace {

// Reservations ascend through a part of the address space that programs and ASan leave empty, so that a run
// gives the same addresses each time.
constexpr uint64_t kFirstAddress = uint64_t{0x20} << 40;
constexpr uint64_t kLastAddress = uint64_t{0x50} << 40;
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

uint64_t map_anonymous(uint64_t hint, uint64_t size, int protection) {
  void* address = mmap(to_pointer(hint), size, protection, kAnonymous, -1, 0);
  require(address != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return to_number(address);
}

uint64_t take_addresses(uint64_t size, uint64_t alignment, uint64_t hint) {
  const uint64_t exact = map_anonymous(hint, size, PROT_NONE);
  if (exact % alignment == 0) return exact;
  munmap(to_pointer(exact), size);
  const uint64_t wide = map_anonymous(0, size + alignment, PROT_NONE);
  const uint64_t aligned = round_up(wide, alignment);
  if (aligned > wide) munmap(to_pointer(wide), aligned - wide);
  munmap(to_pointer(aligned + size), wide + alignment - aligned);
  return aligned;
}

// Whose access lets the CPU touch a mapping. In data mode a test may look into device pages as a device
// does, but host pages need their own grant, as on a real machine.
uint32_t host_view(const Mapping& mapping) {
  return config().data != 0 && mapping.physical->label.device != kHost ? kDeviceBits : bit_of(kHost);
}

bool host_can_reach(const Mapping& mapping) { return (mapping.readers & host_view(mapping)) != 0; }

// Makes the host's view of a mapping agree with its access.
void update_view(uint64_t address, const Mapping& mapping) {
  Physical& physical = *mapping.physical;
  void* view = nullptr;
  if (host_can_reach(mapping)) {
    physical.written = true;
    const bool writable = (mapping.writers & host_view(mapping)) != 0;
    view = mmap(to_pointer(address), mapping.size, PROT_READ | (writable ? PROT_WRITE : 0),
                MAP_SHARED | MAP_FIXED, physical.store->descriptor(), static_cast<off_t>(physical.piece));
  } else {
    view = mmap(to_pointer(address), mapping.size, PROT_NONE, kAnonymous | MAP_FIXED, -1, 0);
  }
  if (to_number(view) != address) die(std::string("cannot map device memory: ") + std::strerror(errno));
}

}  // namespace

uint64_t AddressSpace::reserve(uint64_t size, uint64_t alignment, uint64_t hint, Context* owner) {
  require(size <= kLastAddress && alignment <= kLastAddress, CUDA_ERROR_OUT_OF_MEMORY);
  if (next_ < kFirstAddress || next_ + size > kLastAddress) next_ = kFirstAddress;
  const uint64_t usual = round_up(next_, alignment);
  const uint64_t address = take_addresses(size, alignment, hint != 0 ? hint : usual);
  if (hint == 0) next_ = usual + size + alignment;  // The gap makes an overrun hit unmapped addresses.
  reservations[address] = {size, owner, 0};
  if (owner == nullptr) counters().address_bytes += size;
  return address;
}

void AddressSpace::release(uint64_t address) {
  const Reservation reservation = reservations.extract(address).mapped();
  mappings.erase(mappings.lower_bound(address), mappings.lower_bound(address + reservation.size));
  munmap(to_pointer(address), reservation.size);
  if (reservation.owner == nullptr) counters().address_bytes -= reservation.size;
}

void AddressSpace::map(uint64_t address, PhysicalRef physical) {
  Mapping& mapping = mappings[address];
  mapping.size = physical->label.size;
  mapping.physical = std::move(physical);
}

void AddressSpace::set_access(uint64_t address, int device, bool reads, bool writes) {
  Mapping& mapping = mappings.at(address);
  const bool could_reach = host_can_reach(mapping);
  const uint32_t bit = bit_of(device);
  mapping.readers = reads ? mapping.readers | bit : mapping.readers & ~bit;
  mapping.writers = writes ? mapping.writers | bit : mapping.writers & ~bit;
  if (could_reach || host_can_reach(mapping)) update_view(address, mapping);
}

void AddressSpace::unmap(uint64_t address) {
  auto entry = mappings.extract(address);
  if (!host_can_reach(entry.mapped())) return;
  entry.mapped().readers = 0;
  update_view(address, entry.mapped());
}

void AddressSpace::expect_idle(uint64_t address, const char* action) const {
  for (const Point& user : mappings.at(address).users.points()) {
    if (user.known()) continue;
    return violate(SIM_VIOLATION_UNMAP_PENDING, std::string(action) + " of " + hex(address) +
                                                    " under pending work: nothing has shown that " +
                                                    user.stream->name() + " has finished with it");
  }
}

uint64_t AddressSpace::allocate_pinned(uint64_t size) {
  require(size <= the<PhysicalMemory>().available(kHost), CUDA_ERROR_OUT_OF_MEMORY);
  const uint64_t address = map_anonymous(0, size, PROT_READ | PROT_WRITE);
  pinned[address] = {size, true};
  counters().pinned_bytes += size;
  return address;
}

void AddressSpace::release_pinned(uint64_t address) {
  const Pinned range = pinned.extract(address).mapped();
  if (!range.allocated) return;
  munmap(to_pointer(address), range.size);
  counters().pinned_bytes -= range.size;
}

void AddressSpace::release_owned_by(const Context& context) {
  for (auto at = reservations.begin(); at != reservations.end();) {
    const auto& [address, reservation] = *at++;
    if (reservation.owner == &context) release(address);
  }
}

void AddressSpace::reset() {
  while (!reservations.empty()) release(reservations.begin()->first);
  while (!pinned.empty()) release_pinned(pinned.begin()->first);
  next_ = 0;
}

}  // namespace sim
