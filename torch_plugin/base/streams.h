// Tells the streams that PyTorch owns, which last for ever, from those that someone may destroy.
#pragma once

#include <algorithm>
#include <array>

#include "basics.h"

namespace repage::adapter {

struct Stream {
  cudaStream_t handle;
  uint64_t flags;  // 0 or REPAGE_TRANSIENT_STREAM
};

// One device's streams. PyTorch numbers its default stream 0 and its pooled streams with small odd ids; the
// id of an external stream is its handle, which is even.
class Streams {
 public:
  Stream of(const c10::cuda::CUDAStream& stream) {
    const auto id = static_cast<uint64_t>(stream.id());
    if (id == 0) return {nullptr, 0};
    if (id % 2 == 0) return {stream.stream(), REPAGE_TRANSIENT_STREAM};
    if (id / 2 >= owned_.size()) return {stream.stream(), 0};
    cudaStream_t handle = owned_[id / 2].load(std::memory_order_relaxed);
    if (handle == nullptr) {
      handle = stream.stream();
      owned_[id / 2].store(handle, std::memory_order_relaxed);
    }
    return {handle, 0};
  }

  // A bare handle counts as PyTorch's only if PyTorch has been seen to use it.
  Stream of(cudaStream_t handle, DeviceIndex device) {
    if (handle == nullptr) return {nullptr, 0};
    const Stream current = of(c10::cuda::getCurrentCUDAStream(device));
    if (current.handle == handle) return current;
    const bool seen = std::any_of(owned_.begin(), owned_.end(), [handle](const auto& known) {
      return known.load(std::memory_order_relaxed) == handle;
    });
    return {handle, seen ? uint64_t{0} : uint64_t{REPAGE_TRANSIENT_STREAM}};
  }

 private:
  std::array<std::atomic<cudaStream_t>, 512> owned_{};  // by half the id
};

inline repage_request request_for(size_t size, Stream stream, repage_pool* pool) {
  return {sizeof(repage_request), size, 0, stream.handle, pool, stream.flags | REPAGE_FW_FROM_TORCH};
}

}  // namespace repage::adapter
