#pragma once

#include <array>

#include "allocator/policy/tuning.h"

namespace repage {

// What is expected of a large block.
struct Prediction {
  // It is freed within a few dozen requests. It goes to the far end of a free block, and so leaves no gap
  // between blocks that last.
  bool short_lived = false;
  // It is big, and freed before any larger request comes. It goes into the largest free block, and so leaves
  // the one that fits best to a block that lasts.
  bool transient = false;
  uint64_t tag = 0;  // to be kept with the block, and given back at its free; 48 bits
};

// Learns how long large blocks live, as a branch predictor learns branches. Its history is the shape of the
// last few requests and frees (larger, smaller or the same size), so what one step taught holds for the next
// one, with other sizes. A wrong prediction costs tightness or time, never correctness.
class LifetimePredictor {
 public:
  // Blocks from this size on are big: worth keeping places for.
  void set_big(size_t size) { big_ = size; }

  Prediction on_request(size_t size) noexcept {
    ++serial_;
    const unsigned slot = all_.note(size, kRequest, Tuning::kHistoryDepth);
    Prediction prediction{short_lived_[slot] > 0, false, (serial_ << kSlotBits | slot) & kTagMask};
    if (size >= big_) follow(size, prediction);
    return prediction;
  }

  void on_free(size_t size, uint64_t tag) noexcept {
    all_.note(size, kFree, 1);
    const uint64_t age = (serial_ - (tag >> kSlotBits)) & (kTagMask >> kSlotBits);
    train(short_lived_[tag % kSlots], age < Tuning::kShortLife);
    if (size >= big_) unfollow(size, tag);
  }

 private:
  enum Event : uint8_t { kRequest, kFree };

  static constexpr unsigned kSlotBits = 12;
  static constexpr unsigned kSlots = 1U << kSlotBits;
  static constexpr uint64_t kTagMask = (uint64_t{1} << 48) - 1;

  class History {
   public:
    // Returns the slot for the last `depth` events.
    unsigned note(size_t size, Event event, unsigned depth) noexcept {
      bits_ = bits_ << 3 | unsigned{size > last_} << 2 | unsigned{size < last_} << 1 | event;
      last_ = size;
      return (bits_ & ((uint64_t{1} << 3 * depth) - 1)) * 0x9E3779B97F4A7C15 >> (64 - kSlotBits);
    }

   private:
    uint64_t bits_ = 0;
    size_t last_ = 0;
  };

  struct Followed {
    uint64_t tag;
    size_t size;
    unsigned slot;
  };

  static void train(int8_t& confidence, bool held) noexcept {
    confidence = static_cast<int8_t>(held ? std::min(confidence + 1, 3) : std::max(confidence - 1, -2));
  }

  void follow(size_t size, Prediction& prediction) noexcept {
    // A slightly larger request would not have been served by the block's place anyway.
    const size_t outgrown = size - size / Tuning::kOutgrownBy;
    while (count_ && followed_[count_ - 1].size < outgrown)
      train(transient_[followed_[--count_].slot], false);
    if (count_ == followed_.size()) settle(0, false);
    const unsigned slot = big_ones_.note(size, kRequest, Tuning::kBigHistoryDepth);
    followed_[count_++] = {prediction.tag, size, slot};
    prediction.transient = transient_[slot] > 0;
    prediction.short_lived = prediction.short_lived && !prediction.transient;
  }

  void unfollow(size_t size, uint64_t tag) noexcept {
    big_ones_.note(size, kFree, 1);
    for (size_t i = count_; i-- > 0;) {
      if (followed_[i].tag == tag) return settle(i, true);
    }
  }

  void settle(size_t index, bool transient) noexcept {
    train(transient_[followed_[index].slot], transient);
    std::copy(followed_.begin() + index + 1, followed_.begin() + count_, followed_.begin() + index);
    --count_;
  }

  size_t big_ = kUnlimited;
  uint64_t serial_ = 0;
  History all_;
  History big_ones_;
  size_t count_ = 0;
  // The live big blocks that no larger request has followed yet, oldest and so largest first.
  std::array<Followed, Tuning::kFollowedBlocks> followed_{};
  std::array<int8_t, kSlots> short_lived_{};
  std::array<int8_t, kSlots> transient_{};
};

}  // namespace repage
