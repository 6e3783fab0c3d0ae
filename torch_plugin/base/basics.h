// Names and small tools that every part of the adapter uses. The adapter's comments use these terms:
//
// - A block is the memory of one allocation, such as a tensor's storage. It is live until it is freed. It is
//   then pending for as long as another stream may still use it.
// - Paged memory is mapped with CUDA's virtual memory API (cuMemCreate, cuMemMap). When its pages are idle,
//   the core can map them at another address. Blocks are paged by default.
// - Plain memory comes from cudaMalloc or cuMemAlloc, and never moves. Legacy CUDA IPC needs it, and so does
//   memory that NCCL registers.
// - A segment is a contiguous range of addresses with memory behind it, which is divided into blocks.
// - To spill is to back a block with host memory because the device is full.
// - A variable named `core` is the core's allocator for one device. The core's lock is that allocator's.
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
using Context = std::shared_ptr<c10::GatheredContext>;  // a recorded call stack

inline constexpr MempoolId_t kDefaultPool{0, 0};  // PyTorch's id for "no private pool"
inline constexpr size_t kMostDevices = C10_COMPILE_TIME_MAX_GPUS;

// Turns a failed call to the core into the exception that PyTorch's callers expect.
inline void check(repage_status status) {
  TORCH_CHECK_WITH(OutOfMemoryError, status != REPAGE_OUT_OF_MEMORY, repage_last_error());
  TORCH_CHECK(status == REPAGE_OK, "Repage: ", repage_last_error());
}

// With `poll`, the core first completes the pending frees whose streams have caught up.
inline repage_fw_counters counters_of(repage_allocator* core, bool poll) {
  repage_fw_counters counters{};
  check(repage_fw_get_counters(core, poll ? 1 : 0, &counters));
  return counters;
}

inline bool spill_is_on() {
  int on = 0;
  check(repage_fw_spill_is_on(&on));
  return on != 0;
}

// Prints a notice. A Python warning would not do: a warnings filter can turn it into an exception, and much
// of this code runs in destructors.
inline void say(const std::string& text) { std::fprintf(stderr, "repage: %s\n", text.c_str()); }

// Runs `action`, and prints any exception instead of throwing it. The core's callbacks must not throw.
template <typename Action>
void or_say(const char* what, const Action& action) noexcept {
  try {
    action();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "repage: %s failed: %s\n", what, error.what());
  }
}

// Most requests take a fast path straight to the core. Some features need a look at every request: while a
// graph is being captured, for example, requests must go to the graph's pool. Each such feature holds one of
// these while it is active. As long as any exists, every request in the process takes the slow path.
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

// Gives a thread-local variable a value until the end of the scope, and then restores the old one. Scopes can
// nest, because a callback may call the allocator again.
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
