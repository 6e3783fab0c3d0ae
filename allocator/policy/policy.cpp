#include "allocator/policy/policy.h"

namespace repage {

size_t Policy::room_within_slack(size_t held, size_t room, size_t live, size_t size) const {
  if (!settings_.slack) return room;
  const auto most = static_cast<size_t>(static_cast<double>(peak_with(live, size)) * (1 + *settings_.slack));
  return std::min(room, round_down(excess(most, held), page_));
}

size_t Policy::handle_size(bool large, size_t available, size_t cap) {
  if (!large) return page_;
  const auto size_for = [this](size_t bytes) {
    for (size_t i = 0; i < Tuning::kHandleSizes.size(); ++i) {
      if (Tuning::kHandleSizes[i] % page_ == 0 && tuning_.least_reach[i] <= bytes)
        return Tuning::kHandleSizes[i];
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

}  // namespace repage
