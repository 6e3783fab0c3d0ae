#pragma once

// What every exported function goes through: handles are checked, and exceptions become statuses.

#include <atomic>

#include "allocator/base/error.h"
#include "allocator/engine/device_allocator.h"

namespace repage {

// How many forks lie between this process and the one that loaded the library.
extern std::atomic<unsigned> fork_count;

}  // namespace repage

struct repage_allocator : repage::DeviceAllocator {
  using DeviceAllocator::DeviceAllocator;

  // Tells an allocator that was inherited from one that a child process made itself.
  const unsigned forks = repage::fork_count;
};

namespace repage {

inline bool is_usable(const repage_allocator* allocator) {
  return allocator && allocator->forks == fork_count.load(std::memory_order_relaxed);
}
// A forked child drops its copies of the parent's objects, and their memory is not the child's to free.
inline bool is_inherited(const repage_allocator* allocator) { return allocator && !is_usable(allocator); }
// Throws unless the allocator is usable.
DeviceAllocator& checked(repage_allocator* allocator);

// Call in a catch block. Keeps the message for repage_last_error.
repage_status report_exception() noexcept;

template <class Work>
repage_status guarded(Work&& work) noexcept {
  try {
    work();
    return REPAGE_OK;
  } catch (...) {
    return report_exception();
  }
}

// Runs `work(DeviceAllocator&)`.
template <class Work>
repage_status with_allocator(repage_allocator* allocator, Work&& work) noexcept {
  return guarded([&] { work(checked(allocator)); });
}

using Call = DeviceAllocator::Call;

// Runs `work(Call&)`, which holds the allocator's lock.
template <class Work>
repage_status with_lock(repage_allocator* allocator, Work&& work) noexcept {
  return guarded([&] {
    Call held(checked(allocator));
    work(held);
  });
}

}  // namespace repage
