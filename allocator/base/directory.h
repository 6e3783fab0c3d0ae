#pragma once

#include <map>
#include <mutex>

#include "allocator/base/units.h"

namespace repage {

// Which allocator has an address, for the whole process. It has a lock of its own, which is never held during
// a wait, so finding the owner of a block on one GPU is not held up by another GPU's allocator.
class Directory {
 public:
  // A place for one entry, made beforehand so that entering a range cannot fail.
  class Slot;

  static Slot new_slot();
  void enter(Slot slot, Range range, void* owner) noexcept;
  void remove(Range range, const void* owner) noexcept;
  void remove_all(const void* owner) noexcept;
  // Calls `visit(owner)` if an allocator has the address. The owner stays in being meanwhile.
  template <class Visit>
  void with_owner(Address address, Visit&& visit) const {
    const std::lock_guard lock(mutex_);
    for (auto entry = entries_.upper_bound(address); entry != entries_.begin();) {
      if (address < (--entry)->second.end) return visit(entry->second.owner);
    }
  }

 private:
  struct Entry {
    Address end;
    void* owner;
  };
  // Ranges overlap only where one allocator's block is the segment of another's pool.
  using Entries = std::multimap<Address, Entry>;

  mutable std::mutex mutex_;
  Entries entries_;
};

class Directory::Slot {
  friend class Directory;
  Entries::node_type node_;
};

// Never destroyed. A forked child starts with an empty one.
Directory& directory();

}  // namespace repage
