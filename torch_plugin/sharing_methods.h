// The CUDAAllocator methods that let another device or another process reach this device's memory.
#pragma once

#include "requests/requests.h"
#include "requests/sharing.h"

namespace repage::adapter {

template <typename Base>
class SharingMethods : public Base {
 public:
  // Lets `device` reach the memory of `owner`. The runtime's call covers only plain memory. Paged memory
  // needs cuMemSetAccess on each mapping, which the core then does.
  void enablePeerAccess(DeviceIndex device, DeviceIndex owner) override {
    const c10::cuda::CUDAGuard on_device(device);
    const cudaError_t result = cudaDeviceEnablePeerAccess(owner, 0);
    if (result == cudaErrorPeerAccessAlreadyEnabled) {
      std::ignore = cudaGetLastError();
    } else {
      C10_CUDA_CHECK(result);
    }
    check(repage_fw_enable_peer(devices().open(owner).core, device));
  }

  // Without peer access, cudaMemcpyAsync cannot copy paged memory between devices.
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device, size_t count,
                          cudaStream_t stream, bool p2p_enabled) override {
    return p2p_enabled || to_device == from_device
               ? cudaMemcpyAsync(to, from, count, cudaMemcpyDeviceToDevice, stream)
               : cudaMemcpyPeerAsync(to, to_device, from, from_device, count, stream);
  }

  cca::ShareableHandle shareIpcHandle(void* pointer) override { return Sharing::share(devices(), pointer); }

  // A handle that is not Repage's own goes to the allocator that Repage replaced, which knows PyTorch's
  // formats and allocates nothing to open one.
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    if (Sharing::is_ticket(handle)) return sharing_.open(devices().open_current(), handle);
    std::call_once(replaced_started_, [&] { replaced_->init(devices().count()); });
    return replaced_->getIpcDevPtr(std::move(handle));
  }

 private:
  cca::CUDAAllocator* const replaced_ = cca::get();
  std::once_flag replaced_started_;
  Sharing sharing_;
};

}  // namespace repage::adapter
