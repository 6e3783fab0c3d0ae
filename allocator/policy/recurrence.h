#pragma once

#include <array>

#include "allocator/policy/tuning.h"

namespace repage {

// Counts how often the same miss has happened: a request of the same size, with the same number of bytes
// live. A loop with fixed shapes would pay for such a miss on every pass.
class Recurrence {
 public:
  // Returns how often it had been noted before. A miss may be forgotten to make room for another.
  unsigned note(size_t size, size_t live) noexcept {
    const uint64_t hash = (size * kMix + live) * kMix;
    const auto key = static_cast<uint32_t>(hash >> 20);
    Seen& seen = seen_[hash >> (64 - kBits)];
    if (seen.key != key) seen = {key, 0};
    return seen.times++;
  }

 private:
  static constexpr uint64_t kMix = 0x9E3779B97F4A7C15;
  static constexpr unsigned kBits = 12;

  struct Seen {
    uint32_t key;
    uint32_t times;
  };

  std::array<Seen, size_t{1} << kBits> seen_{};
};

}  // namespace repage
