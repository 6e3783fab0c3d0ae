// Part of repage/onnxruntime.hpp: the OrtAllocator of one session.
//
// ONNX Runtime asks for memory in two ways, and names no stream when it frees either:
// - With a stream, for what that stream's kernels will use. Such a block is freed in that stream's order.
// - Without one, for weights and for some kernels' temporary tensors. Any stream may use such a block at
//   once, and may still have work queued on it at the free. So it is allocated on a stream that never has
//   work, and its free is recorded on every stream that the session has named.
#pragma once

#include <cuda_runtime_api.h>
#include <onnxruntime_cxx_api.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <forward_list>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include "repage/repage.hpp"

static_assert(ORT_API_VERSION >= 23, "Allocators are told of streams from ONNX Runtime 1.23 on.");

namespace repage {
inline namespace v1 {
namespace detail {

inline void check_cuda(cudaError_t error) {
  if (error != cudaSuccess) throw Error(REPAGE_DRIVER_ERROR, cudaGetErrorString(error));
}

// Makes a call of the CUDA runtime with `device` as the current one.
template <class Call>
void on_device(int device, Call call) {
  int before = device;
  check_cuda(cudaGetDevice(&before));
  check_cuda(cudaSetDevice(device));
  const cudaError_t error = call();
  cudaSetDevice(before);
  check_cuda(error);
}

class OnnxMemory : public OrtAllocator {
 public:
  // ONNX Runtime's tensors keep a bare pointer to their allocator, and may outlive their session. So this
  // object, a few hundred bytes once it is closed, is never destroyed.
  static OnnxMemory& create(const Pool& pool) {
    static std::mutex mutex;
    static auto& all = *new std::forward_list<OnnxMemory>;
    const std::lock_guard<std::mutex> lock(mutex);
    return all.emplace_front(pool);
  }

  explicit OnnxMemory(const Pool& pool)
      : OrtAllocator{},
        device_(pool.allocator().device()),
        info_("Cuda", OrtDeviceAllocator, device_, OrtMemTypeDefault),
        pool_(pool) {
    on_device(device_, [&] { return cudaStreamCreateWithFlags(&quiet_stream_, cudaStreamNonBlocking); });
    version = 23;  // The last field that is filled in is this version's.
    // ONNX Runtime would not notice a null pointer, so these throw instead. It turns that into a failed run.
    Alloc = [](OrtAllocator* self, std::size_t size) { return of(self).allocate(size, std::nullopt); };
    AllocOnStream = [](OrtAllocator* self, std::size_t size, OrtSyncStream* stream) {
      if (!stream) return of(self).allocate(size, std::nullopt);
      return of(self).allocate(size, static_cast<cudaStream_t>(Ort::GetApi().SyncStream_GetHandle(stream)));
    };
    Free = [](OrtAllocator* self, void* pointer) { of(self).free(pointer); };
    Info = [](const OrtAllocator* self) { return static_cast<const OnnxMemory*>(self)->info(); };
  }

  const OrtMemoryInfo* info() const { return info_; }

  // Later requests are served from `pool`.
  void switch_to(const Pool& pool) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (pool.allocator_handle() != pool_->allocator_handle())
      throw Error(REPAGE_INVALID_ARGUMENT, "a session's pools must belong to one allocator");
    pool_ = pool;
  }

  // Call this just before the session is destroyed, which destroys its streams and then frees its weights.
  void close() noexcept {
    const std::lock_guard<std::mutex> lock(mutex_);
    repage_allocator* const allocator = pool_->allocator_handle();
    report_failure([&] { wait_for_streams(); });
    // To forget a stream would be wrong if it is the program's own, and has other blocks in use.
    for (const auto& each : streams_) {
      cudaStream_t stream = each.first;
      if (stream) report_failure([&] { pool_->allocate(0, stream, 0, REPAGE_TRANSIENT_STREAM).reset(); });
    }
    if (repage_forget_stream(allocator, quiet_stream_) == REPAGE_OK) cudaStreamDestroy(quiet_stream_);
    streams_.clear();
    graph_pool_.reset();
    pool_.reset();
  }

 private:
  struct Entry {
    Block block;
    std::optional<cudaStream_t> stream;
  };

  struct Source {
    Pool pool;
    std::optional<cudaStream_t> stream;
  };

  static OnnxMemory& of(OrtAllocator* self) { return *static_cast<OnnxMemory*>(self); }

  template <class Call>
  static bool report_failure(Call call) noexcept {
    try {
      call();
      return true;
    } catch (const std::exception& error) {
      std::fprintf(stderr, "repage: %s\n", error.what());
      return false;
    }
  }

  static bool is_capturing(cudaStream_t stream) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    if (stream) check_cuda(cudaStreamIsCapturing(stream, &status));
    return status != cudaStreamCaptureStatusNone;
  }

  void* allocate(std::size_t size, std::optional<cudaStream_t> stream) {
    if (size == 0) return nullptr;
    const Source source = source_for(stream);
    // Without the lock, since the eviction callback may free this session's outputs.
    Block block = source.pool.allocate(size, source.stream.value_or(quiet_stream_));
    void* const pointer = block.data();
    const std::lock_guard<std::mutex> lock(mutex_);
    blocks_.emplace(pointer, Entry{std::move(block), source.stream});
    if (source.stream) ++streams_.at(*source.stream);
    return pointer;
  }

  // With `enable_cuda_graph`, every replay uses the blocks that the captured run allocated and freed. They
  // come from a graph pool, which keeps their addresses backed. Such a session has only one stream.
  Source source_for(std::optional<cudaStream_t> stream) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (!pool_) throw Error(REPAGE_INVALID_ARGUMENT, "the session of this allocator has been destroyed");
    if (stream) named_a_stream_in_ = this;
    if (stream && streams_[*stream] == 0) between_runs(*stream);
    if (streams_.size() != 1 || !is_capturing(streams_.begin()->first)) return {*pool_, stream};
    if (!graph_pool_)
      graph_pool_ = pool_->allocator().make_pool(
          "onnx graph " + std::to_string(reinterpret_cast<std::uintptr_t>(this)), 0, REPAGE_POOL_GRAPH);
    return {*graph_pool_, streams_.begin()->first};
  }

  void free(void* pointer) noexcept {
    const std::lock_guard<std::mutex> lock(mutex_);
    auto node = blocks_.extract(pointer);
    if (!node || !pool_) return;
    auto& [block, stream] = node.mapped();
    if (!stream) return free_after_all_streams(std::move(block));
    block = Block();
    if (--streams_.find(*stream)->second == 0) between_runs(*stream);
  }

  // Runs differ in size, and the next on this stream is to take no more than it needs. A failure here costs
  // only memory.
  void between_runs(cudaStream_t stream) const noexcept {
    static_cast<void>(repage_share_cache(pool_->allocator_handle(), pool_->handle(), stream));
  }

  void free_after_all_streams(Block block) const noexcept {
    const bool ordered = report_failure([&] {
      // A run's first kernel may free a temporary tensor before the run has named its stream.
      if (named_a_stream_in_ != this) wait_for_device();
      for (const auto& each : streams_) block.record_stream(each.first);
    });
    // A block that may still be in use is better lost than reused.
    if (!ordered && !report_failure([&] { wait_for_device(); })) static_cast<void>(block.release());
  }

  void wait_for_device() const { on_device(device_, cudaDeviceSynchronize); }

  void wait_for_streams() const {
    if (streams_.empty()) wait_for_device();
    for (const auto& each : streams_) on_device(device_, [&] { return cudaStreamSynchronize(each.first); });
  }

  static inline thread_local const OnnxMemory* named_a_stream_in_ = nullptr;  // The thread's latest session.

  const int device_;
  const Ort::MemoryInfo info_;
  cudaStream_t quiet_stream_ = nullptr;

  std::mutex mutex_;
  std::optional<Pool> pool_;  // Empty once closed.
  std::optional<Pool> graph_pool_;
  std::unordered_map<cudaStream_t, std::size_t> streams_;  // With the number of live blocks of each.
  std::unordered_map<void*, Entry> blocks_;
};

}  // namespace detail
}  // namespace v1
}  // namespace repage
