#include "allocator/policy/policy.h"

namespace repage {
namespace {

size_t scaled(size_t bytes, double factor) {
  return static_cast<size_t>(static_cast<double>(bytes) * factor);
}

}  // namespace

size_t Policy::headroom() const {
  if (settings_.headroom) return settings_.headroom->of(capacity_);
  // A job that spills fills the card to the brim; one that fits leaves what it does not need.
  return settings_.spill ? std::min(tuning_.most_headroom, capacity_ / tuning_.headrooms_per_card) : 0;
}

size_t Policy::room_within_slack(size_t held, size_t room, size_t live, size_t size) const {
  const size_t peak = peak_with(live, size);
  if (!settings_.slack && tuning_.grow_until_full_if_large &&
      peak > (held + room) / tuning_.large_jobs_per_card)
    return room;
  size_t slack = 0;
  if (settings_.slack != 0.0) {
    slack = std::max(scaled(peak, settings_.slack.value_or(tuning_.slack)), tuning_.least_slack);
    if (tuning_.slack_for_costly_moves)
      slack += std::min(moved_ / tuning_.moved_over_earned, scaled(peak, tuning_.most_earned_slack));
  }
  return std::min(room, round_down(excess(peak + slack, held), page_));
}

size_t Policy::handle_size(bool large, size_t available, size_t cap) {
  if (!large) return page_;
  const auto size_for = [this](size_t bytes) {
    for (const size_t size : Tuning::kHandleSizes) {
      if (size % page_ == 0 && size * tuning_.least_handles <= bytes) return size;
    }
    return page_;
  };
  // Handles of the old size would have to be created again, so a neighbour that comes and goes must not
  // change it.
  if (handle_size_ < size_for(available - available / 4) ||
      handle_size_ > size_for(available + available / 4))
    handle_size_ = size_for(available);
  return std::min(handle_size_, size_for(cap));
}

size_t Policy::segment_size(size_t size) const {
  const bool shares = size > kLargestSmallBlock && size < tuning_.largest_segment_sharer;
  return round_up(shares ? tuning_.shared_segment : size, page_);
}

size_t Policy::region_size(bool is_main_heap, size_t reserved, size_t size) const {
  const size_t wanted =
      reserved + (is_main_heap ? tuning_.main_region_cards * capacity_ : tuning_.first_region);
  return round_up(
      std::min(std::max(wanted, tuning_.least_region_requests * size), FreeIndex::kLargestRequest), page_);
}

void Policy::note_miss(size_t live, size_t size) noexcept {
  peak_live_ = peak_with(live, size);
  predictor_.set_big(peak_live_ / Tuning::kBigBlocksPerPeak);
}

bool Policy::note_recurrence(size_t live, size_t size) noexcept {
  if (!tuning_.grow_for_recurring_misses || settings_.slack == 0.0) return false;
  const unsigned times = recurrence_.note(size, live);
  miss_recurs_ = times > 0;
  in_a_loop_ |= times >= tuning_.repeats_of_a_loop;
  return in_a_loop_ && miss_recurs_;
}

void Policy::forget_peak() noexcept {
  peak_live_ = 0;
  moved_ = 0;
  in_a_loop_ = false;
  recurrence_ = {};
}

}  // namespace repage
