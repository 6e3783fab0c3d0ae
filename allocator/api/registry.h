#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "allocator/api/boundary.h"

namespace repage {

// The allocator that each device has for the whole process, and the settings that those start with.
//
// Invariant: such an allocator is never destroyed, and looking one up takes no lock. The registry's lock is
// taken before an allocator's, never after.
class Registry {
 public:
  static constexpr int kMostDevices = 256;

  // Never destroyed, since blocks may be freed while the process exits. Using it makes forks count.
  static Registry& instance();

  // Null if the device's allocator has not been made yet.
  static repage_allocator* find(int device) noexcept {
    return device >= 0 && device < kMostDevices ? by_device_[device].load(std::memory_order_acquire)
                                                : nullptr;
  }
  repage_allocator* find_or_create(int device);
  bool contains(const repage_allocator* allocator);
  // Changes the settings of all of them, present and future, or of none.
  void configure(const char* text);
  bool spill_is_on();

 private:
  Settings settings() const { return settings_ ? *settings_ : Settings::from_environment(); }

  // A forked child keeps these, so that its requests fail with a message that says why.
  static inline std::array<std::atomic<repage_allocator*>, kMostDevices> by_device_{};

  std::mutex mutex_;
  std::vector<repage_allocator*> allocators_;  // made by this process
  std::optional<Settings> settings_;
};

}  // namespace repage
