#pragma once

#include "allocator/heap/counters.h"
#include "repage/framework.h"

namespace repage {

// repage_pool_limits, with kUnlimited for no upper bound.
struct Limits {
  size_t budget = kUnlimited;
  size_t minimum = 0;
  size_t cap = kUnlimited;
};

// What a sleeping pool has given up.
struct Away {
  size_t pages = 0;  // the device memory that waking it would take
  std::array<size_t, 2>
      blocks{};  // the bytes of its small and large blocks that are in use, and lack their pages
};

// One pool's share of the figures. Its heaps add to it through Usage.
class PoolAccount {
 public:
  PoolAccount(std::array<uint64_t, 2> key, bool paged) : paged_(paged), key_(key) {}

  size_t live() const { return live_; }
  size_t peak_live() const { return peak_live_; }
  // Device memory alone, as are the minimum and the cap.
  size_t reserved() const { return reserved_; }
  bool asleep() const { return asleep_; }
  const Away& away() const { return away_; }
  uint64_t failures() const { return failures_; }
  const Limits& limits() const { return limits_; }
  size_t budget() const { return limits_.budget; }
  // What it lacks of its minimum, what it may give up without falling below that, and what it may still take.
  size_t owed() const { return asleep_ ? 0 : excess(limits_.minimum, reserved_); }
  size_t surplus() const {
    return limits_.minimum && !asleep_ ? excess(reserved_, limits_.minimum) : kUnlimited;
  }
  size_t room_under_cap() const { return excess(limits_.cap, reserved_); }
  // Whether its memory is mapped pages, or plain segments.
  bool paged() const { return paged_; }
  // What a framework knows the pool by.
  const std::array<uint64_t, 2>& key() const { return key_; }

 protected:
  bool paged_;

 private:
  friend class Usage;

  bool asleep_ = false;
  size_t live_ = 0;
  size_t peak_live_ = 0;
  size_t reserved_ = 0;
  uint64_t failures_ = 0;
  Limits limits_;
  Away away_;
  std::array<uint64_t, 2> key_;
};

// An allocator's counters, and the hook that tells a framework of each change. Heaps report to it.
class Usage {
 public:
  // Whose memory a change concerns.
  struct Owner {
    PoolAccount& pool;
    repage_stream stream;
    bool large;
  };
  using Hook = void(void* user, const repage_fw_event* event);

  const Counters& now() const { return counters_; }
  // The counters when a framework last reset its totals.
  const Counters& baseline() const { return baseline_; }
  void reset_totals() { baseline_ = counters_; }
  void reset_peaks() {
    for (Gauge* gauge : counters_.gauges()) gauge->reset_peaks();
  }
  void set_hook(Hook* hook, void* user) {
    hook_ = hook;
    hook_user_ = user;
  }

  void on_allocated(const Owner& owner, Range block, size_t requested) noexcept {
    counters_.blocks.add(owner.large, 1);
    counters_.bytes.add(owner.large, block.size);
    counters_.active_blocks.add(owner.large, 1);
    counters_.active_bytes.add(owner.large, block.size);
    counters_.requested.add(owner.large, requested);
    owner.pool.live_ += block.size;
    if (owner.pool.live_ > owner.pool.peak_live_) owner.pool.peak_live_ = owner.pool.live_;
    tell(REPAGE_FW_ALLOC, owner, {block.begin, requested});
  }

  void on_freed(const Owner& owner, Range block, size_t requested) noexcept {
    tell(REPAGE_FW_FREE_REQUESTED, owner, {block.begin, requested});
    counters_.blocks.remove(owner.large, 1);
    counters_.bytes.remove(owner.large, block.size);
    owner.pool.live_ -= block.size;
    if (owner.pool.asleep_) asleep_bytes_ -= block.size;
  }

  void on_reusable(const Owner& owner, Range block, size_t requested) noexcept {
    tell(REPAGE_FW_FREE_COMPLETED, owner, {block.begin, requested});
    counters_.active_blocks.remove(owner.large, 1);
    counters_.active_bytes.remove(owner.large, block.size);
    counters_.requested.remove(owner.large, requested);
  }

  // `owner.stream` is the other stream that uses the block.
  void on_stream_recorded(const Owner& owner, Address block, size_t requested) const noexcept {
    tell(REPAGE_FW_STREAM_RECORDED, owner, {block, requested});
  }
  // Host pages count as reserved only while a block stands on them. Programs take reserved less allocated
  // bytes for device memory that they could still get.
  void on_spilled(bool large, size_t bytes) noexcept {
    counters_.spilled.add(large, bytes);
    counters_.reserved.add(large, bytes);
  }
  void on_unspilled(bool large, size_t bytes) noexcept {
    counters_.spilled.remove(large, bytes);
    counters_.reserved.remove(large, bytes);
  }
  void on_host_pages_replaced(PoolAccount& pool, bool large, size_t bytes) noexcept {
    change(pool, [&] { pool.reserved_ += bytes; });
    counters_.reserved.add(large, bytes);
  }
  // Memory has come to these addresses, or is about to leave them.
  void on_backed(const Owner& owner, Range range, Tier tier = Tier::kDevice) noexcept;
  void on_unbacked(const Owner& owner, Range range, Tier tier = Tier::kDevice) noexcept;

  // Live bytes outside sleeping pools.
  size_t awake_bytes() const { return counters_.bytes.now() - asleep_bytes_; }
  void set_asleep(PoolAccount& pool, bool asleep) noexcept {
    if (pool.asleep_ != asleep) asleep_bytes_ += asleep ? pool.live_ : -pool.live_;
    change(pool, [&] { pool.asleep_ = asleep; });
  }
  void set_limits(PoolAccount& pool, const Limits& limits) noexcept {
    change(pool, [&] { pool.limits_ = limits; });
  }
  // The sum of PoolAccount::owed().
  size_t owed() const { return owed_; }
  // A sleeping pool's blocks count as allocated, so they count as reserved too, in place of its pages.
  void set_away(PoolAccount& pool, const Away& away) noexcept;
  // The sum of Away::pages.
  size_t sleeping_bytes() const { return sleeping_bytes_; }
  // For a device block of a sleeping pool that is no longer in use, or is live again at once, as a buffer is
  // when it shrinks.
  void on_dropped_asleep(PoolAccount& pool, bool large, size_t bytes) noexcept;
  void on_kept_asleep(PoolAccount& pool, size_t bytes) noexcept;

  // See repage_fw_count_copy.
  void count_copy(size_t requested, int64_t change) noexcept {
    const size_t size = round_up(requested, kQuantum);
    const bool large = size > kLargestSmallBlock;
    for (Gauge* gauge : {&counters_.bytes, &counters_.active_bytes, &counters_.reserved})
      gauge->count_copy(large, change * static_cast<int64_t>(size));
    counters_.requested.count_copy(large, change * static_cast<int64_t>(requested));
  }
  void count_miss() { ++counters_.misses; }
  void count_retry() { ++counters_.retries; }
  void count_failure(PoolAccount& pool) { ++counters_.failures, ++pool.failures_; }

 private:
  template <class Change>
  void change(PoolAccount& pool, Change&& make) noexcept {
    owed_ -= pool.owed();
    make();
    owed_ += pool.owed();
  }
  void tell(repage_fw_action action, const Owner& owner, Range range) const noexcept {
    if (hook_) [[unlikely]]
      call_hook(action, owner.pool, owner.stream, range);
  }
  [[gnu::noinline]] void call_hook(repage_fw_action action, const PoolAccount& pool, repage_stream stream,
                                   Range range) const noexcept;

  Hook* hook_ = nullptr;
  void* hook_user_ = nullptr;
  size_t asleep_bytes_ = 0;
  size_t sleeping_bytes_ = 0;
  size_t owed_ = 0;
  Counters counters_;
  Counters baseline_;
};

}  // namespace repage
