// Names and small tools that every part of the adapter uses.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <memory>
#include <string>

#include "repage/framework.h"

namespace repage::adapter {

namespace cca = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::cuda::MempoolId_t;
using Context = std::shared_ptr<c10::GatheredContext>;

inline constexpr MempoolId_t kDefaultPool{0, 0};
inline constexpr size_t kMostDevices = C10_COMPILE_TIME_MAX_GPUS;

inline void check(repage_status status) {
  TORCH_CHECK_WITH(OutOfMemoryError, status != REPAGE_OUT_OF_MEMORY, repage_last_error());
  TORCH_CHECK(status == REPAGE_OK, "Repage: ", repage_last_error());
}

inline repage_fw_counters counters_of(repage_allocator* core, bool poll) {
  repage_fw_counters counters{};
  check(repage_fw_get_counters(core, poll ? 1 : 0, &counters));
  return counters;
}

// Not a Python warning: a filter could turn that into an error, and deleters have no way to raise one.
inline void say(const std::string& text) { std::fprintf(stderr, "repage: %s\n", text.c_str()); }

// For code that the core calls, which must not throw.
template <typename Action>
void or_say(const char* what, const Action& action) noexcept {
  try {
    action();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "repage: %s failed: %s\n", what, error.what());
  }
}

// Anything that a request must look at (a route, a region, a listener) holds one of these. While none exists,
// requests go straight to the core.
class SlowPathGuard {
 public:
  SlowPathGuard() { count_.fetch_add(1); }
  ~SlowPathGuard() { count_.fetch_sub(1); }
  SlowPathGuard(const SlowPathGuard&) = delete;
  SlowPathGuard& operator=(const SlowPathGuard&) = delete;

  static bool any() { return count_.load(std::memory_order_relaxed) != 0; }

 private:
  static inline std::atomic<int> count_{0};
};

// Gives a thread's variable a value until the end of the scope. Callbacks may re-enter the allocator.
template <typename T>
class Override {
 public:
  Override(T& variable, T value) : variable_(variable), before_(std::exchange(variable, std::move(value))) {}
  ~Override() { variable_ = std::move(before_); }
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;

 private:
  T& variable_;
  T before_;
};

}  // namespace repage::adapter
