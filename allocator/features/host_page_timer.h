#pragma once

#include "allocator/policy/tuning.h"

namespace repage {

// Says when idle host pages should go back to the system. Its clock is the number of requests so far.
//
// After one oversized batch they go soon. A loop that spills at each step's peak loses them once, and the
// pause between its spills then sets how long they are kept.
class HostPageTimer {
 public:
  bool is_due(uint64_t now) const { return now >= due_; }

  // A block has got host pages, or has left them.
  void note_use(uint64_t now) noexcept {
    last_use_ = now;
    due_ = now + patience_;
    delay_ = Tuning::kLeastHostPatience;
  }
  // Call it before note_use(), for a block that got them because the device was full.
  void note_spill(uint64_t now) noexcept {
    if (!last_use_) return;
    patience_ =
        std::clamp(Tuning::kPausesOfPatience * (now - last_use_), patience_, Tuning::kMostHostPatience);
  }
  // A stream may still be using them. That may last, so each look comes later than the last.
  void postpone(uint64_t now) noexcept {
    due_ = now + delay_;
    delay_ = std::min(2 * delay_, Tuning::kMostHostPatience);
  }
  void stop() noexcept { due_ = UINT64_MAX; }

 private:
  uint64_t due_ = UINT64_MAX;
  uint64_t last_use_ = 0;
  uint64_t delay_ = Tuning::kLeastHostPatience;
  uint64_t patience_ = Tuning::kLeastHostPatience;
};

}  // namespace repage
