#include "allocator/base/directory.h"

#include <pthread.h>

namespace repage {

Directory::Slot Directory::new_slot() {
  Entries one;
  Slot slot;
  slot.node_ = one.extract(one.emplace());
  return slot;
}

void Directory::enter(Slot slot, Range range, void* owner) noexcept {
  slot.node_.key() = range.begin;
  slot.node_.mapped() = {range.end(), owner};
  const std::lock_guard lock(mutex_);
  entries_.insert(std::move(slot.node_));
}

void Directory::remove(Range range, const void* owner) noexcept {
  const std::lock_guard lock(mutex_);
  const auto [first, last] = entries_.equal_range(range.begin);
  const auto found =
      std::find_if(first, last, [&](const auto& entry) { return entry.second.owner == owner; });
  if (found != last) entries_.erase(found);
}

void Directory::remove_all(const void* owner) noexcept {
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [&](const auto& entry) { return entry.second.owner == owner; });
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
