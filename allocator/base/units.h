#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>

namespace repage {

using Moment = std::chrono::steady_clock::time_point;

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kGiB = 1024 * kMiB;
inline constexpr size_t kUnlimited = SIZE_MAX;

// PyTorch's block granularity, and its boundary between small and large blocks.
inline constexpr size_t kQuantum = 512;
inline constexpr size_t kLargestSmallBlock = kMiB;
// No device has a larger address space, and sums of such sizes cannot overflow.
inline constexpr size_t kLargestSize = size_t{1} << 62;

// `unit` is a power of two in both.
constexpr size_t round_down(size_t value, size_t unit) { return value & ~(unit - 1); }
constexpr size_t round_up(size_t value, size_t unit) { return round_down(value + unit - 1, unit); }

// By how much `a` exceeds `b`, or 0.
constexpr size_t excess(size_t a, size_t b) { return a > b ? a - b : 0; }

// A device address. The host never dereferences one.
enum class Address : uintptr_t {};

constexpr uintptr_t bits(Address a) { return static_cast<uintptr_t>(a); }
constexpr Address operator+(Address a, size_t n) { return Address{bits(a) + n}; }
constexpr Address operator-(Address a, size_t n) { return Address{bits(a) - n}; }
constexpr size_t operator-(Address a, Address b) { return bits(a) - bits(b); }
constexpr Address round_down(Address a, size_t unit) { return Address{round_down(bits(a), unit)}; }
constexpr Address round_up(Address a, size_t unit) { return Address{round_up(bits(a), unit)}; }
inline Address to_address(const void* pointer) { return Address{reinterpret_cast<uintptr_t>(pointer)}; }
// NOLINTNEXTLINE(performance-no-int-to-ptr): device addresses travel as pointers.
inline void* to_pointer(Address a) { return reinterpret_cast<void*>(bits(a)); }

struct Range {
  Address begin{};
  size_t size = 0;

  static constexpr Range between(Address from, Address to) { return {from, to > from ? to - from : 0}; }
  constexpr bool operator==(const Range&) const = default;
  constexpr Address end() const { return begin + size; }
  constexpr bool contains(Address a) const { return begin <= a && a < end(); }
  constexpr Range overlap(Range other) const {
    return between(std::max(begin, other.begin), std::min(end(), other.end()));
  }
  // The whole units that this range touches.
  constexpr Range widened(size_t unit) const {
    return between(round_down(begin, unit), round_up(end(), unit));
  }
};

// Where a physical page lies.
enum class Tier : uint8_t { kDevice, kHost };

// A stretch of one stream's work, from one fence to the next. Epoch 0 is always complete.
using Epoch = uint64_t;

}  // namespace repage
