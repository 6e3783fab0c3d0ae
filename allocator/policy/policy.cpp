#include "allocator/policy/policy.h"

#include <tuple>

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

size_t Policy::room_on_device(size_t free, size_t held) const {
  return round_down(std::min(excess(free, headroom()), excess(limit(), held)), page_);
}

size_t Policy::room_within_slack(size_t held, size_t live, size_t size) const {
  const size_t peak = peak_with(live, size);
  size_t slack = 0;
  if (settings_.slack > 0) {
    slack = std::max(scaled(peak, settings_.slack), tuning_.least_slack);
    // Memory is taken once, and ends a move that would otherwise be made on every step.
    if (tuning_.slack_for_recurring_moves) slack += std::min(recurrence_.repeated_bytes(), peak) / 2;
  }
  return round_down(excess(peak + slack, held), page_);
}

HandleSizes Policy::handle_sizes(bool large, size_t live, size_t size) const {
  const size_t merged = tuning_.merge_small_handles ? tuning_.undersize_merged : 0;
  if (!large) return {page_, page_, page_, merged};
  const size_t card = std::min(limit(), capacity_);
  const size_t peak = peak_with(live, size);
  const double restraint = static_cast<double>(card) / static_cast<double>(tuning_.strandings_per_card) /
                           static_cast<double>(stranded_ + 1);
  const size_t ceiling = std::min(
      {scaled(card / tuning_.least_handles_per_card, std::min(1.0, restraint)),
       std::max(peak / tuning_.least_handles_per_peak, tuning_.handle_for_any_peak), tuning_.largest_handle});
  const size_t floor =
      std::min({ceiling, card / tuning_.most_handles_per_card, peak / tuning_.most_handles_per_peak});
  const auto in_pages = [this](size_t bytes) { return std::max(page_, round_down(bytes, page_)); };
  const size_t largest = in_pages(std::clamp(size / tuning_.least_handles_per_request, floor, ceiling));
  return {in_pages(floor), largest, tuning_.oversize_tolerated * largest, merged};
}

// The longest unused block first, then the smallest. A block is eaten from an end beside a hole, if it has
// one, so that the rest stays in one piece.
void Policy::rank(std::span<IdleHandle> idle) const {
  if (!tuning_.rank_idle_handles) return;
  std::ranges::sort(idle, {}, [](const IdleHandle& handle) {
    const Block* block = handle.block;
    const bool from_below =
        block->before()->state() == State::kHole && block->after()->state() != State::kHole;
    const size_t depth =
        from_below ? handle.range.begin - block->address() : block->end() - handle.range.end();
    return std::tuple(block->epoch(), block->size(), ~bits(block->address()), depth);
  });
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

void Policy::note_stranded(size_t bytes) noexcept {
  if (tuning_.shrink_handles_when_stranded)
    stranded_ = std::max(stranded_ - stranded_ / tuning_.stranding_fade, bytes);
}

void Policy::forget_peak() noexcept {
  peak_live_ = 0;
  recurrence_ = {};
}

}  // namespace repage
