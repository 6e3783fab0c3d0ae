#include "allocator/api/registry.h"

#include <pthread.h>

namespace repage {

Registry& Registry::instance() {
  // A forked child gets a new one with the same settings: the parent's may be locked by a thread that the
  // child does not have.
  static Registry* current = [] {
    pthread_atfork(nullptr, nullptr, [] {
      ++fork_count;
      auto* fresh = new Registry;
      fresh->settings_ = current->settings_;
      current = fresh;
    });
    return new Registry;
  }();
  return *current;
}

repage_allocator* Registry::find_or_create(int device) {
  if (repage_allocator* allocator = find(device)) return allocator;
  if (device < 0 || device >= kMostDevices)
    fail(REPAGE_WRONG_DEVICE, "wrong device: there is no device ", device);
  const std::lock_guard lock(mutex_);
  if (repage_allocator* allocator = find(device)) return allocator;
  allocators_.reserve(allocators_.size() + 1);
  repage_allocator* allocator =
      allocators_.emplace_back(new repage_allocator(device, nullptr, settings(), {}));
  by_device_[device].store(allocator, std::memory_order_release);
  return allocator;
}

bool Registry::contains(const repage_allocator* allocator) {
  const std::lock_guard lock(mutex_);
  return std::ranges::count(allocators_, allocator) > 0;
}

void Registry::configure(const char* text) {
  const std::lock_guard lock(mutex_);
  const Settings changed = settings().with(text, "settings");
  for (const bool apply : {false, true}) {
    for (repage_allocator* allocator : allocators_) allocator->configure(text, apply);
  }
  settings_ = changed;
}

bool Registry::spill_is_on() {
  const std::lock_guard lock(mutex_);
  return settings().spill > 0;
}

}  // namespace repage
