#pragma once

#include "allocator/base/units.h"
#include "allocator/driver/library.h"

namespace repage {

// Waits for all the work queued so far in the current context and its green contexts, on every stream.
//
// cuCtxSynchronize would do that too, but it invalidates a capture on any stream of the context, and no call
// tells whether some thread is capturing a stream that we have never seen. Freeing memory waits for the
// context and leaves captures alone, which is what PyTorch's allocator relies on. So this allocates a token
// and frees it: device memory if `has_room`, and otherwise pinned host memory.
//
// CUDA's documentation says only that those frees may wait. So the first of each kind is tried against work
// that is known to be running, and if neither waits, cuCtxSynchronize is used after all.
class DeviceWait {
 public:
  // The size of PyTorch's smallest segment. The driver may carve less out of a page that it keeps anyway.
  static constexpr size_t kDeviceTokenBytes = 2 * kMiB;

  // Call it inside a DriverScope.
  void run(bool has_room);
  // Device memory that the driver has refused to take back so far.
  size_t held() const { return on_device_ ? kDeviceTokenBytes : 0; }

 private:
  // Returns whether the free is known to have waited.
  bool free_token_and_wait();
  void free_token();

  // Set only while the driver refuses to take the token back.
  CUdeviceptr on_device_ = 0;
  void* on_host_ = nullptr;
};

}  // namespace repage
