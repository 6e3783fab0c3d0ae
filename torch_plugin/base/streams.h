// Tells the core whether a stream may be destroyed.
//
// The core may record an event on a stream long after the call that named it. That is safe for PyTorch's own
// streams, which are never destroyed. But the owner of a torch.cuda.ExternalStream may destroy it at any
// time, so its requests are flagged REPAGE_TRANSIENT_STREAM, and the core does not use its handle later.
#pragma once

#include <algorithm>
#include <array>

#include "basics.h"

namespace repage::adapter {

struct Stream {
  cudaStream_t handle;
  uint64_t flags;  // 0 or REPAGE_TRANSIENT_STREAM
};

// Classifies one device's streams by PyTorch's stream id. The default stream has id 0, and the streams of
// PyTorch's pool have small odd ids. The id of an external stream is its handle, which is even.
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

  // For callers that have only a cudaStream_t. It counts as PyTorch's own if it is the current stream and
  // that is PyTorch's, or if the overload above has seen it. Any other handle is taken to be transient.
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
  std::array<std::atomic<cudaStream_t>, 512> owned_{};  // handles of PyTorch's streams, at id / 2
};

// A request to the core. A null `pool` is the default pool.
inline repage_request request_for(size_t size, Stream stream, repage_pool* pool) {
  return {sizeof(repage_request), size, 0, stream.handle, pool, stream.flags | REPAGE_FW_FROM_TORCH};
}

}  // namespace repage::adapter
