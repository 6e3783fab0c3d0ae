// Makes a Repage pool into a memory resource of CCCL (cuda::mr). RMM accepts such a resource, and so does
// Thrust through RMM's allocator:
//
//   repage::MemoryResource resource(allocator.make_pool("frames"));
//   rmm::device_uvector<float> frame(count, stream, resource);
//
// This header needs CCCL 3 and the CUDA runtime. With CCCL 3.0, define
// LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE, as for any other resource.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <cuda/memory_resource>
#include <cuda/version>
#include <new>

#include "repage/repage.hpp"

namespace repage {
inline namespace v1 {

// Copies of a resource share its pool, and keep it alive. A request that does not fit throws std::bad_alloc.
class MemoryResource {
 public:
  // `flags` go with every request. Libraries destroy their streams without telling a resource, so the default
  // exempts them from the `lasting_streams` setting. Each large free then records an event. To avoid that,
  // set `lasting_streams:on` and pass 0.
  explicit MemoryResource(const Pool& pool, std::uint64_t flags = REPAGE_TRANSIENT_STREAM)
      : pool_(pool), flags_(flags) {}

#if CCCL_VERSION >= 3001000
  void* allocate(cuda::stream_ref stream, std::size_t size, std::size_t alignment = 0) {
    return block(stream, size, alignment).release();
  }
  void deallocate(cuda::stream_ref stream, void* pointer, std::size_t, std::size_t = 0) noexcept {
    give(stream, pointer);
  }
  void* allocate_sync(std::size_t size, std::size_t alignment = 0) { return take_idle(size, alignment); }
  void deallocate_sync(void* pointer, std::size_t, std::size_t = 0) noexcept { give(legacy(), pointer); }
#else
  void* allocate_async(std::size_t size, std::size_t alignment, cuda::stream_ref stream) {
    return block(stream, size, alignment).release();
  }
  void deallocate_async(void* pointer, std::size_t, std::size_t, cuda::stream_ref stream) noexcept {
    give(stream, pointer);
  }
  void* allocate(std::size_t size, std::size_t alignment = 0) { return take_idle(size, alignment); }
  void deallocate(void* pointer, std::size_t, std::size_t = 0) noexcept { give(legacy(), pointer); }
#endif

  // Equal resources can free each other's memory.
  bool operator==(const MemoryResource& other) const noexcept {
    return pool_.allocator_handle() == other.pool_.allocator_handle();
  }
  bool operator!=(const MemoryResource& other) const noexcept { return !(*this == other); }

  friend constexpr void get_property(const MemoryResource&, cuda::mr::device_accessible) noexcept {}

 private:
  class BadAlloc : public std::bad_alloc {
   public:
    explicit BadAlloc(const OutOfMemory& cause) : cause_(cause) {}
    const char* what() const noexcept override { return cause_.what(); }

   private:
    OutOfMemory cause_;
  };

  static cuda::stream_ref legacy() noexcept { return cudaStreamLegacy; }

  static repage_stream handle_of(cuda::stream_ref stream) noexcept {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    if (!stream.get()) return cudaStreamPerThread;  // To Repage, null is the legacy stream.
#endif
    return stream.get();
  }

  // The default stream cannot be destroyed, so it is never marked as transient. The mark would also slow down
  // the allocator's other users of that stream.
  std::uint64_t flags_for(cuda::stream_ref stream) const noexcept {
    const bool lasts = !stream.get() || stream == legacy();
    return lasts ? flags_ & ~std::uint64_t{REPAGE_TRANSIENT_STREAM} : flags_;
  }

  Block block(cuda::stream_ref stream, std::size_t size, std::size_t alignment) const {
    try {
      return pool_.allocate(size, handle_of(stream), alignment, flags_for(stream));
    } catch (const OutOfMemory& error) {
      std::throw_with_nested(BadAlloc(error));
    }
  }

  // For the calls that take no stream. Any stream may use their result at once, so this allocates on the
  // legacy default stream and then waits for it, in case the memory's previous owner still has work queued.
  // That stream belongs to the current context, so the allocator's context must be current.
  void* take_idle(std::size_t size, std::size_t alignment) const {
    Block result = block(legacy(), size, alignment);
    // stream_ref::wait() would not do: in CCCL 3.0 it does nothing unless a CUDA compiler builds it.
    if (const cudaError_t error = cudaStreamSynchronize(cudaStreamLegacy); error != cudaSuccess) {
      throw Error(REPAGE_DRIVER_ERROR, cudaGetErrorString(error));
    }
    return result.release();
  }

  void give(cuda::stream_ref stream, void* pointer) const noexcept {
    detail::report(repage_free_on(pool_.allocator_handle(), pointer, handle_of(stream)));
    // Repage may not have seen this stream before, so mark it as transient with a request for 0 bytes. That
    // must come after the free, because Repage forgets a transient stream that has no memory.
    repage_request empty{};
    empty.struct_size = sizeof empty;
    empty.stream = handle_of(stream);
    empty.flags = flags_for(stream);
    void* nothing = nullptr;
    if (empty.flags) detail::report(repage_allocate_with(pool_.allocator_handle(), &empty, &nothing));
  }

  Pool pool_;
  std::uint64_t flags_;
};

}  // namespace v1
}  // namespace repage
