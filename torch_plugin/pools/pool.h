// Owns one of the core's pools, and destroys it when the last PoolPtr to it goes.
#pragma once

#include <c10/cuda/CUDAGuard.h>

#include "../base/basics.h"

namespace repage::adapter {

// Supplies the segments of a pool of plain memory. They come from the allocator that the user gave to
// torch.cuda.MemPool, if there is one. Otherwise they come from cudaMalloc, called on the requesting thread.
// The core could call the driver itself, but libraries such as torch_memory_saver intercept cudaMalloc.
class SegmentSource {
 public:
  SegmentSource(std::shared_ptr<cca::CUDAAllocator> allocator, DeviceIndex device)
      : allocator_(std::move(allocator)), device_(device) {}

  // Makes this object the source of the pool that `options` will create. The core then owns the object, and
  // deletes it after the last segment is released, which may be long after the MemPool has gone.
  void fill(repage_fw_pool_options& options) {
    options.user = this;
    options.replaceable = allocator_ ? 0 : 1;
    options.allocate = [](void* user, size_t size, repage_stream) {
      void* segment = nullptr;
      auto& source = *static_cast<SegmentSource*>(user);
      source.call([&] { segment = source.allocate(size); });
      return segment;
    };
    options.release = [](void* user, void* segment, size_t) {
      auto& source = *static_cast<SegmentSource*>(user);
      source.call([&] { source.release(segment); });
    };
    options.finish = [](void* user) { delete static_cast<SegmentSource*>(user); };
  }

 private:
  template <typename Action>
  void call(const Action& action) noexcept {
    or_say("a memory pool's own allocator", [&] {
      const c10::cuda::CUDAGuard on_device(device_);
      const c10::cuda::CUDAStreamCaptureModeGuard allowed_in_captures(cudaStreamCaptureModeRelaxed);
      action();
    });
  }

  void* allocate(size_t size) {
    if (allocator_) return allocator_->raw_alloc(size);
    void* segment = nullptr;
    const cudaError_t result = cudaMalloc(&segment, size);
    if (result == cudaErrorMemoryAllocation) {
      std::ignore = cudaGetLastError();
      return nullptr;
    }
    C10_CUDA_CHECK(result);
    return segment;
  }

  void release(void* segment) {
    if (allocator_) return allocator_->raw_delete(segment);
    C10_CUDA_CHECK(cudaFree(segment));
  }

  std::shared_ptr<cca::CUDAAllocator> allocator_;
  DeviceIndex device_;
};

// Never destroy a Pool with one of the adapter's locks held. The core may hand segments back to the user's
// allocator, which may be written in Python and wait for the GIL.
class Pool {
 public:
  // A named pool of paged memory, for a repage.region().
  Pool(repage_allocator* core, const std::string& name) : core_(core), kind_(REPAGE_POOL_SHARED) {
    const repage_pool_options options{sizeof options, name.c_str(), 0, kind_};
    check(repage_pool_create(core, &options, &handle_));
  }

  // A pool that appears under `id` in snapshots and history. `source` may be null.
  Pool(repage_allocator* core, repage_pool_kind kind, MempoolId_t id, std::unique_ptr<SegmentSource> source)
      : core_(core), kind_(kind) {
    repage_fw_pool_options options{kind, {id.first, id.second}, nullptr, nullptr, nullptr, nullptr, 0};
    if (source) source->fill(options);
    check(repage_fw_pool_create(core, &options, &handle_));
    std::ignore = source.release();
  }

  ~Pool() {
    const repage_status status = repage_pool_destroy(core_, handle_);
    if (status != REPAGE_OK && status != REPAGE_FORKED) say(repage_last_error());
  }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  repage_allocator* core() const { return core_; }
  repage_pool* handle() const { return handle_; }
  repage_pool_kind kind() const { return kind_; }

  // For a graph's pool: whether it sleeps with a repage.region().
  bool in_a_region() const { return in_a_region_; }
  void mark_as_in_a_region() { in_a_region_ = true; }

  // A MemPool's destructor calls this, and may do so in a forked child, where it is no error that the core
  // refuses.
  void set(repage_fw_pool_flag flag, bool on) {
    const repage_status status = repage_fw_pool_set(core_, handle_, flag, on ? 1 : 0);
    if (status != REPAGE_FORKED) check(status);
  }

 private:
  repage_allocator* core_;
  repage_pool_kind kind_;
  repage_pool* handle_ = nullptr;
  std::atomic<bool> in_a_region_{false};
};

using PoolPtr = std::shared_ptr<Pool>;

// A pool of plain segments, from `allocator` or, if that is null, from cudaMalloc.
inline PoolPtr make_plain_pool(repage_allocator* core, DeviceIndex device, repage_pool_kind kind,
                               MempoolId_t id, std::shared_ptr<cca::CUDAAllocator> allocator = nullptr) {
  return std::make_shared<Pool>(core, kind, id,
                                std::make_unique<SegmentSource>(std::move(allocator), device));
}

}  // namespace repage::adapter
