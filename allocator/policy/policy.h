#pragma once

#include "allocator/base/settings.h"
#include "allocator/policy/lifetime_predictor.h"
#include "allocator/policy/mapping_plan.h"
#include "allocator/policy/recurrence.h"
#include "allocator/policy/splinters.h"

namespace repage {

// How much memory to hold, in handles of what size, and where blocks go. docs/policy.md gives the reasons.
//
// Invariant: figures come in and decisions go out. It calls no driver and changes no block. `live` is always
// the bytes that are live now, outside sleeping pools.
class Policy {
 public:
  Policy(size_t capacity, size_t page_size, const Tuning& tuning)
      : tuning_(tuning), capacity_(capacity), page_(page_size) {}

  void configure(const Settings& settings) { settings_ = settings; }
  const Settings& settings() const { return settings_; }

  // ---- How much may be taken ----

  size_t headroom() const;
  // How much of `room` may be taken for a request of `size` while idle memory could be moved instead.
  size_t room_within_slack(size_t held, size_t room, size_t live, size_t size) const;
  // Whether a request should grow beyond the slack, because moving `bytes` of `cache` would strand too much
  // of the `available` memory.
  bool moving_would_strand(const FreeIndex& cache, size_t handle_size, size_t bytes, size_t available) const {
    return !settings_.slack && tuning_.grow_if_moves_strand &&
           has_too_many_splinters(cache, handle_size, bytes, available / tuning_.reach_over_splinters);
  }
  // Whether a move may retire more addresses, when `retired` bytes of them wait for a device wait.
  bool may_retire_more(size_t retired) const { return retired < tuning_.most_retired_cards * capacity_; }

  bool is_too_much_orphaned(size_t bytes) const { return bytes > capacity_ / tuning_.card_over_orphaned; }

  // ---- Where a large block goes ----

  Prediction on_request(size_t size) noexcept {
    Prediction prediction = predictor_.on_request(size);
    prediction.transient &= tuning_.predict_transient;
    return prediction;
  }
  void on_free(size_t size, uint64_t tag) noexcept { predictor_.on_free(size, tag); }

  // ---- Sizes ----

  // The size of new handles, when `available` bytes are held or could be, for a pool with this `cap`.
  size_t handle_size(bool large, size_t available, size_t cap = kUnlimited);
  size_t segment_size(size_t size) const;
  // How many addresses to reserve for a heap that has `reserved` already, and no place for `size` bytes.
  size_t region_size(bool is_main_heap, size_t reserved, size_t size) const;

  // ---- What it remembers ----

  // A request that missed its cache has got its memory.
  void note_miss(size_t live, size_t size) noexcept;
  // The request is about to take another stream's memory, move pages or grow. Returns whether it has had to
  // do so too often, and should get memory of its own while the card has room.
  bool note_recurrence(size_t live, size_t size) noexcept;
  void note_move(size_t bytes) noexcept {
    moved_ += bytes * (miss_recurs_ ? tuning_.weight_of_repeated_move : 1);
  }
  // The program has not needed more than `bytes` for a long time.
  void lower_peak(size_t bytes) noexcept { peak_live_ = std::min(peak_live_, bytes); }
  // Starts afresh, when the program has given memory back on purpose.
  void forget_peak() noexcept;

 private:
  size_t peak_with(size_t live, size_t size) const { return std::max(peak_live_, live + size); }

  Tuning tuning_;
  size_t capacity_;
  size_t page_;
  Settings settings_;
  size_t peak_live_ = 0;  // since the last trim, as of the last miss
  size_t moved_ = 0;      // since the last trim
  size_t handle_size_ = 0;
  bool miss_recurs_ = false;  // the one being served
  bool in_a_loop_ = false;
  LifetimePredictor predictor_;
  Recurrence recurrence_;
};

}  // namespace repage
