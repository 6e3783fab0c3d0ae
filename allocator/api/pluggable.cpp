// The two functions for torch.cuda.memory.CUDAPluggableAllocator.
//
// PyTorch tells such an allocator nothing of record_stream, graph captures or empty_cache, so a program that
// relies on them would be corrupted or run out of memory. But its C++ class has setters for those hooks, and
// the first request finds them in the libtorch_cuda that the process has loaded.

#include <dlfcn.h>

#include <functional>
#include <list>
#include <map>
#include <memory>

#include "allocator/api/registry.h"

namespace repage {
namespace {

using PoolId = std::pair<unsigned long long, unsigned long long>;  // c10::MempoolId_t
using StreamFilter = std::function<bool(CUstream)>;

void throw_if_failed(repage_status status) {
  if (status != REPAGE_OK) throw std::runtime_error(repage_last_error());
}

repage_allocator* allocator_of(int device) {
  repage_allocator* allocator = Registry::find(device);
  if (!allocator) throw_if_failed(repage_device_allocator(device, &allocator));
  return allocator;
}

// A bare handle does not say whether PyTorch owns the stream or somebody may destroy it.
uint64_t flags_for(void* stream) { return REPAGE_FW_FROM_TORCH | (stream ? REPAGE_TRANSIENT_STREAM : 0); }

// The private pools of CUDA graphs, and the requests that captures route to them.
class GraphPools {
 public:
  void begin(int device, PoolId id, StreamFilter filter) {
    const std::lock_guard lock(mutex_);
    Entry& entry = entries_[{device, id}];
    const repage_fw_pool_options options{.kind = REPAGE_POOL_GRAPH,
                                         .key = {id.first, id.second},
                                         .allocate = nullptr,
                                         .release = nullptr,
                                         .finish = nullptr,
                                         .user = nullptr,
                                         .replaceable = 0};
    if (!entry.pool) throw_if_failed(repage_fw_pool_create(allocator_of(device), &options, &entry.pool));
    throw_if_failed(repage_fw_pool_set(allocator_of(device), entry.pool, REPAGE_FW_POOL_ROUTED, 1));
    ++entry.graphs;
    routes_.push_front({device, entry.pool, std::move(filter)});
    routing_ = true;
  }

  void end(int device, PoolId id) {
    const std::lock_guard lock(mutex_);
    const auto entry = entries_.find({device, id});
    if (entry == entries_.end()) return;
    if (routes_.remove_if([&](const Route& route) { return route.pool == entry->second.pool; }))
      throw_if_failed(repage_fw_pool_set(allocator_of(device), entry->second.pool, REPAGE_FW_POOL_ROUTED, 0));
    routing_ = !routes_.empty();
  }

  // Runs in a graph's destructor.
  void release(int device, PoolId id) {
    const std::lock_guard lock(mutex_);
    const auto entry = entries_.find({device, id});
    if (entry == entries_.end() || --entry->second.graphs > 0) return;
    routes_.remove_if([&](const Route& route) { return route.pool == entry->second.pool; });
    if (repage_pool_destroy(allocator_of(device), entry->second.pool) != REPAGE_OK) warn(repage_last_error());
    entries_.erase(entry);
  }

  bool routing() const { return routing_; }

  // Null for the default pool.
  repage_pool* pool_for(int device, void* stream) {
    if (!routing_) return nullptr;
    const std::lock_guard lock(mutex_);
    for (const Route& route : routes_) {
      if (route.device == device && route.filter(static_cast<CUstream>(stream))) return route.pool;
    }
    return nullptr;
  }

 private:
  struct Entry {
    repage_pool* pool = nullptr;
    int graphs = 0;
  };
  struct Route {
    int device;
    repage_pool* pool;
    StreamFilter filter;
  };

  std::mutex mutex_;
  std::map<std::pair<int, PoolId>, Entry> entries_;
  std::list<Route> routes_;  // newest first
  std::atomic<bool> routing_{false};
};

// PyTorch also passes pointers that are not ours, such as those of tensors made from a blob.
void record_stream(void* pointer, CUstream stream) {
  const int device = repage_fw_device_of(pointer);
  if (device < 0) return;
  const repage_status status =
      repage_fw_record_stream(allocator_of(device), pointer, stream, device, flags_for(stream));
  if (status != REPAGE_INTERIOR_POINTER && status != REPAGE_FOREIGN_POINTER) throw_if_failed(status);
}

// PyTorch's own emptyCache does nothing during a capture.
void empty_cache(const GraphPools* pools) {
  for (int device = 0; device < Registry::kMostDevices && !pools->routing(); ++device) {
    const repage_status status = Registry::find(device) ? repage_trim(Registry::find(device), 0) : REPAGE_OK;
    if (status != REPAGE_CAPTURING && status != REPAGE_FORKED) throw_if_failed(status);
  }
}

// PyTorch enables peer access only for cudaMalloc's memory, and has no hook for it. So when a device is first
// used, it and every other that has a context are given each other's pages.
void meet_peers(int device) {
  static std::array<std::atomic<bool>, Registry::kMostDevices> met{};
  repage_allocator* allocator = allocator_of(device);
  if (met[device].load(std::memory_order_relaxed) || met[device].exchange(true)) return;
  for (const int peer : devices_with_a_context()) {
    if (peer == device) continue;
    const bool reached =
        repage_fw_enable_peer(allocator, peer) == REPAGE_OK &&
        (!Registry::find(peer) || repage_fw_enable_peer(Registry::find(peer), device) == REPAGE_OK);
    if (!reached) {
      warn(concat(repage_last_error(),
                  ", so CUDAPluggableAllocator cannot copy between them. Call repage.install() instead, or "
                  "set REPAGE_CONF=vmm:off.")
               .c_str());
    }
  }
}

// A function of the namespace torch::cuda::CUDAPluggableAllocator, given the end of its mangled name.
template <class Signature>
Signature* required_function(void* torch, const std::string& name) {
  void* function = dlsym(torch, concat("_ZN5torch4cuda22CUDAPluggableAllocator", name).c_str());
  if (!function) {
    throw std::runtime_error(
        "This torch's CUDAPluggableAllocator cannot tell Repage of record_stream and CUDA graphs, and "
        "without that, memory would be corrupted. Call repage.install() instead.");
  }
  return reinterpret_cast<Signature*>(function);
}

// Calls a member of the class CUDAPluggableAllocator that takes a std::function.
template <class Signature>
void set_hook(void* torch, void* allocator, const char* member, std::function<Signature> hook) {
  required_function<void(void*, std::function<Signature>)>(torch, concat("22CUDAPluggableAllocator", member))(
      allocator, std::move(hook));
}

// There is nothing to do where the caller is not PyTorch, or where these functions only supply a MemPool's
// segments: PyTorch's own allocator then deals with streams and graphs. That may change until PyTorch has
// started its allocator, so every request looks until the hooks are set. It throws if they cannot be.
void attach_to_torch(GraphPools* pools) {
  static std::atomic<bool> attached{false};
  if (attached) return;
  static void* const torch = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!torch) return;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  void* allocator = required_function<std::shared_ptr<void>()>(torch, "19getCurrentAllocatorEv")().get();
  if (!allocator || attached) return;
  set_hook<void(void*, CUstream)>(torch, allocator, "20set_record_stream_fnESt8functionIFvPvP11CUstream_stEE",
                                  record_stream);
  set_hook<void(int, PoolId, StreamFilter)>(
      torch, allocator, "26set_begin_allocate_to_poolESt8functionIFviSt4pairIyyES3_IFbP11CUstream_stEEEE",
      std::bind_front(&GraphPools::begin, pools));
  set_hook<void(int, PoolId)>(torch, allocator, "27set_end_allocate_to_pool_fnESt8functionIFviSt4pairIyyEEE",
                              std::bind_front(&GraphPools::end, pools));
  set_hook<void(int, PoolId)>(torch, allocator, "16set_release_poolESt8functionIFviSt4pairIyyEEE",
                              std::bind_front(&GraphPools::release, pools));
  set_hook<void()>(torch, allocator, "12set_reset_fnESt8functionIFvvEE", std::bind_front(empty_cache, pools));
  attached = true;
}

}  // namespace
}  // namespace repage

using namespace repage;

// CUDAPluggableAllocator wraps whatever comes back in a tensor, NULL too, and the first kernel then ruins the
// context. An exception passes through it and reaches Python as a RuntimeError.
void* repage_torch_alloc(size_t size, int device, void* stream) {
  static GraphPools& graph_pools = *new GraphPools;  // graphs may be destroyed while the process exits
  attach_to_torch(&graph_pools);
  meet_peers(device);
  const repage_request request{sizeof request,   size, 0, stream, graph_pools.pool_for(device, stream),
                               flags_for(stream)};
  void* pointer = nullptr;
  const repage_status status = repage_allocate_with(allocator_of(device), &request, &pointer);
  if (status == REPAGE_OK) return pointer;
  const std::string message = repage_last_error();
  // PyTorch's allocator has emptied its cache when it fails, and a program may size its next try by what is
  // free.
  if (status == REPAGE_OUT_OF_MEMORY && !graph_pools.routing()) repage_trim(allocator_of(device), 0);
  throw std::runtime_error(message);
}

void repage_torch_free(void* pointer, size_t /*size*/, int device, void* /*stream*/) {
  if (!pointer) return;
  repage_allocator* allocator = Registry::find(device);
  if ((!allocator && repage_device_allocator(device, &allocator) != REPAGE_OK) ||
      repage_free(allocator, pointer) != REPAGE_OK) {
    warn(repage_last_error());
  }
}
