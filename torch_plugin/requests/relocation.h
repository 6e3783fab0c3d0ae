// Moves tensors between device pages and host pages. No mapping changes under a tensor: its storage is copied
// to a new block and then pointed at that, so every view of the storage follows, and only a raw address goes
// stale.
#pragma once

#include <c10/core/StorageImpl.h>
#include <c10/cuda/CUDAGuard.h>

#include <set>

#include "requests.h"

namespace repage::adapter {

// The era (see repage_fw_end_era) that began when the newest existing graph was captured, on any device; 0 if
// there is none, and -1 during a capture. A MemPool that has been used counts, since a graph may have been
// captured into it.
inline int64_t newest_graph() {
  bool capturing = false;
  int64_t newest = 0;
  devices().for_each([&](Device& device) {
    capturing |= device.pools.any_route();
    newest = std::max(newest, device.pools.newest_graph());
  });
  return capturing ? -1 : newest;
}

// Empty if the storage must stay where it is. That includes one that was sent to another process or came from
// one, since PyTorch gives those another deleter, and one that was there when a graph was captured, since a
// replay uses raw addresses.
inline std::optional<repage_fw_placement> placement_if_movable(const c10::StorageImpl& storage) {
  if (storage.device_type() != c10::kCUDA || storage.nbytes() == 0) return {};
  const c10::DataPtr& data = storage.data_ptr();
  const Device* device = devices().owner_of(data.get());
  repage_fw_placement found{};
  if (data.get_deleter() != &free_block || device == nullptr ||
      repage_fw_placement_of(device->core, data.get(), &found) != REPAGE_OK || found.replaceable == 0) {
    return {};
  }
  const int64_t graph = newest_graph();
  return graph < 0 || found.era < graph ? std::nullopt : std::optional(found);
}

// One batch of moves. Nothing says which streams use a storage, so each device is waited for before its first
// copy, and again by finish().
class Relocation {
 public:
  explicit Relocation(bool to_host) : to_host_(to_host) {}

  // Returns the bytes that changed sides: none if the storage must stay, or the other side has no room.
  size_t move(c10::StorageImpl& storage) {
    const auto old = placement_if_movable(storage);
    const size_t away = !old ? 0 : to_host_ ? old->size - old->host_bytes : old->host_bytes;
    if (away == 0) return 0;
    const c10::Device place = storage.device();
    const c10::cuda::CUDAGuard guard(place);
    if (used_.insert(place.index()).second) C10_CUDA_CHECK(cudaDeviceSynchronize());
    Device& device = devices().open(place.index());
    repage_request request =
        request_for(storage.nbytes(), {static_cast<cudaStream_t>(old->stream), 0}, old->pool);
    request.flags |= to_host_ ? REPAGE_PREFER_HOST : REPAGE_NO_SPILL;
    void* block = requests->allocate_twin(device, storage.data_ptr().get(), request);
    if (block == nullptr) return 0;
    if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) {
      (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, History::address_of(block));
    }
    device.watched.holders.hand_over(storage.data_ptr().get(), block);
    c10::DataPtr fresh(block, block, &free_block, place);
    // Both blocks belong to this stream, so the old one is reused only after the copy.
    C10_CUDA_CHECK(cudaMemcpyAsync(block, storage.data(), storage.nbytes(), cudaMemcpyDefault,
                                   static_cast<cudaStream_t>(old->stream)));
    storage.set_data_ptr_noswap(std::move(fresh));
    return std::min(away, storage.nbytes());
  }

  // Call it after a failed move too.
  void finish() {
    for (const DeviceIndex device : used_) {
      const c10::cuda::CUDAGuard guard(device);
      C10_CUDA_CHECK(cudaDeviceSynchronize());
    }
  }

 private:
  bool to_host_;
  std::set<DeviceIndex> used_;
};

}  // namespace repage::adapter
