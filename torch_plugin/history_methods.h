// The CUDAAllocator methods behind torch.cuda.memory_stats(), memory snapshots and the recorded history.
#pragma once

#include "history/snapshot.h"
#include "requests/requests.h"

namespace repage::adapter {

template <typename Base>
class HistoryMethods : public Base {
 public:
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
  // PyTorch's NCCL backend attaches a tracker in order to register every segment. If it was told to do so
  // only after CUDA had started, Repage is already moving pages, and the registrations would go stale.
  void attachAllocatorTraceTracker(trace::AllocatorTraceTracker tracker) override {
    TORCH_CHECK(!this->initialized() || this->all_plain() || !TorchSettings().nccl_registers_everything(),
                "Set ", TorchSettings::kNcclHook,
                " before CUDA starts: NCCL would register memory that Repage moves.");
    requests->listeners.attach_tracker(tracker);
  }

 protected:
  // ---- For ForThisTorch, since the methods that call these differ between versions ----

  static cca::SnapshotInfo take_snapshot(MempoolId_t id, bool with_entries) {
    auto snapshot = snapshot_of_devices(id, with_entries);
    if (with_entries) requests->listeners.complete(snapshot);
    snapshot.config_metadata = config_metadata();
    return snapshot;
  }
  static void record_history(const HistoryOptions& options) { requests->listeners.record_history(options); }
  static std::string& user_metadata() { return ThreadNotes::mine().user_metadata; }
  static auto paged_sizes(DeviceIndex device) { return paged_sizes_of(devices().open(device).core); }

  // The stack that allocated the live block in which `pointer` lies, or null.
  static Context context_around(const void* pointer) {
    Device* device = devices().owner_of(pointer);
    const auto found = device != nullptr ? live_block_around(device->core, pointer) : std::nullopt;
    return found ? device->history.block_stack(found->block.pointer) : nullptr;
  }

  // Adds an entry with the user's text to the history, for the live block that starts at `pointer`.
  static void annotate(History::Action action, const void* pointer, const std::string& metadata) {
    Context stack = requests->listeners.gather(trace::RecordContext::ALLOC);
    Device& device = devices().segment_around(pointer).device;
    const auto found = live_block_around(device.core, pointer);
    TORCH_CHECK(found && found->block.pointer == pointer, "invalid device pointer: ", pointer);
    const Override<std::string> shown(ThreadNotes::mine().user_metadata, metadata);
    device.history.note(action, History::address_of(pointer), found->block.requested, found->block.stream,
                        found->pool, std::move(stack));
  }

 private:
  static cca::SnapshotInfo snapshot_of_devices(MempoolId_t pool, bool with_entries) {
    cca::SnapshotInfo snapshot{};
    if (with_entries) snapshot.device_traces.resize(devices().count());
    for (int index = 0; index < devices().count(); ++index) {
      if (Device* device = devices().find(index)) {
        add_to_snapshot(device->core, device->history, pool, with_entries, snapshot);
      }
    }
    return snapshot;
  }
};

}  // namespace repage::adapter
