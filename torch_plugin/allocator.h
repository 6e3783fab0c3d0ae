// PyTorch's CUDAAllocator, as far as all supported versions agree on it. ForThisTorch adds the rest.
#pragma once

#include "history/snapshot.h"
#include "pools/checkpoint.h"
#include "requests/requests.h"
#include "requests/sharing.h"

namespace repage::adapter {

class Allocator : public cca::CUDAAllocator {
 public:
  // ---- Starting ----

  // PyTorch calls this when CUDA starts, which is also when it would read its own settings.
  void init(int device_count) override {
    if (initialized()) return;
    const TorchSettings settings;
    const auto memory_fraction = settings.memory_fraction();
    settings.say_which_are_not_needed();
    all_plain_ = settings.nccl_registers_everything();
    if (all_plain_) {
      check(repage_configure(nullptr, "vmm:off"));
      say(c10::str(TorchSettings::kNcclHook, " registers all memory, so Repage will not move any."));
    }
    never_cache_ = TorchSettings::caching_is_off();
    enable(enabled_);
    devices().init(device_count, memory_fraction);
  }
  bool initialized() override { return devices().count() > 0; }
  std::string name() override { return TorchSettings().allocator_name(); }
  void enable(bool value) override {
    enabled_ = value;
    requests->uncached.set_active(never_cache_ || !value);
  }
  bool isEnabled() const override { return enabled_; }

  // ---- Blocks ----

  c10::DataPtr allocate(size_t size) override {
    const DeviceIndex index = devices().current_index();
    return own(on_current_stream(index, size, __builtin_return_address(0)), index);
  }
  void* raw_alloc(size_t size) override {
    return on_current_stream(devices().current_index(), size, __builtin_return_address(0));
  }
  void* raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
    if (size == 0) return nullptr;
    Device& device = current_device();
    return requests->allocate(device, size, device.streams.of(stream, device.index),
                              __builtin_return_address(0));
  }
  void raw_delete(void* pointer) override { requests->free(pointer); }
  c10::DeleterFnPtr raw_deleter() const override { return &free_block; }
  using cca::CUDAAllocator::recordStream;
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

  // ---- The cache and its limit ----

  // A private pool's memory goes only once nothing uses the pool, since a graph may have captured it.
  void emptyCache(MempoolId_t id) override {
    const auto stack = requests->with_stack(trace::RecordContext::ALL);
    devices().for_each([&](Device& device) {
      if ((id != kDefaultPool && device.pools.use_count(id) > 0) || device.pools.may_be_capturing()) return;
      const repage_status status =
          id == kDefaultPool ? repage_trim(device.core, 0) : repage_fw_drop_dead_pools(device.core);
      if (status == REPAGE_OK) device.statistics.count_flush();
      // PyTorch's own emptyCache does nothing during a capture. A MemPool's destructor calls it, in forks
      // too.
      if (status != REPAGE_CAPTURING && status != REPAGE_FORKED) check(status);
    });
  }
  // cuDNN probes with workspaces up to this size, so it leaves out what could only be had by spilling.
  void cacheInfo(DeviceIndex device, size_t* largest) override {
    check(repage_fw_available(devices().open(device).core, largest));
  }
  double getMemoryFraction(DeviceIndex device) override { return devices().memory_fraction(device); }
  void setMemoryFraction(double fraction, DeviceIndex device) override {
    devices().set_memory_fraction(device, fraction);
  }

  // ---- Statistics and history ----

  cca::DeviceStats getDeviceStats(DeviceIndex index) override {
    Device* device = devices().find(index);
    return device != nullptr ? device->statistics.read() : Statistics::of_unused_device();
  }
  void resetAccumulatedStats(DeviceIndex index) override {
    if (Device* device = devices().find(index)) device->statistics.reset_totals();
  }
  void resetPeakStats(DeviceIndex index) override {
    if (Device* device = devices().find(index)) device->statistics.reset_peaks();
  }
  bool isHistoryEnabled() override { return requests->listeners.recording(); }
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& metadata) override {
    requests->listeners.annotate(metadata);
  }
  void pushCompileContext(std::string& context) override {
    if (isHistoryEnabled()) ThreadNotes::mine().compile_contexts.push_back(context);
  }
  void popCompileContext() override {
    auto& contexts = ThreadNotes::mine().compile_contexts;
    if (!contexts.empty()) contexts.pop_back();
  }
  void attachOutOfMemoryObserver(cca::OutOfMemoryObserver observer) override {
    requests->listeners.attach_observer(std::move(observer));
  }
  void attachAllocatorTraceTracker(trace::AllocatorTraceTracker tracker) override {
    TORCH_CHECK(!initialized() || all_plain_ || !TorchSettings().nccl_registers_everything(), "Set ",
                TorchSettings::kNcclHook,
                " before CUDA starts: NCCL would register memory that Repage moves.");
    requests->listeners.attach_tracker(tracker);
  }

  // ---- Private pools ----

  void beginAllocateToPool(DeviceIndex device, MempoolId_t id, PrivatePools::Filter filter) override {
    const PoolPtr created =
        devices().open(device).pools.begin_route(id, std::move(filter), requests->wants_plain_memory());
    if (Region* region = Regions::current(); region != nullptr && created) region->adopt(created);
  }
  void endAllocateToPool(DeviceIndex device, MempoolId_t id) override { pools(device).end_route(id); }
  void releasePool(DeviceIndex device, MempoolId_t id) override { pools(device).release(id); }
  int getPoolUseCount(DeviceIndex device, MempoolId_t id) override { return pools(device).use_count(id); }
  bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t id,
                                const std::unordered_set<void*>& expected) override {
    return live_blocks_are(devices().open(device), id, expected);
  }
  std::shared_ptr<cca::AllocatorState> getCheckpointState(DeviceIndex device, MempoolId_t id) override {
    return std::make_shared<Checkpoint>(devices().open(device), id);
  }
  cca::CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                              std::shared_ptr<cca::AllocatorState> state) override {
    const auto* checkpoint = dynamic_cast<const Checkpoint*>(state.get());
    TORCH_CHECK(checkpoint != nullptr, "This checkpoint was not made by Repage.");
    const auto stack = requests->with_stack(trace::RecordContext::STATE);
    return checkpoint->restore(devices().open(device));
  }

  // ---- Other devices and processes ----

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
  // Without peer access, cudaMemcpyAsync cannot copy mapped memory between devices.
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device, size_t count,
                          cudaStream_t stream, bool p2p_enabled) override {
    return p2p_enabled || to_device == from_device
               ? cudaMemcpyAsync(to, from, count, cudaMemcpyDeviceToDevice, stream)
               : cudaMemcpyPeerAsync(to, to_device, from, from_device, count, stream);
  }
  cca::ShareableHandle shareIpcHandle(void* pointer) override { return Sharing::share(devices(), pointer); }
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    if (Sharing::is_ticket(handle)) return sharing_.open(current_device(), handle);
    // The allocator that Repage replaced opens PyTorch's own handles, and allocates nothing to do so.
    std::call_once(replaced_started_, [&] { replaced_->init(devices().count()); });
    return replaced_->getIpcDevPtr(std::move(handle));
  }

 protected:
  // ---- What ForThisTorch forwards to ----

  static cca::SnapshotInfo take_snapshot(MempoolId_t id, bool with_entries) {
    auto snapshot = SourceLines::asked() ? SourceLines::question() : snapshot_of(devices(), id, with_entries);
    if (with_entries && !SourceLines::asked()) requests->listeners.complete(snapshot);
    snapshot.config_metadata = config_metadata();
    return snapshot;
  }
  static void record_history(const HistoryOptions& options) { requests->listeners.record_history(options); }
  static std::string& user_metadata() { return ThreadNotes::mine().user_metadata; }
  static void retain_pool(DeviceIndex device, MempoolId_t id, std::shared_ptr<cca::CUDAAllocator> source) {
    pools(device).retain(id, std::move(source));
  }
  static void set_pool_flag(DeviceIndex device, MempoolId_t id, repage_fw_pool_flag flag, bool on) {
    pools(device).pool(id)->set(flag, on);
  }
  static auto paged_sizes(DeviceIndex device) { return paged_sizes_of(devices().open(device)); }
  static Context context_around(const void* pointer) { return stack_around(devices(), pointer); }
  static void annotate(History::Action action, const void* pointer, const std::string& metadata) {
    annotate_block(devices().segment_around(pointer).device, action, pointer, metadata,
                   requests->listeners.gather(trace::RecordContext::ALLOC));
  }
  static c10::DataPtr allocate_at(size_t size, void* address) {
    Device& device = current_device();
    if (size == 0) return own(nullptr, device.index);
    const Stream stream = device.streams.of(c10::cuda::getCurrentCUDAStream(device.index));
    return own(requests->allocate_watched(device, size, stream, nullptr, address), device.index);
  }

  // `region` is an address and a size, and each of `mapped` an offset into it and a size.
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
  static Devices& devices() { return requests->devices; }
  static Device& current_device() { return devices().open(devices().current_index()); }
  static PrivatePools& pools(DeviceIndex device) { return devices().open(device).pools; }

  C10_ALWAYS_INLINE static void* on_current_stream(DeviceIndex index, size_t size, const void* site) {
    if (C10_UNLIKELY(size == 0)) return nullptr;
    Device& device = devices().open(index);
    return requests->allocate(device, size, device.streams.of(c10::cuda::getCurrentCUDAStream(index)), site);
  }

  cca::CUDAAllocator* const replaced_ = cca::get();
  std::once_flag replaced_started_;
  std::atomic<bool> enabled_{true};
  bool never_cache_ = false;
  bool all_plain_ = false;
  Sharing sharing_;
};

}  // namespace repage::adapter
