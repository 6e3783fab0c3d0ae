#pragma once

#include "allocator/supply/section.h"

namespace repage {

// Gives back what requests have taken of the automatic headroom, once the peak that needed it has passed.
// CUDA and its libraries allocate for themselves at any time, and fail on a card that stays full.
class Headroom {
 public:
  // Whether the next request should take the slow path for this, even if it is a cache hit.
  bool is_due(const Parts& parts) const { return parts.usage.now().blocks.added() >= due_; }
  // Call it at the end of a request. Only one that found the card full may wait for the device. Others give
  // back what no stream can be using.
  enum class After : uint8_t { kHit, kMiss, kWait };  // the most that the request took
  void give_back(Section& held, After after) noexcept;
  // Call it at the end of every call, since a wake or a prewarm may take some too.
  void schedule(const Parts& parts) noexcept;

 private:
  uint64_t due_ = UINT64_MAX;
  uint64_t delay_ = 1;  // it only grows, so a loop that needs the headroom at every step soon keeps it
};

}  // namespace repage
