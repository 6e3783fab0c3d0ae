// PyTorch's private pools on one device: their use counts, and which requests are routed to them.
#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <map>
#include <mutex>

#include "pool.h"

namespace repage::adapter {

class PrivatePools {
 public:
  using Filter = std::function<bool(cudaStream_t)>;

  PrivatePools(repage_allocator* core, DeviceIndex device) : core_(core), device_(device) {}

  repage_allocator* core() const { return core_; }
  DeviceIndex device() const { return device_; }

  // For a MemPool, whose id is {0, n}. NCCL registers its segments, so they are plain and never move.
  // A graph numbers its own pool {n, 0}.
  void retain(MempoolId_t id, std::shared_ptr<cca::CUDAAllocator> allocator) {
    const std::lock_guard lock(mutex_);
    const bool plain = id.first == 0 || allocator;
    ++find_or_create(id, plain, std::move(allocator)).uses;
  }

  void release(MempoolId_t id) {
    Entry ends_after_the_lock;
    const std::lock_guard lock(mutex_);
    Entry& entry = existing(id);
    if (--entry.uses > 0) return;
    ends_after_the_lock = std::move(entry);
    entries_.erase(id);
  }

  // Also counts as a use, which release() ends. Returns the pool if this call created it, and it has
  // pages. With `plain`, the route's requests get plain memory, on whichever thread they are made.
  PoolPtr begin_route(MempoolId_t id, Filter filter, bool plain) {
    const std::lock_guard lock(mutex_);
    TORCH_CHECK(route_to(id) == routes_.end(), "beginAllocateToPool: already recording to mempool_id");
    Entry& entry = find_or_create(id, false, nullptr);
    entry.pool->set(REPAGE_FW_POOL_ROUTED, true);
    entry.routed = true;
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
    ends_after_the_lock->set(REPAGE_FW_POOL_ROUTED, false);
  }

  // The pool of the newest route that wants this thread's request on `stream`, if any.
  PoolPtr route(cudaStream_t stream, bool plain) {
    const std::lock_guard lock(mutex_);
    for (const Route& route : routes_) {
      if (!route.filter(stream)) continue;
      return (plain || route.plain) && entries_.contains(route.id) ? plain_part(route.id) : route.pool;
    }
    return nullptr;
  }

  // A route to a graph's own pool may stand for a capture on a stream that has not allocated yet.
  bool may_be_capturing() {
    const std::lock_guard lock(mutex_);
    return std::any_of(routes_.begin(), routes_.end(),
                       [](const Route& route) { return route.pool->kind() == REPAGE_POOL_GRAPH; });
  }

  bool any_graph() {
    const std::lock_guard lock(mutex_);
    return std::any_of(entries_.begin(), entries_.end(),
                       [](const auto& entry) { return entry.second.routed; });
  }

  // The part of a pool that holds paged blocks, or the one that holds plain ones.
  PoolPtr part(MempoolId_t id, bool paged) {
    const std::lock_guard lock(mutex_);
    return paged || !existing(id).plain_twin ? existing(id).pool : existing(id).plain_twin;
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
    PoolPtr plain_twin;  // for what a graph's paged pool is asked to give as plain memory
    int uses = 0;
    bool routed = false;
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

  PoolPtr plain_part(MempoolId_t id) {
    Entry& entry = existing(id);
    if (entry.pool->kind() == REPAGE_POOL_PLAIN) return entry.pool;
    if (!entry.plain_twin) entry.plain_twin = make_plain_pool(core_, device_, REPAGE_POOL_PLAIN, id);
    return entry.plain_twin;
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
