// One device's figures for torch.cuda.memory_stats(), made from the core's counters. Most figures are arrays
// of three: all blocks, small ones (up to 1 MiB) and large ones.
#pragma once

#include <mutex>

#include "../base/segments.h"
#include "../compatibility/torch_versions.h"

namespace repage::adapter {

class Statistics {
 public:
  explicit Statistics(repage_allocator* core) : core_(core) {}

  // Also the starting point for read(). That leaves the inactive_split and oversize figures at 0, as they are
  // with PyTorch's expandable segments.
  static cca::DeviceStats of_unused_device() {
    cca::DeviceStats stats;
    stats.max_split_size = -1;  // no limit
    return stats;
  }

  cca::DeviceStats read() {
    const repage_fw_counters counters = counters_of(core_, true);
    cca::DeviceStats stats = of_unused_device();
    copy(counters.blocks, stats.allocation);
    copy(counters.bytes, stats.allocated_bytes);
    copy(counters.requested_bytes, stats.requested_bytes);
    copy(counters.active_blocks, stats.active);
    copy(counters.active_bytes, stats.active_bytes);
    copy(counters.segments, stats.segment);
    copy(counters.reserved_bytes, stats.reserved_bytes);
    stats.num_alloc_retries = counters.retries;
    stats.num_ooms = counters.failures;
    stats.num_sync_all_streams = counters.retries + flushes_;
    stats.num_device_alloc = counters.driver_allocations;
    stats.num_device_free = counters.driver_frees;
    add_private_pools(stats, [&] { return reserved_by_pool(counters.reserved_bytes[0]); });
    return stats;
  }

  // Counts a call of emptyCache. PyTorch's num_sync_all_streams is the sum of those and of the requests that
  // had to wait, and the core counts only the latter.
  void count_flush() { ++flushes_; }

  void reset_peaks() {
    check(repage_fw_reset_peaks(core_));
    for_each_pool_figure([](auto& figure) { figure.reset_peak(); });
  }

  void reset_totals() {
    check(repage_fw_reset_totals(core_));
    flushes_ = 0;
    for_each_pool_figure([](auto& figure) { figure.reset_accumulated(); });
  }

 private:
  using StatArray = c10::CachingAllocator::StatArray;
  using ByPool = std::map<MempoolId_t, StatArray>;

  static void copy(std::span<const repage_fw_gauge, 3> gauges, StatArray& figures) {
    for (size_t kind = 0; kind < gauges.size(); ++kind) {
      figures[kind] = {gauges[kind].current, gauges[kind].peak, gauges[kind].added, gauges[kind].removed};
    }
  }

  // The reserved bytes of each private pool. The core has no counter for them, so this adds up the segments,
  // and misses a peak between two calls. The sum is reused until the device reserves or releases some memory.
  ByPool reserved_by_pool(const repage_fw_gauge& reserved) {
    const std::lock_guard lock(mutex_);
    const int64_t traffic = reserved.added + reserved.removed;
    if (std::exchange(sampled_at_, traffic) == traffic) return by_pool_;
    std::map<MempoolId_t, std::array<int64_t, 3>> now;
    for (const auto& [id, figures] : by_pool_) now[id] = {};
    for_each_segment(core_, [&](const repage_fw_segment& segment) {
      if (pool_of(segment) == kDefaultPool) return;
      for (const size_t kind : {0, segment.small != 0 ? 1 : 2}) now[pool_of(segment)][kind] += segment.size;
    });
    for (const auto& [id, bytes] : now) {
      for (size_t kind = 0; kind < bytes.size(); ++kind) {
        auto& figure = by_pool_[id][kind];
        const int64_t growth = bytes[kind] - figure.current;
        growth >= 0 ? figure.increase(growth) : figure.decrease(-growth);
      }
    }
    return by_pool_;
  }

  template <typename Change>
  void for_each_pool_figure(const Change& change) {
    const std::lock_guard lock(mutex_);
    sampled_at_ = -1;
    for (auto& [id, figures] : by_pool_) std::for_each(figures.begin(), figures.end(), change);
  }

  repage_allocator* core_;
  std::mutex mutex_;
  ByPool by_pool_;
  int64_t sampled_at_ = -1;
  std::atomic<int64_t> flushes_{0};
};

}  // namespace repage::adapter
