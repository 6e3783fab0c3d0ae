#pragma once

#include <array>

#include "allocator/policy/tuning.h"

namespace repage {

// Notices moves that a program makes necessary again and again: a request of the same size, with the same
// number of bytes live. A loop with fixed shapes would pay for such a move on every pass.
class Recurrence {
 public:
  void note_move(size_t size, size_t live, size_t moved) noexcept {
    const uint64_t key = (size * kMix + live) * kMix;
    Seen& seen = seen_[key >> (64 - kBits)];
    if (seen.key != key) seen = {key, 0};
    if (++seen.times > Tuning::kToleratedRepeats) repeated_bytes_ += moved;
  }

  size_t repeated_bytes() const { return repeated_bytes_; }

 private:
  static constexpr uint64_t kMix = 0x9E3779B97F4A7C15;
  static constexpr unsigned kBits = 8;

  struct Seen {
    uint64_t key;
    uint64_t times;
  };

  std::array<Seen, size_t{1} << kBits> seen_{};
  size_t repeated_bytes_ = 0;
};

}  // namespace repage
