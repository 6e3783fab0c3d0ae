#pragma once

#include <array>

#include "allocator/policy/tuning.h"

namespace repage {

// What is expected of a large block.
struct Prediction {
  // It is big, and freed before any larger request comes. It goes into the largest free block, and so leaves
  // the one that fits best to a block that lasts.
  bool transient = false;
  uint64_t tag = 0;  // to be kept with the block, and given back at its free; 48 bits
};

// Learns which big blocks are transient, as a branch predictor learns branches. Its history is the shape of
// the last few big requests and frees (larger, smaller or the same size), so what one step taught holds for
// the next one, with other sizes. A wrong prediction costs tightness or time, never correctness.
class LifetimePredictor {
 public:
  // Blocks from this size on are big: worth keeping places for.
  void set_big(size_t size) { big_ = size; }

  Prediction on_request(size_t size) noexcept { return size >= big_ ? follow(size) : Prediction{}; }

  void on_free(size_t size, uint64_t tag) noexcept {
    if (size >= big_) unfollow(size, tag);
  }

 private:
  enum Event : uint8_t { kRequest, kFree };

  static constexpr unsigned kSlotBits = 12;
  static constexpr uint64_t kTagMask = (uint64_t{1} << 48) - 1;

  struct Followed {
    uint64_t tag;
    size_t size;
    unsigned slot;
  };

  void remember(size_t size, Event event) noexcept {
    history_ = history_ << 3 | unsigned{size > last_size_} << 2 | unsigned{size < last_size_} << 1 | event;
    last_size_ = size;
  }

  unsigned slot_of_history() const noexcept {
    const uint64_t recent = history_ & ((uint64_t{1} << 3 * Tuning::kHistoryDepth) - 1);
    return recent * 0x9E3779B97F4A7C15 >> (64 - kSlotBits);
  }

  Prediction follow(size_t size) noexcept {
    // A slightly larger request would not have been served by the block's place anyway.
    const size_t outgrown = size - size / Tuning::kOutgrownBy;
    while (count_ && followed_[count_ - 1].size < outgrown) settle(count_ - 1, false);
    if (count_ == followed_.size()) settle(0, false);
    remember(size, kRequest);
    const Followed& block = followed_[count_++] = {++serial_ & kTagMask, size, slot_of_history()};
    return {confidence_[block.slot] > 0, block.tag};
  }

  void unfollow(size_t size, uint64_t tag) noexcept {
    remember(size, kFree);
    for (size_t i = count_; i-- > 0;) {
      if (followed_[i].tag == tag) return settle(i, true);
    }
  }

  void settle(size_t index, bool transient) noexcept {
    int8_t& confidence = confidence_[followed_[index].slot];
    confidence = static_cast<int8_t>(transient ? std::min(confidence + 1, 3) : std::max(confidence - 1, -2));
    std::copy(followed_.begin() + index + 1, followed_.begin() + count_, followed_.begin() + index);
    --count_;
  }

  size_t big_ = kUnlimited;
  uint64_t serial_ = 0;
  uint64_t history_ = 0;  // three bits for each event
  size_t last_size_ = 0;
  size_t count_ = 0;
  // The live big blocks that no larger request has followed yet, oldest and so largest first.
  std::array<Followed, Tuning::kFollowedBlocks> followed_{};
  std::array<int8_t, 1U << kSlotBits> confidence_{};
};

}  // namespace repage
