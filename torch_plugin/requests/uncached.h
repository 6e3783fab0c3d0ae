// Serves requests while caching is off, as under PYTORCH_NO_CUDA_MEMORY_CACHING=1. Each block is then a
// cudaMalloc of its own that bypasses the core, so that compute-sanitizer can catch accesses beyond its end.
#pragma once

#include <mutex>
#include <optional>
#include <unordered_set>

#include "../base/basics.h"

namespace repage::adapter {

class Uncached {
 public:
  void set_active(bool active) {
    const std::lock_guard lock(mutex_);
    if (active && !slow_path_) slow_path_.emplace();
    if (!active) slow_path_.reset();
    active_ = active;
  }

  bool active() const { return active_; }

  void* allocate(size_t size) {
    void* pointer = nullptr;
    const cudaError_t result = cudaMalloc(&pointer, size);
    if (result == cudaErrorMemoryAllocation) std::ignore = cudaGetLastError();
    TORCH_CHECK_WITH(OutOfMemoryError, result != cudaErrorMemoryAllocation,
                     "CUDA out of memory. Tried to allocate ", c10::CachingAllocator::format_size(size),
                     " with caching turned off.");
    C10_CUDA_CHECK(result);
    const std::lock_guard lock(mutex_);
    blocks_.insert(pointer);
    return pointer;
  }

  bool owns(void* pointer) {
    const std::lock_guard lock(mutex_);
    return blocks_.contains(pointer);
  }

  bool try_free(void* pointer) {
    if (const std::lock_guard lock(mutex_); blocks_.erase(pointer) == 0) return false;
    C10_CUDA_CHECK_WARN(cudaFree(pointer));
    return true;
  }

 private:
  std::mutex mutex_;
  std::atomic<bool> active_{false};
  std::optional<SlowPathGuard> slow_path_;
  std::unordered_set<void*> blocks_;
};

}  // namespace repage::adapter
