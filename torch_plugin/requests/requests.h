// Allocating and freeing. The fast path is a few tests and one call to the core. The slow path also picks a
// pool, gathers a stack for the history, and tells the profiler and the stream sanitizer.
#pragma once

#include <c10/core/impl/COWDeleter.h>
#include <c10/core/impl/GPUTrace.h>

#include "../compatibility/plain_demands.h"
#include "../pools/regions.h"
#include "devices.h"
#include "out_of_memory.h"
#include "spill_ban.h"
#include "uncached.h"

namespace repage::adapter {

// The deleter of every block. PyTorch recognises an allocator's blocks by comparing their deleter with
// raw_deleter(), so there must be only one.
inline void free_block(void* pointer);

// The adapter's state for the whole process. install_in_torch() makes the one instance. It is never
// destroyed, since tensors are still freed while the process exits.
class Requests {
 public:
  Listeners listeners;
  Devices devices{listeners};
  Regions regions;
  Uncached uncached;
  PlainDemands plain_demands;
  SpillBan spill_ban;
  // As it was when CUDA started. NCCL reads the variable once, so a later change may not have reached it.
  std::atomic<bool> nccl_graph_register_off{false};

  bool wants_plain_memory() { return regions.in_plain_memory() || plain_demands.now(); }

  // `site` is the return address of PyTorch's call to the allocator (see compatibility/callers.h).
  C10_ALWAYS_INLINE void* allocate(Device& device, size_t size, Stream stream, const void* site) {
    if (C10_UNLIKELY(stream.flags != 0 || !callers_.known_as_ordinary(site) || needs_slow_path())) {
      return allocate_slow(device, size, stream, site, nullptr);
    }
    void* pointer = nullptr;
    const repage_status status = repage_fw_allocate(device.core, size, stream.handle, &pointer);
    if (C10_UNLIKELY(status != REPAGE_OK)) fail(status, device, size, stream);
    return pointer;
  }

  C10_ALWAYS_INLINE void free(void* pointer) {
    const Device* device = devices.owner_of(pointer);
    if (C10_UNLIKELY(device == nullptr || needs_slow_path() ||
                     repage_fw_try_free(device->core, pointer) == 0))
      free_slow(pointer);
  }

  // The slow path. If `address` is not null, the block must start exactly there.
  C10_NOINLINE void* allocate_slow(Device& device, size_t size, Stream stream, const void* site,
                                   void* address) {
    void* pointer = uncached.active() ? uncached.allocate(size)
                                      : allocate_routed(device, size, stream, purpose_of(site), address);
    if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) {
      (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, History::address_of(pointer));
    }
    return pointer;
  }

  // A block that is to take the place of the one at `old`, or null if there is no room for it. Snapshots show
  // it with the old one's stack. This and free_twin() never take Python's lock.
  void* allocate_twin(Device& device, void* old, repage_request request) const {
    std::optional<Override<Context>> stack;
    if (listeners.recording()) stack.emplace(ThreadNotes::mine().stack, device.history.block_stack(old));
    request.flags |= REPAGE_FW_OPTIONAL;
    void* pointer = nullptr;
    check(repage_allocate_with(device.core, &request, &pointer));
    if (pointer != nullptr) tell_profiler(device, pointer, static_cast<int64_t>(rounded(request.size)));
    return pointer;
  }
  static void free_twin(Device& device, void* pointer) {
    tell_profiler(device, pointer, -static_cast<int64_t>(repage_fw_try_free(device.core, pointer)));
  }

  void record_stream(const c10::DataPtr& data, const c10::cuda::CUDAStream& user) {
    // A copy-on-write storage has PyTorch's deleter, around a block that may be anybody's.
    const bool wrapped = data.get_deleter() == &c10::impl::cow::cow_deleter;
    if (data.get() == nullptr || (data.get_deleter() != &free_block && !wrapped)) return;
    Device& owner = devices.open(data.device().index());
    const Stream stream = devices.open(user.device_index()).streams.of(user);
    if (PagingHooks* paging = PagingHooks::installed)
      paging->on_record_stream(owner, data.get(), stream.handle);
    const repage_status status = repage_fw_record_stream(
        owner.core, data.get(), stream.handle, user.device_index(), stream.flags | REPAGE_FW_FROM_TORCH);
    if (status != REPAGE_OK && !wrapped && !uncached.owns(data.get())) check(status);
  }

  // Gathers this thread's call stack, if the history wants stacks at `level`. Until the result is destroyed,
  // the events that this thread causes in the core are recorded with that stack.
  std::optional<Override<Context>> with_stack(trace::RecordContext level) const {
    if (!listeners.recording()) return std::nullopt;
    return std::optional<Override<Context>>(std::in_place, ThreadNotes::mine().stack,
                                            listeners.gather(level));
  }

 private:
  static size_t rounded(size_t size) { return (size + 511) / 512 * 512; }  // as the core does

  static bool needs_slow_path() {
    return SlowPathGuard::any() || c10::impl::GPUTrace::haveState || c10::memoryProfilingEnabled();
  }

  [[noreturn]] C10_NOINLINE void fail(repage_status status, Device& device, size_t size, Stream stream) {
    throw_failure(status, device, request_for(size, stream, nullptr), listeners);
  }

  Purpose purpose_of(const void* site) {
    return callers_.purpose(site, [this] { return regions.any_tagged() || spill_is_on(); });
  }

  // Null means the default pool. A graph capture or a MemPool takes precedence over a repage.region(),
  // because whatever a graph captures must be in the graph's pool.
  PoolPtr pool_for(Device& device, size_t size, Stream stream, Purpose purpose) {
    if (!SlowPathGuard::any()) return nullptr;
    const bool plain = wants_plain_memory();
    if (PoolPtr routed = device.pools.route(stream.handle, plain, purpose == Purpose::kBlasWorkspace))
      return routed;
    return regions.pool_for(device.core, device.index, size, purpose, plain);
  }

  // With expandable segments off a tensor is plain memory if that fits. If not, host pages beat an error.
  bool may_spill_instead(const PoolPtr& pool, const repage_request& request) const {
    return plain_demands.segments_are_off() && pool && pool->kind() == REPAGE_POOL_SHARED &&
           Regions::current() == nullptr && (request.flags & REPAGE_NO_SPILL) == 0 && spill_is_on();
  }

  void* allocate_routed(Device& device, size_t size, Stream stream, Purpose purpose, void* address) {
    const auto stack = with_stack(trace::RecordContext::STATE);
    const PoolPtr pool = pool_for(device, size, stream, purpose);
    repage_request request = request_for(size, stream, pool ? pool->handle() : nullptr);
    if (purpose == Purpose::kConvolutionWorkspace || spill_ban.active()) request.flags |= REPAGE_NO_SPILL;
    const bool placed = address != nullptr;
    if (!placed && may_spill_instead(pool, request)) {
      repage_request if_it_fits = request;
      if_it_fits.flags |= REPAGE_FW_OPTIONAL;
      check(repage_allocate_with(device.core, &if_it_fits, &address));
      request.pool = nullptr;
    }
    PagingHooks* paging = PagingHooks::installed;
    if (paging != nullptr && address == nullptr && request.pool == nullptr)
      address = paging->allocate(device, request, purpose);
    if (placed || address == nullptr) {
      const repage_status status = placed ? repage_fw_allocate_at(device.core, &request, address)
                                          : repage_allocate_with(device.core, &request, &address);
      if (status != REPAGE_OK) throw_failure(status, device, request, listeners);
    }
    if (paging != nullptr) paging->on_allocated(address, size);
    listeners.on_allocated(device.watched, address, rounded(size));
    tell_profiler(device, address, static_cast<int64_t>(rounded(size)));
    return address;
  }

  C10_NOINLINE void free_slow(void* pointer) {
    if (pointer == nullptr) return;
    if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) {
      (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, History::address_of(pointer));
    }
    const auto stack = with_stack(trace::RecordContext::ALL);
    Device* device = devices.owner_of(pointer);
    if (PagingHooks* paging = PagingHooks::installed; paging != nullptr && device != nullptr)
      paging->on_free(*device, pointer);
    const size_t size = device != nullptr ? repage_fw_try_free(device->core, pointer) : 0;
    if (size != 0) return tell_profiler(*device, pointer, -static_cast<int64_t>(size));
    if (!uncached.try_free(pointer))
      explain_failed_free(device != nullptr ? device : devices.first(), pointer);
  }

  // repage_fw_try_free gives no reason when it fails, so this repeats the free to learn it. Frees run in
  // destructors, where an exception ends the process. So only a bad pointer throws, and other failures are
  // printed.
  static void explain_failed_free(const Device* device, void* pointer) {
    const repage_status status =
        device != nullptr ? repage_free(device->core, pointer) : REPAGE_FOREIGN_POINTER;
    if (status == REPAGE_OK || status == REPAGE_FORKED) return;
    TORCH_CHECK(status != REPAGE_FOREIGN_POINTER && status != REPAGE_WRONG_DEVICE,
                "invalid device pointer: ", pointer, ". Repage did not allocate it.");
    TORCH_CHECK(status != REPAGE_DOUBLE_FREE && status != REPAGE_INTERIOR_POINTER,
                "invalid device pointer: ", pointer, ". Repage: ", repage_last_error());
    say(repage_last_error());
  }

  static void tell_profiler(Device& device, void* pointer, int64_t change) {
    if (!c10::memoryProfilingEnabled()) return;
    const repage_fw_counters counters = counters_of(device.core, false);
    c10::reportMemoryUsageToProfiler(pointer, change, counters.bytes[0].current,
                                     counters.reserved_bytes[0].current,
                                     {c10::DeviceType::CUDA, device.index});
  }

  Callers callers_;
};

inline Requests* requests = nullptr;

inline Devices& devices() { return requests->devices; }

inline void free_block(void* pointer) { requests->free(pointer); }

}  // namespace repage::adapter
