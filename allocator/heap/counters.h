#pragma once

#include <array>

#include "allocator/base/units.h"

namespace repage {

// A quantity of small blocks, of large ones and of both, with peaks and totals.
class Gauge {
 public:
  enum Part : uint8_t { kSmall, kLarge, kAll };

  void add(bool large, size_t amount) noexcept {
    added_[large] += amount;
    now_[large] += amount;
    if (now_[large] > peak_[large]) peak_[large] = now_[large];
    if (now(kAll) > peak_[kAll]) peak_[kAll] = now(kAll);
  }
  void remove(bool large, size_t amount) noexcept { now_[large] -= amount; }

  size_t now(Part part = kAll) const { return part == kAll ? now_[kSmall] + now_[kLarge] : now_[part]; }
  size_t peak(Part part = kAll) const { return std::max(peak_before_period_[part], peak_[part]); }
  size_t peak_ever() const { return std::max(earlier_peak_, peak()); }
  size_t added(Part part = kAll) const {
    return part == kAll ? added_[kSmall] + added_[kLarge] : added_[part];
  }
  size_t removed(Part part = kAll) const { return added(part) - now(part); }

  // The peak since begin_period(). That and reset_peaks() have different callers, and leave each other's peak
  // alone.
  size_t period_peak() const { return std::max(period_peak_before_reset_, peak_[kAll]); }

  void reset_peaks() {
    earlier_peak_ = peak_ever();
    period_peak_before_reset_ = period_peak();
    peak_before_period_ = {};
    peak_ = {now(kSmall), now(kLarge), now(kAll)};
  }
  void begin_period() {
    peak_before_period_ = {peak(kSmall), peak(kLarge), peak(kAll)};
    period_peak_before_reset_ = 0;
    peak_ = {now(kSmall), now(kLarge), now(kAll)};
  }

 private:
  std::array<size_t, 2> now_{};
  std::array<size_t, 2> added_{};
  std::array<size_t, 3> peak_{};  // since the later of reset_peaks() and begin_period()
  std::array<size_t, 3> peak_before_period_{};
  size_t period_peak_before_reset_ = 0;
  size_t earlier_peak_ = 0;
};

struct Counters {
  Gauge blocks, bytes;                           // live
  Gauge active_blocks, active_bytes, requested;  // live or pending
  Gauge segments;                                // plain ones
  Gauge reserved;                                // addresses with device memory, and blocks without
  Gauge spilled;                                 // bytes of live or pending blocks on host pages
  uint64_t driver_allocations = 0;               // times that addresses were given memory, and lost it
  uint64_t driver_frees = 0;
  uint64_t misses = 0;
  uint64_t retries = 0;  // requests that had to wait
  uint64_t failures = 0;

  size_t pending_bytes() const { return active_bytes.now() - bytes.now(); }
  std::array<Gauge*, 8> gauges() {
    return {&blocks, &bytes, &active_blocks, &active_bytes, &requested, &segments, &reserved, &spilled};
  }
};

}  // namespace repage
