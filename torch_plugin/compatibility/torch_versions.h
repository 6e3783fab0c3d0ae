// Every difference between the C++ interfaces of the supported versions of PyTorch. No other file tests the
// version. REPAGE_TORCH_VERSION is major * 100 + minor, so torch 2.11 is 211.
#pragma once

#include <c10/core/StorageImpl.h>
#include <c10/core/impl/COW.h>
#include <c10/cuda/CUDAAllocatorConfig.h>

#include <map>

#include "../base/basics.h"

#ifndef REPAGE_TORCH_VERSION
#include <torch/csrc/api/include/torch/version.h>
#define REPAGE_TORCH_VERSION (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR)
#endif
static_assert(REPAGE_TORCH_VERSION >= 208, "Repage needs torch 2.8 or later");

namespace repage::adapter {

#if REPAGE_TORCH_VERSION >= 211
namespace trace = c10::CachingDeviceAllocator;
#else
namespace trace = cca;
#endif

#if REPAGE_TORCH_VERSION >= 210
using CommonConfig = c10::CachingAllocator::AcceleratorAllocatorConfig;
#else
using CommonConfig = cca::CUDAAllocatorConfig;
#endif

// Whether one of a storage's references is that of its Python object. From 2.10 on, that object keeps its
// reference for the storage's whole life. Before, it has one only while the program holds it.
inline bool is_held_by_its_wrapper(c10::StorageImpl& storage) {
#if REPAGE_TORCH_VERSION >= 210
  return storage.pyobj_slot()->load_pyobj() != nullptr;
#else
  return storage.pyobj_slot()->_unchecked_untagged_pyobj() != nullptr && !storage.pyobj_slot()->owns_pyobj();
#endif
}

// The pager's tripwire (paging/tracked.h), which a storage loses when its address is taken.
#if REPAGE_TORCH_VERSION >= 213
// It is a materializer that does nothing. The older way would make a copy on torch 2.16.
inline bool may_set_tripwire(c10::StorageImpl& storage) { return !storage.has_materializer(); }
inline bool has_tripwire(c10::StorageImpl& storage) {
  return storage.has_materializer() &&
         !c10::impl::cow::is_cow_data_ptr(storage._mutable_data_ptr_no_checks());
}
inline void set_tripwire(c10::StorageImpl& storage) {
  if (may_set_tripwire(storage)) storage.set_materializer([](c10::StorageImpl*) {});
}
inline void remove_tripwire(c10::StorageImpl& storage) { storage.clear_materializer(); }
#else
// The storage is made copy-on-write, with no second owner.
inline bool may_set_tripwire(c10::StorageImpl& storage) {
  return c10::impl::cow::has_simple_data_ptr(storage);
}
inline bool has_tripwire(c10::StorageImpl& storage) {
  return c10::impl::cow::is_cow_data_ptr(storage._mutable_data_ptr_no_checks());
}
inline void set_tripwire(c10::StorageImpl& storage) { c10::impl::cow::lazy_clone_storage(storage); }
inline void remove_tripwire(c10::StorageImpl& storage) { storage.mutable_data_ptr(); }
#endif

inline void set_user_metadata([[maybe_unused]] trace::TraceEntry& entry,
                              [[maybe_unused]] const std::string& metadata) {
#if REPAGE_TORCH_VERSION >= 210
  entry.user_metadata_ = metadata;
#endif
}

// Tells a snapshot which address reservation a paged segment lies in, so that the segment can be restored.
inline void set_reservation([[maybe_unused]] trace::SegmentInfo& info,
                            [[maybe_unused]] const repage_fw_segment& segment) {
#if REPAGE_TORCH_VERSION >= 216
  info.expandable_segment_base = reinterpret_cast<size_t>(segment.region.pointer);
  info.expandable_reservation_size = segment.region.size;
  info.expandable_segment_size = segment.page_size;
#endif
}

// Adds each private pool's reserved bytes to the statistics. They are costly to gather, so `reserved_by_pool`
// is a function, called only on versions that report them.
template <typename Getter>
void add_private_pools([[maybe_unused]] cca::DeviceStats& stats,
                       [[maybe_unused]] const Getter& reserved_by_pool) {
#if REPAGE_TORCH_VERSION >= 213
  for (const auto& [id, reserved] : reserved_by_pool()) stats.reserved_bytes_by_private_pools[id] = reserved;
#endif
}

// The settings of PyTorch's own allocator. Every snapshot must list them, although Repage ignores most.
inline cca::AllocatorConfigInfo config_metadata() {
  using Cuda = cca::CUDAAllocatorConfig;
  cca::AllocatorConfigInfo info{};
  using Common = CommonConfig;
#if REPAGE_TORCH_VERSION >= 209
  info.graph_capture_record_stream_reuse = Cuda::graph_capture_record_stream_reuse();
#endif
#if REPAGE_TORCH_VERSION >= 213
  info.max_round_threshold = Common::pinned_max_round_threshold();
  info.max_cached_size = Common::pinned_max_cached_size();
#endif
  info.garbage_collection_threshold = Common::garbage_collection_threshold();
  info.max_split_size = Common::max_split_size();
  info.last_allocator_settings = Common::last_allocator_settings();
  info.roundup_power2_divisions = Common::roundup_power2_divisions();
  info.expandable_segments = Cuda::expandable_segments();
  info.pinned_num_register_threads = Cuda::pinned_num_register_threads();
  info.release_lock_on_malloc = Cuda::release_lock_on_cudamalloc();
  info.pinned_use_host_register = Cuda::pinned_use_cuda_host_register();
  return info;
}

// Arranges for `listener(text)` to be called when the program changes the allocator's settings at run time,
// as with torch.cuda.memory._set_allocator_settings(text). Before torch 2.10 there is no hook for that. This
// then returns false, and the caller must poll last_settings() instead.
template <typename Listener>
bool listen_to_settings([[maybe_unused]] Listener listener) {
#if REPAGE_TORCH_VERSION >= 210
  const auto hook = [listener](const std::string& text) {
    cca::CUDAAllocatorConfig::instance().parseArgs(text);  // all that the hook which this replaces does
    listener(text);
  };
  c10::CachingAllocator::AcceleratorAllocatorConfig::registerDeviceConfigParserHook(hook, {});
#endif
  return REPAGE_TORCH_VERSION >= 210;
}

inline std::string last_settings() { return CommonConfig::last_allocator_settings(); }

// Completes the allocator. `Base` overrides the methods of CUDAAllocator that are alike in all versions. This
// class adds those that only some versions have, or whose signature changed, and forwards each to a protected
// member of `Base` that does the work.
template <typename Base>
class ForThisTorch final : public Base {
 public:
#if REPAGE_TORCH_VERSION >= 211
  cca::SnapshotInfo snapshot(MempoolId_t id, bool include_traces) override {
    return this->take_snapshot(id, include_traces);
  }
  void createOrIncrefPool(DeviceIndex device, MempoolId_t id,
                          std::shared_ptr<cca::CUDAAllocator> allocator) override {
    this->retain_pool(device, id, std::move(allocator));
  }
  void setUseOnOOM(DeviceIndex device, MempoolId_t id, bool on) override {
    this->set_pool_flag(device, id, REPAGE_FW_POOL_USE_ON_OOM, on);
  }
  void recordHistory(bool enabled, trace::CreateContextFn recorder, size_t most_entries,
                     trace::RecordContext when, bool clear,
                     const std::vector<std::string>& skipped) override {
    uint32_t skipped_actions = 0;
    for (const std::string& action : skipped) skipped_actions |= 1U << trace::parseTraceEntryAction(action);
    this->record_history({enabled, recorder, most_entries, when, clear, skipped_actions});
  }
#else
  cca::SnapshotInfo snapshot(MempoolId_t id) override { return this->take_snapshot(id, true); }
  void createOrIncrefPool(DeviceIndex device, MempoolId_t id, cca::CUDAAllocator* allocator) override {
    this->retain_pool(device, id, {std::shared_ptr<void>(), allocator});  // the caller keeps it alive
  }
  void setUseOnOOM(DeviceIndex device, MempoolId_t id) override {
    this->set_pool_flag(device, id, REPAGE_FW_POOL_USE_ON_OOM, true);
  }
  void recordHistory(bool enabled, trace::CreateContextFn recorder, size_t most_entries,
                     trace::RecordContext when, bool clear) override {
    this->record_history({enabled, recorder, most_entries, when, clear, 0});
  }
#endif

#if REPAGE_TORCH_VERSION >= 210
  void setNoSplit(DeviceIndex device, MempoolId_t id) override {
    this->set_pool_flag(device, id, REPAGE_FW_POOL_NO_SPLIT, true);
  }
  std::vector<cca::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override {
    std::vector<cca::StreamSegmentSize> sizes;
    for (const auto& [key, size] : this->paged_sizes(device)) sizes.emplace_back(key.first, key.second, size);
    return sizes;
  }
  void setUserMetadata(const std::string& metadata) override { this->user_metadata() = metadata; }
  std::string getUserMetadata() override { return this->user_metadata(); }
#endif

#if REPAGE_TORCH_VERSION >= 212
  // Such an observer hears of requests that the throw_on_cudamalloc_oom setting refused without trying them.
  // Repage tries every request, so there is never anything to report.
  void attachOomRejectionObserver(cca::OomRejectionObserver) override {}
  Context getContextForPointer(const void* pointer) override { return this->context_around(pointer); }
#endif

#if REPAGE_TORCH_VERSION >= 213
  c10::DataPtr allocateWithAddress(size_t size, void* address) override {
    return this->allocate_at(size, address);
  }
#endif

#if REPAGE_TORCH_VERSION >= 214
  bool supportsUserMetadata() override { return true; }
  void annotateMemory(const void* pointer, const std::string& metadata) override {
    this->annotate(trace::TraceEntry::ANNOTATE, pointer, metadata);
  }
#endif

#if REPAGE_TORCH_VERSION >= 216
  // The two unnamed arguments are the size and the type of the physical handles, which Repage chooses itself.
  void restoreExpandableSegment(DeviceIndex device, cudaStream_t stream, MempoolId_t id, bool small,
                                size_t address, size_t size, size_t, cca::Expandable_Segments_Handle_Type,
                                const std::vector<std::pair<size_t, size_t>>& mapped) override {
    this->restore_region(device, stream, id, small, {address, size}, mapped);
  }
#endif
};

}  // namespace repage::adapter
