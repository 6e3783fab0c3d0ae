// The CUDAAllocator methods behind CUDA graphs and torch.cuda.MemPool, both of which allocate from private
// pools. pools/private_pools.h describes a pool's life.
#pragma once

#include "pools/checkpoint.h"
#include "requests/requests.h"

namespace repage::adapter {

template <typename Base>
class PoolMethods : public Base {
 public:
  // A graph pool that is created inside repage.region("tag") sleeps and wakes with that tag.
  void beginAllocateToPool(DeviceIndex device, MempoolId_t id, PrivatePools::Filter filter) override {
    const PoolPtr created =
        devices().open(device).pools.begin_route(id, std::move(filter), requests->wants_plain_memory());
    if (Region* region = Regions::current(); region != nullptr && created) region->adopt(created);
    if (PagingHooks* paging = PagingHooks::installed) paging->settle();
  }
  void endAllocateToPool(DeviceIndex device, MempoolId_t id) override { pools(device).end_route(id); }
  void releasePool(DeviceIndex device, MempoolId_t id) override { pools(device).release(id); }
  int getPoolUseCount(DeviceIndex device, MempoolId_t id) override { return pools(device).use_count(id); }

  bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t id,
                                const std::unordered_set<void*>& expected) override {
    return live_blocks_are(pools(device), id, expected);
  }
  std::shared_ptr<cca::AllocatorState> getCheckpointState(DeviceIndex device, MempoolId_t id) override {
    return std::make_shared<Checkpoint>(pools(device), id);
  }
  cca::CheckpointDelta setCheckpointPoolState(DeviceIndex index,
                                              std::shared_ptr<cca::AllocatorState> state) override {
    const auto* checkpoint = dynamic_cast<const Checkpoint*>(state.get());
    TORCH_CHECK(checkpoint != nullptr, "This checkpoint was not made by Repage.");
    const auto stack = requests->with_stack(trace::RecordContext::STATE);
    Device& device = devices().open(index);
    return checkpoint->restore(device.pools, device.streams, &free_block);
  }

 protected:
  // ---- For ForThisTorch, since the methods that call these differ between versions ----

  static void retain_pool(DeviceIndex device, MempoolId_t id, std::shared_ptr<cca::CUDAAllocator> source) {
    pools(device).retain(id, std::move(source));
  }
  static void set_pool_flag(DeviceIndex device, MempoolId_t id, repage_fw_pool_flag flag, bool on) {
    pools(device).pool(id)->set(flag, on);
  }

  // Brings back an address reservation that a snapshot describes, so that tensors can be allocated at their
  // old addresses. `region` is its address and size. Each of `mapped` is the offset and size of a part that
  // had memory behind it.
  static void restore_region(DeviceIndex index, cudaStream_t stream, MempoolId_t id, bool small,
                             std::pair<size_t, size_t> region,
                             const std::vector<std::pair<size_t, size_t>>& mapped) {
    Device& device = devices().open(index);
    const PoolPtr pool = id == kDefaultPool ? nullptr : device.pools.pool(id);
    auto* base = reinterpret_cast<char*>(region.first);  // NOLINT(performance-no-int-to-ptr)
    std::vector<repage_fw_range> backed;
    backed.reserve(mapped.size());
    for (const auto& [offset, size] : mapped) backed.push_back({base + offset, size});
    const repage_request request =
        request_for(0, device.streams.of(stream, index), pool ? pool->handle() : nullptr);
    check(repage_fw_restore(device.core, &request, {base, region.second}, small ? 1 : 0, backed.data(),
                            backed.size()));
  }

 private:
  static PrivatePools& pools(DeviceIndex device) { return devices().open(device).pools; }
};

}  // namespace repage::adapter
