// The CUDAAllocator methods that allocate and free blocks, and that empty or measure the cache.
#pragma once

#include "history/tap.h"
#include "requests/requests.h"

namespace repage::adapter {

template <typename Base>
class BlockMethods : public Base {
 public:
  // The three ways to allocate pass on their return address, by which compatibility/callers.h tells a
  // library's workspace from a tensor.
  c10::DataPtr allocate(size_t size) override {
    const DeviceIndex index = devices().current_index();
    return own(on_current_stream(index, size, __builtin_return_address(0)), index);
  }
  void* raw_alloc(size_t size) override {
    return on_current_stream(devices().current_index(), size, __builtin_return_address(0));
  }
  void* raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
    if (size == 0) return nullptr;
    Device& device = devices().open_current();
    return requests->allocate(device, size, device.streams.of(stream, device.index),
                              __builtin_return_address(0));
  }
  void raw_delete(void* pointer) override { requests->free(pointer); }
  c10::DeleterFnPtr raw_deleter() const override { return &free_block; }
  using Base::recordStream;
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    requests->record_stream(data, stream);
  }
  void* getBaseAllocation(void* pointer, size_t* size) override {
    const Devices::Segment segment = devices().segment_around(pointer);
    if (size != nullptr) *size = segment.size;
    return segment.base;
  }
  void copy_data(void* to, const void* from, size_t count) const override {
    C10_CUDA_CHECK(cudaMemcpy(to, from, count, cudaMemcpyDeviceToDevice));
  }

  // torch.cuda.empty_cache() passes the default pool's id, and a MemPool's destructor passes its own. A
  // private pool keeps its memory while it has users, since a graph may have captured the addresses.
  void emptyCache(MempoolId_t id) override {
    const auto stack = requests->with_stack(trace::RecordContext::ALL);
    devices().for_each([&](Device& device) {
      if ((id != kDefaultPool && device.pools.use_count(id) > 0) || device.pools.may_be_capturing()) return;
      const repage_status status =
          id == kDefaultPool ? repage_trim(device.core, 0) : repage_fw_drop_dead_pools(device.core);
      if (status == REPAGE_OK) device.statistics.count_flush();
      if (status == REPAGE_OK && id == kDefaultPool) Tap::on_empty_cache(device.index);
      // Neither is an error: PyTorch's own emptyCache does nothing during a capture, and a MemPool may be
      // destroyed in a forked child.
      if (status != REPAGE_CAPTURING && status != REPAGE_FORKED) check(status);
    });
  }

  // Gives the largest request that would succeed. cudnn.benchmark tries algorithms with workspaces up to that
  // size, so it leaves out what could only be had by spilling to the host.
  void cacheInfo(DeviceIndex device, size_t* largest) override {
    check(repage_fw_available(devices().open(device).core, largest));
  }

 protected:
  // For ForThisTorch: allocates at exactly `address`, which must be free.
  static c10::DataPtr allocate_at(size_t size, void* address) {
    Device& device = devices().open_current();
    if (size == 0) return own(nullptr, device.index);
    const Stream stream = device.streams.of(c10::cuda::getCurrentCUDAStream(device.index));
    return own(requests->allocate_slow(device, size, stream, nullptr, address), device.index);
  }

 private:
  static c10::DataPtr own(void* pointer, DeviceIndex device) {
    return {pointer, pointer, &free_block, c10::Device(c10::DeviceType::CUDA, device)};
  }

  C10_ALWAYS_INLINE static void* on_current_stream(DeviceIndex index, size_t size, const void* site) {
    if (C10_UNLIKELY(size == 0)) return nullptr;
    Device& device = devices().open(index);
    return requests->allocate(device, size, device.streams.of(c10::cuda::getCurrentCUDAStream(index)), site);
  }
};

}  // namespace repage::adapter
