#pragma once

#include <atomic>
#include <cstdint>

namespace repage {

using Era = uint16_t;

// A coarse clock, which a framework advances at the end of each graph capture. Every block notes the era of
// its allocation, so the framework can tell which blocks a graph is too old to have captured. The process has
// one clock, because a graph on one device may use the memory of another.
class Eras {
 public:
  static Era now() noexcept { return now_.load(std::memory_order_relaxed); }

  // Returns a number greater than the era of every block so far. Once the clock has run out, it is greater
  // than that of every later block too.
  static int64_t end_present() noexcept {
    Era ended = now();
    while (ended != UINT16_MAX && !now_.compare_exchange_weak(ended, ended + 1)) {
    }
    return int64_t{ended} + 1;
  }

 private:
  static inline std::atomic<Era> now_{0};
};

}  // namespace repage
