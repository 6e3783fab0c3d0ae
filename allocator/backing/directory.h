#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "allocator/base/units.h"

namespace repage {

// Which device has an address, over all the allocators of the process. It has a lock of its own, which is
// never held during a wait, so a free on one GPU is not held up by an allocator that waits for another GPU.
class Directory {
  struct Entry {
    Address end;
    int device;
  };
  // Ranges overlap only where one allocator's block is a segment of another's pool.
  using Entries = std::multimap<Address, Entry>;

 public:
  // The host memory for one entry. Get it before the range exists, so that entering the range cannot fail.
  using Slot = Entries::node_type;
  static Slot new_slot();

  void enter(Slot slot, Range range, int device) noexcept;
  void remove(Range range) noexcept;
  std::optional<int> device_of(Address address) const noexcept;

 private:
  mutable std::mutex mutex_;
  Entries entries_;
};

// Never destroyed. A forked child starts with an empty one.
Directory& directory();

}  // namespace repage
