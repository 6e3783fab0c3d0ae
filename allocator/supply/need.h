#pragma once

#include "allocator/supply/section.h"

namespace repage {

// What came of one way to get memory.
enum class Step : uint8_t {
  kMet,
  kShort,
  kAgain  // the lock was let go, so start over
};

// What a call wants memory for: a block, a pool's wake, or room on the card. Supply decides in which order
// the ways to get memory are tried, and a need says what each means for it. It keeps its pool in being.
class Need {
 public:
  explicit Need(Pool& pool) : pool_(pool), in_use_(pool) {}
  Need(const Need&) = delete;
  Need& operator=(const Need&) = delete;

  // What Supply has to know when a need cannot be met.
  struct Terms {
    size_t bytes = 0;       // of device memory, as of the last meet()
    bool optional = false;  // it is then given up, with no eviction and no error
    bool may_wait = true;
    bool may_enter_headroom = true;
    bool under_cap = false;  // its pool's cap binds it
    bool may_spill = false;  // for the error's advice
    bool may_unmap = true;   // it is in no capture
  };

  Pool& pool() const { return pool_; }
  const Terms& terms() const { return terms_; }
  // What it would add to its pool's live bytes.
  virtual size_t new_live_bytes() const { return 0; }

  // Tries with the memory that is at hand. Each round begins with Effort::kOrdinary.
  virtual Step meet(Section& held, Effort effort) = 0;
  // False if it needs more than the card has for it with that effort, whatever the streams are about to
  // finish.
  bool could_fit(const Parts& parts, Effort effort) const;
  // Makes the next wait that could bring it memory, if there is one.
  virtual Step wait_for_memory(Section& held);
  bool has_waited_for_device() const { return waits_.for_device; }
  // Tries with memory that is not the card's.
  virtual Step meet_elsewhere(Section& /*held*/) { return Step::kShort; }
  // Memory has come back from elsewhere, so what was tried in vain may be tried again.
  virtual void start_over() { waits_ = {}; }

 protected:
  ~Need() = default;

  bool has_waited() const { return waits_.for_streams || waits_.for_device; }
  // Other threads may keep recording new fences, so there must be an end to it.
  bool may_wait_for_a_stream(const Parts& parts) const {
    return waits_.for_streams < 2 * parts.streams.size();
  }
  std::optional<WaitOrder> next_device_wait(Parts& parts) const;
  Step wait(Section& held, const WaitOrder& order);
  // Whether other threads were at work during a wait.
  bool was_ever_disturbed() const { return waits_.ever_disturbed; }

  Terms terms_;

 private:
  struct Waits {
    size_t for_streams = 0;
    int for_device = 0;
    bool disturbed = false;  // the last one for the device
    bool ever_disturbed = false;
  };

  Pool& pool_;
  PoolSet::InUse in_use_;
  Waits waits_;
};

}  // namespace repage
