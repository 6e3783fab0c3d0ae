#pragma once

#include "allocator/base/ticker.h"
#include "allocator/supply/section.h"

namespace repage {

// The `release_after` setting: a thread that gives memory back to the driver once it has been idle for long.
//
// It does nothing during a capture that it can see, and never calls a MemPool's own allocator. Where a stream
// may still use the memory, it waits for the device first. Under PyTorch it leaves pages that were mapped
// before the latest capture for as long as any graph exists, since a replay may read a freed tensor.
class Ageing {
 public:
  // `on_tick` must take the lock and call tick().
  explicit Ageing(std::function<void()> on_tick) : on_tick_(std::move(on_tick)) {}

  // Call it under the lock, before the setting changes to `after`.
  void schedule(std::optional<std::chrono::milliseconds> after);
  // Ends the thread. It waits for a tick that is under way, so the lock must not be held.
  void stop() { ticker_.reset(); }
  // While there is nothing to give back, this names no stream to the driver.
  void tick(Section& held);

 private:
  bool notice_use(const Parts& parts);

  std::function<void()> on_tick_;
  std::optional<Moment> since_;   // the setting has been on, and ages have been kept
  Moment last_use_{};             // the first tick after a free or a miss
  uint64_t uses_ = 0;             // frees and misses, as of that tick
  bool trimmed_ = false;          // since the last use
  bool unfinished_ = false;       // the last tick retired memory that a stream may still be using
  std::optional<Ticker> ticker_;  // last, since its thread uses the rest
};

}  // namespace repage
