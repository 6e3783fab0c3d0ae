#pragma once

#include "allocator/base/settings.h"
#include "allocator/policy/lifetime_predictor.h"
#include "allocator/policy/mapping_plan.h"
#include "allocator/policy/splinters.h"

namespace repage {

// How much memory to hold, in handles of what size, and where blocks go. docs/design/policy.md says why.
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

  // The automatic headroom, when `within_reach` bytes are held or free.
  size_t soft_headroom(size_t within_reach) const {
    if (settings_.headroom) return 0;
    return round_down(std::min(tuning_.most_headroom, within_reach / tuning_.headrooms_per_card), page_);
  }
  // How much of `room` may be taken for a request of `size` while idle memory could be moved instead:
  // all of it, unless the `slack` setting is on.
  size_t room_within_slack(size_t held, size_t room, size_t live, size_t size) const;
  // Whether a move may retire more addresses, when `retired` bytes of them wait for a device wait.
  bool may_retire_more(size_t retired) const {
    return retired < (is_paging_ ? capacity_ * Tuning::kRetiredCardsWhilePaging
                                 : capacity_ / 4 * tuning_.most_retired_quarters);
  }
  // How many of those one request unmaps after its wait.
  size_t most_to_unmap() const { return capacity_ / 4; }

  // See repage_fw_set_paging.
  void set_paging(bool on) { is_paging_ = on; }
  bool is_paging() const { return is_paging_; }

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
  // The program has not needed more than `bytes` for a long time.
  void lower_peak(size_t bytes) noexcept { peak_live_ = std::min(peak_live_, bytes); }
  // Starts afresh, when the program has given memory back on purpose.
  void forget_peak() noexcept { peak_live_ = 0; }

 private:
  size_t peak_with(size_t live, size_t size) const { return std::max(peak_live_, live + size); }

  Tuning tuning_;
  size_t capacity_;
  size_t page_;
  Settings settings_;
  size_t peak_live_ = 0;  // since the last trim, as of the last miss
  size_t handle_size_ = 0;
  LifetimePredictor predictor_;
  bool is_paging_ = false;
};

}  // namespace repage
