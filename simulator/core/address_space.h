// Virtual addresses: reservations, the mappings in them, and pinned host ranges. Each is real address space
// of this process, so device addresses never collide with host pointers. Callers check the driver's rules.
#pragma once

#include <map>

#include "simulator/core/physical.h"

namespace sim {

struct Reservation {
  uint64_t size = 0;
  Context* owner = nullptr;  // Set for cuMemAlloc and legacy IPC, which map their whole reservation.
  uint64_t ipc_opens = 0;
};

struct Mapping {
  uint64_t size = 0;
  PhysicalRef physical;
  uint32_t readers = 0;  // One bit for each device, from `bit_of`.
  uint32_t writers = 0;
  Clock users;
};

struct Pinned {
  uint64_t size = 0;
  bool allocated = false;  // Else it is the program's own memory, registered.
};

constexpr uint32_t bit_of(int device) { return 1U << (device == kHost ? kMaxDevices : device); }
constexpr uint32_t kDeviceBits = bit_of(kHost) - 1;

// The entry whose range holds `address`, or null.
template <class T>
std::pair<const uint64_t, T>* holding(std::map<uint64_t, T>& ranges, uint64_t address) {
  auto at = ranges.upper_bound(address);
  if (at == ranges.begin()) return nullptr;
  --at;
  return address - at->first < at->second.size ? &*at : nullptr;
}

class AddressSpace {
 public:
  uint64_t reserve(uint64_t size, uint64_t alignment, uint64_t hint, Context* owner);
  // Unmaps whatever is still inside.
  void release(uint64_t address);

  void map(uint64_t address, PhysicalRef physical);
  void set_access(uint64_t address, int device, bool reads, bool writes);
  void unmap(uint64_t address);
  // It is a violation if work that used the mapping is not known to be complete.
  void expect_idle(uint64_t address, const char* action) const;

  uint64_t allocate_pinned(uint64_t size);
  void release_pinned(uint64_t address);

  void release_owned_by(const Context& context);
  void reset();

  std::map<uint64_t, Reservation> reservations;
  std::map<uint64_t, Mapping> mappings;
  std::map<uint64_t, Pinned> pinned;

 private:
  uint64_t next_ = 0;
};

}  // namespace sim
