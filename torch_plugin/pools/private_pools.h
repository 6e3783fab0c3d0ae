// PyTorch's private pools on one device. Each CUDA graph and each torch.cuda.MemPool has one, whose memory is
// kept apart from all other tensors'. A graph's pool lives like this:
//
//   begin_route(id, filter)  The capture starts. The pool is created, with a use count of 1.
//   route(stream)            Each request that passes the filter is sent to the pool.
//   end_route(id)            The capture ends. The pool stays, since replays use its addresses.
//   release(id)              The graph is destroyed. At a use count of 0, so is the pool.
//
// A route is the rule that stands between begin_route() and end_route(). A MemPool creates its pool with
// retain(), and has a route inside each `with torch.cuda.use_mem_pool()` block.
#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <map>
#include <mutex>

#include "../compatibility/plain_demands.h"
#include "pool.h"

namespace repage::adapter {

class PrivatePools {
 public:
  using Filter = std::function<bool(cudaStream_t)>;

  PrivatePools(repage_allocator* core, DeviceIndex device) : core_(core), device_(device) {}

  repage_allocator* core() const { return core_; }
  DeviceIndex device() const { return device_; }

  // Adds a use of a pool, and creates it if need be. PyTorch gives a MemPool the id {0, n}, and a graph's own
  // pool {n, 0}. NCCL may register a MemPool's segments, so those must be plain memory, which never moves.
  void retain(MempoolId_t id, std::shared_ptr<cca::CUDAAllocator> allocator) {
    const std::lock_guard lock(mutex_);
    const bool plain = id.first == 0 || allocator;
    // torch_memory_saver may have paused a segment, and could then not free it.
    const bool releases = plain && !allocator && !entries_.contains(id) && !PlainDemands::memory_saver();
    Entry& entry = find_or_create(id, plain, std::move(allocator));
    ++entry.uses;
    if (releases) entry.pool->set(REPAGE_FW_POOL_RELEASE_ON_OOM, entry.releases = true);
  }

  void release(MempoolId_t id) {
    Entry ends_after_the_lock;
    const std::lock_guard lock(mutex_);
    Entry& entry = existing(id);
    if (--entry.uses > 0) return;
    ends_after_the_lock = std::move(entry);
    entries_.erase(id);
  }

  // Starts sending the requests that pass `filter` to the pool, and adds a use for release() to end. With
  // `plain`, those requests get plain memory, whichever thread makes them. If this call creates the pool, it
  // is paged and is returned; otherwise the result is null.
  PoolPtr begin_route(MempoolId_t id, Filter filter, bool plain) {
    const std::lock_guard lock(mutex_);
    TORCH_CHECK(route_to(id) == routes_.end(), "beginAllocateToPool: already recording to mempool_id");
    Entry& entry = find_or_create(id, false, nullptr);
    entry.pool->set(REPAGE_FW_POOL_ROUTED, true);
    routes_.emplace_front(id, std::move(filter), entry.pool, plain);
    return ++entry.uses == 1 ? entry.pool : nullptr;
  }

  void end_route(MempoolId_t id) {
    PoolPtr ends_after_the_lock;
    const std::lock_guard lock(mutex_);
    const auto route = route_to(id);
    TORCH_CHECK(route != routes_.end(), "endAllocatePool: not currently recording to mempool_id");
    ends_after_the_lock = route->pool;
    routes_.erase(route);
    if (entries_.contains(id)) existing(id).last_route = repage_fw_end_era();
    ends_after_the_lock->set(REPAGE_FW_POOL_ROUTED, false);
  }

  // The pool for this thread's request on `stream`: that of the newest route whose filter passes it, or null.
  // With `plain`, the request needs plain memory.
  //
  // A request that `must_stay_awake` gets plain memory too if the pool sleeps with a region. It cannot go to
  // the default pool, which would reuse the block once it is freed, while the graph still replays over it.
  PoolPtr route(cudaStream_t stream, bool plain, bool must_stay_awake) {
    const std::lock_guard lock(mutex_);
    for (const Route& route : routes_) {
      if (!route.filter(stream)) continue;
      keep_segments_if_capturing(route.id, stream);
      plain |= route.plain || (must_stay_awake && route.pool->in_a_region());
      return plain && entries_.contains(route.id) ? plain_part(route.id) : route.pool;
    }
    return nullptr;
  }

  // Whether any route leads to a graph's own pool. If so a capture may be under way, even on a stream that
  // has not allocated yet, and that the core therefore does not know.
  bool may_be_capturing() {
    const std::lock_guard lock(mutex_);
    return std::any_of(routes_.begin(), routes_.end(),
                       [](const Route& route) { return route.pool->kind() == REPAGE_POOL_GRAPH; });
  }

  // When the newest route ended whose pool still exists, as a graph's does for the life of the graph; or 0.
  // See repage_fw_end_era.
  int64_t newest_graph() {
    const std::lock_guard lock(mutex_);
    int64_t newest = 0;
    for (const auto& [id, entry] : entries_) newest = std::max(newest, entry.last_route);
    return newest;
  }

  bool any_route() {
    const std::lock_guard lock(mutex_);
    return !routes_.empty();
  }

  // The core's pool in which `id` keeps its paged blocks, or its plain ones. See
  // Entry::pool_for_plain_blocks.
  PoolPtr part(MempoolId_t id, bool paged) {
    const std::lock_guard lock(mutex_);
    return paged || !existing(id).pool_for_plain_blocks ? existing(id).pool
                                                        : existing(id).pool_for_plain_blocks;
  }

  PoolPtr pool(MempoolId_t id) {
    const std::lock_guard lock(mutex_);
    return existing(id).pool;
  }

  int use_count(MempoolId_t id) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(id);
    return found == entries_.end() ? 0 : found->second.uses;
  }

 private:
  struct Entry {
    PoolPtr pool;
    // A pool of the core is either paged or plain. If a capture needs plain memory from a paged pool, as it
    // does inside repage.plain_memory(), that comes from this second pool with the same id.
    PoolPtr pool_for_plain_blocks;
    int uses = 0;
    int64_t last_route = 0;  // see newest_graph()
    bool releases = false;   // its free segments, when it needs a larger one on a full card
  };

  struct Route {
    Route(MempoolId_t id, Filter filter, PoolPtr pool, bool plain)
        : id(std::move(id)), filter(std::move(filter)), pool(std::move(pool)), plain(plain) {}
    MempoolId_t id;
    Filter filter;
    PoolPtr pool;
    bool plain;
    SlowPathGuard slow_path;
  };

  Entry& find_or_create(MempoolId_t id, bool plain, std::shared_ptr<cca::CUDAAllocator> allocator) {
    if (const auto found = entries_.find(id); found != entries_.end()) return found->second;
    auto pool = plain ? make_plain_pool(core_, device_, REPAGE_POOL_PLAIN, id, std::move(allocator))
                      : std::make_shared<Pool>(core_, REPAGE_POOL_GRAPH, id, nullptr);
    return entries_[id] = Entry{std::move(pool), nullptr};
  }

  // A graph replays over its pool's free blocks.
  void keep_segments_if_capturing(MempoolId_t id, cudaStream_t stream) {
    const auto found = entries_.find(id);
    if (found == entries_.end() || !found->second.releases) return;
    auto status = cudaStreamCaptureStatusNone;
    if (cudaStreamIsCapturing(stream, &status) != cudaSuccess) std::ignore = cudaGetLastError();
    if (status != cudaStreamCaptureStatusNone)
      found->second.pool->set(REPAGE_FW_POOL_RELEASE_ON_OOM, found->second.releases = false);
  }

  PoolPtr plain_part(MempoolId_t id) {
    Entry& entry = existing(id);
    if (entry.pool->kind() == REPAGE_POOL_PLAIN) return entry.pool;
    if (!entry.pool_for_plain_blocks)
      entry.pool_for_plain_blocks = make_plain_pool(core_, device_, REPAGE_POOL_PLAIN, id);
    return entry.pool_for_plain_blocks;
  }

  Entry& existing(MempoolId_t id) {
    const auto found = entries_.find(id);
    TORCH_CHECK(found != entries_.end(), "Could not find pool of id (", id.first, ", ", id.second, ")");
    return found->second;
  }

  std::list<Route>::iterator route_to(MempoolId_t id) {
    return std::find_if(routes_.begin(), routes_.end(), [&](const Route& route) { return route.id == id; });
  }

  repage_allocator* core_;
  DeviceIndex device_;
  std::mutex mutex_;
  std::map<MempoolId_t, Entry> entries_;
  std::list<Route> routes_;  // newest first
};

}  // namespace repage::adapter
