// repage.no_spill(). It holds for every thread, since a backward pass allocates on threads of its own.
#pragma once

#include <mutex>
#include <optional>

#include "../base/basics.h"

namespace repage::adapter {

class SpillBan {
 public:
  bool active() const { return depth_.load(std::memory_order_relaxed) > 0; }

  // Calls nest.
  void set(bool on) {
    const std::lock_guard lock(mutex_);
    depth_ += on ? 1 : -1;
    if (!active()) slow_path_.reset();
    if (active() && !slow_path_) slow_path_.emplace();
  }

 private:
  std::mutex mutex_;
  std::atomic<int> depth_{0};
  std::optional<SlowPathGuard> slow_path_;
};

}  // namespace repage::adapter
