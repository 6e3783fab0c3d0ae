// One device's memory over time, for the chart of `repage run --report`. It takes the same room however long
// the job runs: when the intervals are used up, each two become one of twice the length.
#pragma once

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <vector>

#include "../base/basics.h"

namespace repage::adapter {

// One interval. Bytes are the most that was seen in it, so no spike is lost. Counts are totals at its end.
struct Level {
  uint64_t end_nanoseconds;
  uint64_t least_live;
  uint64_t live;
  uint64_t held;
  uint64_t spilled;
  uint64_t asleep;
  uint64_t driver_nanoseconds;
  uint64_t failures;

  void extend(const Level& later) {
    *this = {later.end_nanoseconds,
             std::min(least_live, later.least_live),
             std::max(live, later.live),
             std::max(held, later.held),
             std::max(spilled, later.spilled),
             std::max(asleep, later.asleep),
             std::max(driver_nanoseconds, later.driver_nanoseconds),
             std::max(failures, later.failures)};
  }
};

class Levels {
 public:
  explicit Levels(repage_allocator* core) : core_(core) {}

  // Starts the clock, and a thread that samples while nothing is allocated: memory also changes in a free, a
  // sleep or an empty_cache(). The object must never be destroyed after this.
  void start() {
    levels_.reserve(kMostIntervals);
    start_ = Clock::now();
    std::atexit([] { exiting_ = true; });
    std::thread([this] {
      sigset_t signals;  // they are for the program's own threads
      sigfillset(&signals);
      pthread_sigmask(SIG_BLOCK, &signals, nullptr);
      for (; !exiting_; std::this_thread::sleep_for(kIdleSampling)) sample(0);
    }).detach();
  }

  // `just_allocated` gives the level before an allocation too, and the lows are all there.
  void sample(size_t just_allocated) noexcept {
    repage_stats stats{};
    if (repage_fw_peek_stats(core_, &stats) != REPAGE_OK) return;
    const std::lock_guard lock(mutex_);
    const auto now = static_cast<uint64_t>(std::chrono::nanoseconds(Clock::now() - start_).count());
    while (now / interval_ >= kMostIntervals) halve();
    while (levels_.size() <= now / interval_) {
      if (!levels_.empty()) levels_.back().end_nanoseconds = levels_.size() * interval_;
      levels_.push_back(latest_);
    }
    latest_ = {now,
               stats.live_bytes - std::min<uint64_t>(just_allocated, stats.live_bytes),
               stats.live_bytes,
               stats.held_bytes,
               stats.spilled_bytes,
               stats.sleeping_bytes,
               stats.driver_nanoseconds,
               stats.failed_requests};
    levels_.back().extend(latest_);
    latest_.least_live = latest_.live;
  }

  std::vector<Level> read() {
    sample(0);
    const std::lock_guard lock(mutex_);
    return levels_;
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr size_t kMostIntervals = 1024;
  static constexpr std::chrono::milliseconds kIdleSampling{50};

  void halve() noexcept {
    for (size_t index = 0; index < levels_.size(); ++index) {
      if (index % 2 == 0) levels_[index / 2] = levels_[index];
      if (index % 2 == 1) levels_[index / 2].extend(levels_[index]);
    }
    levels_.resize((levels_.size() + 1) / 2);
    interval_ *= 2;
  }

  static inline std::atomic<bool> exiting_{false};

  repage_allocator* const core_;
  std::mutex mutex_;
  Clock::time_point start_;
  uint64_t interval_ = 10'000;  // nanoseconds
  std::vector<Level> levels_;
  Level latest_{};
};

}  // namespace repage::adapter
