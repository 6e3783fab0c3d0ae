#include "allocator/backing/directory.h"

#include <pthread.h>

namespace repage {

Directory::Slot Directory::new_slot() {
  Entries one;
  return one.extract(one.emplace());
}

void Directory::enter(Slot slot, Range range, int device) noexcept {
  slot.key() = range.begin;
  slot.mapped() = {range.end(), device};
  const std::lock_guard lock(mutex_);
  entries_.insert(std::move(slot));
}

void Directory::remove(Range range) noexcept {
  const std::lock_guard lock(mutex_);
  const auto [first, last] = entries_.equal_range(range.begin);
  const auto found =
      std::find_if(first, last, [&](const auto& entry) { return entry.second.end == range.end(); });
  if (found != last) entries_.erase(found);
}

std::optional<int> Directory::device_of(Address address) const noexcept {
  const std::lock_guard lock(mutex_);
  for (auto entry = entries_.upper_bound(address); entry != entries_.begin();) {
    if (address < (--entry)->second.end) return entry->second.device;
  }
  return {};
}

Directory& directory() {
  // The parent's may be locked by a thread that the child does not have.
  static Directory* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new Directory; });
    return new Directory;
  }();
  return *current;
}

}  // namespace repage
