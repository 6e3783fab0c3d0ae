// A GPU, on which driver time is measured.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>

#include "card.h"
#include "repage/repage.h"

namespace repage::bench {

// What PyTorch's allocators have asked for since the process began (intercept.cpp).
DriverUse intercepted_use();

class RealCard : public Card {
 public:
  // Plays the neighbour: takes all free memory but `capacity`. No allocator is told of that.
  explicit RealCard(uint64_t capacity) {
    size_t free = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &whole_size_));
    capacity_ = std::min(capacity, free);
    // A card hands out whole pages, so it is the number of those that must be right.
    if (const size_t pages = free / kPage - capacity_ / kPage; pages > 0) {
      void* ballast = nullptr;
      C10_CUDA_CHECK(cudaMalloc(&ballast, pages * kPage));
    }
  }

  uint64_t capacity() const override { return capacity_; }
  uint64_t whole_size() const override { return whole_size_; }

  void write(void* block, uint64_t size, cudaStream_t stream) const override {
    C10_CUDA_CHECK(cudaMemsetAsync(block, 0, size, stream));
  }

 private:
  static constexpr uint64_t kPage = 2 << 20;

  uint64_t capacity_;
  size_t whole_size_ = 0;
};

class RealCardUnderTorch : public RealCard {
 public:
  using RealCard::RealCard;
  uint64_t held() const override {
    return c10::cuda::CUDACachingAllocator::getDeviceStats(0).reserved_bytes[0].current;
  }
  uint64_t peak_held() const override {
    return c10::cuda::CUDACachingAllocator::getDeviceStats(0).reserved_bytes[0].peak;
  }
  DriverUse driver_use() const override { return intercepted_use(); }
};

// Repage reaches the driver without the runtime, where nothing can step in, and times its own calls.
class RealCardUnderRepage : public RealCard {
 public:
  using RealCard::RealCard;
  uint64_t held() const override { return stats().held_bytes; }
  uint64_t peak_held() const override { return stats().peak_held_bytes; }
  uint64_t own_syncs(uint64_t /*waits*/) const override { return 0; }

  DriverUse driver_use() const override {
    const repage_stats now = stats();
    return {now.driver_calls, static_cast<double>(now.driver_nanoseconds) / 1e6, now.device_waits,
            now.stream_waits};
  }

 private:
  static repage_stats stats() {
    repage_allocator* allocator = nullptr;
    repage_stats result{};
    result.struct_size = sizeof result;
    TORCH_CHECK(repage_device_allocator(0, &allocator) == REPAGE_OK &&
                    repage_get_stats(allocator, &result) == REPAGE_OK,
                repage_last_error());
    return result;
  }
};

}  // namespace repage::bench
