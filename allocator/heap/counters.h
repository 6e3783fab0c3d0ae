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
    if (now_[large] > peak_[large] + copies_[large]) peak_[large] = now_[large] - copies_[large];
    if (now(kAll) > peak_[kAll] + copies_[kAll]) peak_[kAll] = now(kAll) - copies_[kAll];
  }
  void remove(bool large, size_t amount) noexcept { now_[large] -= amount; }

  size_t now(Part part = kAll) const { return part == kAll ? now_[kSmall] + now_[kLarge] : now_[part]; }
  // A pager's second copy of a tensor is a block like any other, but is left out of the peaks and of shown().
  void count_copy(bool large, int64_t amount) noexcept { copies_[large] += amount, copies_[kAll] += amount; }
  size_t shown(Part part = kAll) const { return excess(now(part), copies_[part]); }
  size_t peak(Part part = kAll) const { return peak_[part]; }
  size_t peak_ever() const { return std::max(earlier_peak_, peak()); }
  size_t added(Part part = kAll) const {
    return part == kAll ? added_[kSmall] + added_[kLarge] : added_[part];
  }
  size_t removed(Part part = kAll) const { return added(part) - now(part); }

  void reset_peaks() {
    earlier_peak_ = peak_ever();
    peak_ = {shown(kSmall), shown(kLarge), shown(kAll)};
  }

 private:
  std::array<size_t, 2> now_{};
  std::array<size_t, 2> added_{};
  std::array<size_t, 3> peak_{};  // since reset_peaks()
  std::array<size_t, 3> copies_{};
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
